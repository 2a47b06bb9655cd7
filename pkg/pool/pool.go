// Package pool decides which HCAs each pool of a config has on a host, whether the pool is healthy, and what a share
// gives. It does no I/O. Package diagnosis puts its decisions into words.
package pool

import (
	"slices"
	"time"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/naming"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// State is all that the driver knows at one moment. Nothing changes it once it has been handed on.
type State struct {
	Host *host.Host
	// Node is nil if it is not known.
	Node *Node
	// PeriodicUpdateInterval is that of the config.
	PeriodicUpdateInterval time.Duration
	// Pools are those for this node, each name once.
	Pools []Pool
	// Skipped are the pools that are not for this node, which is no fault.
	Skipped []Skipped
	// Undecided has every entry of the names that depend on labels which are not known.
	Undecided []Pool
	// AwaitsNode is set while the driver follows a Node that it has not been able to read yet. Labels or a cordon may
	// then still change any pool, so nothing new should be handed out, and what an earlier process has published should stay.
	AwaitsNode bool
	// UnmatchedCordons are the names in the Node's cordon that no HCA has, as they were typed.
	UnmatchedCordons []string
	// Problems are those of the config, the host and the pools. Resolve leaves them to its caller.
	Problems []problem.Problem
}

// Skipped is a pool that is not for this node, for one of two causes.
type Skipped struct {
	Name string
	// MissingLabels has, for each entry of the name, the first label of its nodeSelector that the node lacks.
	MissingLabels []Label
	// Optional is the pool, if that is optional and no HCA matches it.
	Optional *Pool
}

// Label is one of a nodeSelector.
type Label struct{ Key, Value string }

// EmptyCause is why a pool offers nothing.
type EmptyCause string

// The causes. Where several hold, a pool has the first.
const (
	ExclusiveMode EmptyCause = "the RDMA namespace mode is exclusive"
	NoShares      EmptyCause = "rdmaHcaMax is absent or 0"
	RouteCovers   EmptyCause = "a pod's route would cover another network"
	NeedsIPvlan   EmptyCause = "a macvlan gets no traffic on a /31 or /32"
	NoParent      EmptyCause = "no HCA has an address within network's hosts"
	AllCordoned   EmptyCause = "all its HCAs are cordoned"
	NoMember      EmptyCause = "no HCA matches"
)

// Pool is a configured pool, with a verdict on every HCA of the host.
type Pool struct {
	api.Pool
	// HCAs are the members: those that match and are in service.
	HCAs     []*host.HCA
	Rejected []Rejection
	// Cordoned are the HCAs that match, but are out of service. They are among the rejected too.
	Cordoned []*host.HCA
	// Parentless are the HCAs that match, but on which the pool's network can make no interface. They are rejected too.
	Parentless []*host.HCA
	Unmatched  []Unmatched
	// Lost are the IDs of fixed members that are not there now.
	Lost []string
	// Empty is "" if the pool has shares to offer.
	Empty EmptyCause
	// OtherNetworks are those that lie within the ranges of the pool's network.
	OtherNetworks []OtherNetwork
	// Covered is the first of them that a pod's route would cover, or nil.
	Covered *CoveredNetwork
	// PartOf is the whole pool, if Only has made this one.
	PartOf *Pool
}

// Rejection is why an HCA is not in a pool: the first check that it failed.
type Rejection struct {
	HCA string
	// Selector is a selector's key, such a key with "exclude." in front, "isolated", "uverbs", "cordon",
	// "network" or "periodicUpdateInterval".
	Selector api.Selector
	Wanted   []string
	Actual   []string
}

// UndecidedNames returns each name in Undecided once.
func (s *State) UndecidedNames() (names []string) {
	for _, pool := range s.Undecided {
		names = append(names, pool.Name())
	}
	return slices.Compact(names)
}

// Possible returns the pools, and all that the undecided ones may turn out to be.
func (s *State) Possible() []Pool {
	if len(s.Undecided) == 0 {
		return s.Pools
	}
	return slices.Concat(s.Pools, s.Undecided)
}

// Members returns each HCA that is in a pool, once.
func (s *State) Members() []*host.HCA { return s.each(func(p *Pool) []*host.HCA { return p.HCAs }) }

// Matched returns each HCA that a running pod may hold, once.
func (s *State) Matched() []*host.HCA { return s.each((*Pool).Matched) }

func (s *State) each(of func(*Pool) []*host.HCA) (hcas []*host.HCA) {
	seen := map[*host.HCA]bool{}
	for i := range s.Pools {
		for _, hca := range of(&s.Pools[i]) {
			if !seen[hca] {
				seen[hca] = true
				hcas = append(hcas, hca)
			}
		}
	}
	return hcas
}

// ID is the pool's name as a DNS label, for the names of slices, CDI devices and sockets.
func (p *Pool) ID() string { return naming.Unique(p.ResourceName, p.Name()) }

// Shares returns the number of shares on offer.
func (p *Pool) Shares() int {
	if p.Empty != "" {
		return 0
	}
	return p.RdmaHcaMax
}

// HCANames returns the names of the members.
func (p *Pool) HCANames() []string {
	names := make([]string, len(p.HCAs))
	for i, hca := range p.HCAs {
		names[i] = hca.Name
	}
	return names
}

// Matched returns the members, and the HCAs that would be members but for a cordon or a missing parent.
func (p *Pool) Matched() []*host.HCA { return slices.Concat(p.HCAs, p.Cordoned, p.Parentless) }

// Only returns the pool as if hca were its one member. minActiveHCAs is still judged on the whole pool.
func (p *Pool) Only(hca *host.HCA) *Pool {
	return &Pool{Pool: p.Pool, HCAs: []*host.HCA{hca}, Empty: p.Empty, OtherNetworks: p.OtherNetworks, PartOf: p}
}
