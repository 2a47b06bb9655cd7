// Package report says in one place what the driver makes of a node. The log, the Events, the metrics,
// /status and inspect are all drawn from it, and kubectl rdma reads it back. So it must build for every
// system that kubectl runs on, and cannot use the types of pkg/host.
package report

import (
	"net/netip"
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// MetricPrefix starts the name of every metric.
const MetricPrefix = "rdma_shared_"

// Report is the state, together with what the components say of it. Nothing changes it once it is made.
// Its JSON is a stable format, to which fields may only be added.
type Report struct {
	HCAs  []HCA  `json:"hcas"`
	Pools []Pool `json:"pools"`
	// Skipped are the pools that are not for this node.
	Skipped []Skipped `json:"skipped,omitempty"`
	// Undecided are the names of the pools that depend on labels which are not known.
	Undecided []string          `json:"undecided,omitempty"`
	Problems  []problem.Problem `json:"problems"`
	// Cordons are the HCAs that are out of service, whether or not a pool would have them.
	Cordons []Cordon `json:"cordons,omitempty"`
	// NvidiaPeermem says whether that module is loaded. It is nil if that is not known.
	NvidiaPeermem *bool `json:"nvidiaPeermem,omitempty"`
	// PeriodicUpdateInterval is that of the config, in seconds.
	PeriodicUpdateInterval *int `json:"periodicUpdateInterval,omitempty"`
	// Members are the HCAs that are in a pool.
	Members []HCA `json:"-"`
}

// Pool is the verdict on one pool.
type Pool struct {
	Name string `json:"name"`
	// NodeSelector tells which of the entries with this name applies, as a=b,c=d.
	NodeSelector string `json:"nodeSelector,omitempty"`
	// RdmaHcaMax is that of the config, whatever the pool offers now.
	RdmaHcaMax int `json:"rdmaHcaMax,omitempty"`
	Offer
	api.Settings
	Network *Network `json:"network,omitempty"`
	// Env has all variables that a share gives, also those of dscp and of an IPv6 network.
	Env         map[string]string `json:"env,omitempty"`
	Healthy     bool              `json:"healthy"`
	Empty       string            `json:"empty"`
	HCAs        []string          `json:"hcas"`
	Nodes       []string          `json:"nodes"`
	Rejected    []Rejection       `json:"rejected"`
	Unmatched   []Unmatched       `json:"unmatched,omitempty"`
	ActivePorts int               `json:"-"`
}

// Network is what a pool's key network gives pods on this node.
type Network struct {
	Type api.NetworkType `json:"type"`
	// Rails has an entry for each RoCE member.
	Rails []Rail `json:"rails"`
	// Addresses are the entries of the config, also those of other nodes.
	Addresses []Range `json:"addresses,omitempty"`
	NoGIDView bool    `json:"noGIDView,omitempty"`
}

// Range is an entry of a network's addresses.
type Range struct {
	Hosts netip.Prefix `json:"hosts"`
	// Pods is absent for IPv6.
	Pods netip.Prefix `json:"pods,omitzero"`
}

// Rail is where pods get their interfaces on one HCA.
type Rail struct {
	HCA    string `json:"hca"`
	Parent string `json:"parent"`
	// Address is the parent's, and Block has the addresses that its pods take.
	Address string `json:"address"`
	Block   string `json:"block"`
}

// Offer is what a front end makes of a pool.
type Offer struct {
	// Shares is how many the front end has room for. In a perHCA pool, each HCA has that many.
	Shares int `json:"shares"`
	// Pending is set while the kubelet or the API server does not know of the shares.
	Pending bool `json:"pending,omitempty"`
}

// Findings are what the components add to a state.
type Findings struct {
	// Offers has an entry for each pool of the state, in order.
	Offers   []Offer
	Problems []problem.Problem
}

// Equal reports whether the two would make the same report of one state.
func (f Findings) Equal(other Findings) bool {
	return slices.Equal(f.Offers, other.Offers) && slices.Equal(f.Problems, other.Problems)
}

// Withholds reports whether there is a pool that no new pod can get, other than for the state of its ports.
func (r *Report) Withholds() bool {
	return slices.ContainsFunc(r.Problems, func(p problem.Problem) bool { return p.Has(problem.Withholds) })
}

// Published returns how many shares of the pool the kubelet or the API server knows of, on all HCAs together.
func (p Pool) Published() int {
	switch {
	case p.Pending:
		return 0
	case p.PerHCA:
		return p.Shares * len(p.HCAs)
	default:
		return p.Shares
	}
}

// Pool returns the pool of a name, or the zero Pool.
func (r *Report) Pool(name string) Pool {
	for _, p := range r.Pools {
		if p.Name == name {
			return p
		}
	}
	return Pool{}
}

// Fault returns the problem that keeps new pods from a pool.
func (r *Report) Fault(pool string) (problem.Problem, bool) {
	for _, p := range r.Problems {
		if p.Pool == pool && (p.Has(problem.Withholds) || p.Reason == problem.PoolUnhealthy) {
			return p, true
		}
	}
	return problem.Problem{}, false
}

// HCAsCalled returns the names of the HCAs that an RDMA name, a netdev or a PCI address stands for, as in a cordon.
func (r *Report) HCAsCalled(name string) (hcas []string) {
	address, isAddress := wording.PCIAddress(name)
	for _, hca := range r.HCAs {
		if hca.Name == name || isAddress && hca.PCIAddress == address || slices.Contains(hca.netdevNames(), name) {
			hcas = append(hcas, hca.Name)
		}
	}
	return hcas
}

// SameHCAs reports whether two names, such as a netdev and a PCI address, are known to stand for the same HCAs. r may be nil.
func (r *Report) SameHCAs(a, b string) bool {
	return a == b || r != nil && len(r.HCAsCalled(a)) > 0 && slices.Equal(r.HCAsCalled(a), r.HCAsCalled(b))
}

// HasCordoned reports whether the Node's cordon has taken an HCA out of the pool.
func (p Pool) HasCordoned() bool {
	return slices.ContainsFunc(p.Rejected, func(r Rejection) bool { return r.Selector == CordonCheck })
}
