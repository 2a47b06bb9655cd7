package pool

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/cordon"
	"github.com/rdma-shared/rdma-shared-driver/internal/problem"
	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
	"github.com/rdma-shared/rdma-shared-driver/pkg/config"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
)

// Node is what pools depend on of the Node object, and of its cluster.
type Node struct {
	Labels map[string]string
	// Cordon is the value of the annotation api.Cordon.
	Cordon string
	// CordonNotes is the value of the annotation that says why and when HCAs were cordoned.
	CordonNotes string
	// PodNetworks are the Node's podCIDRs, and Services the ranges of the cluster's Services.
	PodNetworks, Services []netip.Prefix
	// ServicesUnknown says why the API server has not told those, or is "".
	ServicesUnknown string
}

// Resolve is ResolveOn for a Node that is not known.
func Resolve(file *config.File, h *host.Host) *State { return ResolveOn(file, h, nil) }

// ResolveOn works out the pools of a node. It reads nothing and changes nothing. If node is nil, no HCA is
// cordoned, and the pools with a nodeSelector are undecided.
func ResolveOn(file *config.File, h *host.Host, node *Node) *State {
	return resolve(file, h, node, nil)
}

// members are the IDs of the HCAs of each entry of the config, by entryKey.
type members map[string][]string

// entryKey is unique in a config, since a second entry with the same name and nodeSelector is an error.
func entryKey(spec api.Pool) string {
	return spec.Name() + " " + labels.FormatLabels(spec.NodeSelector)
}

// freeze adds the pools of state that m lacks. Those are the ones that have just begun to apply to the node.
func (m members) freeze(state *State) {
	for _, pool := range state.Pools {
		key := entryKey(pool.Pool)
		if _, frozen := m[key]; frozen {
			continue
		}
		m[key] = []string{}
		for _, hca := range pool.Matched() {
			m[key] = append(m[key], hca.ID)
		}
	}
}

// resolver makes one state.
type resolver struct {
	*State
	node       *Node
	fixed      members
	candidates []candidate
	names      names
	cordoned   map[*host.HCA]bool
}

// resolve takes the members of a pool from fixed in place of its selectors, where that has them.
func resolve(file *config.File, h *host.Host, node *Node, fixed members) *State {
	r := &resolver{State: &State{Host: h}, node: node, fixed: fixed}
	for i := range h.HCAs {
		r.candidates = append(r.candidates, newCandidate(&h.HCAs[i]))
	}
	r.names = namesOf(r.candidates)
	r.applyCordon()
	if node != nil {
		r.cordon = cordon.Parse(node.Cordon, node.CordonNotes)
	}
	for _, entries := range byName(file.Pools) {
		r.decide(entries)
	}
	r.Problems = slices.Concat(file.Warnings, r.hostProblems(), r.Problems, r.disagreements(), r.undecidedProblems(), r.portProblems())
	return r.State
}

// byName groups the entries of each name, in the order of the config.
func byName(specs []api.Pool) (groups [][]api.Pool) {
	index := map[string]int{}
	for _, spec := range specs {
		i, known := index[spec.Name()]
		if !known {
			i = len(groups)
			index[spec.Name()] = i
			groups = append(groups, nil)
		}
		groups[i] = append(groups[i], spec)
	}
	return groups
}

// decide adds the first of a name's entries that is for this node.
func (r *resolver) decide(entries []api.Pool) {
	// An entry without a nodeSelector hides all after it, so only a name with one entry needs no labels.
	if r.node == nil && len(entries[0].NodeSelector) > 0 {
		for _, spec := range entries {
			r.Undecided = append(r.Undecided, r.pool(spec))
		}
		return
	}
	var misses []string
	for _, spec := range entries {
		miss := r.whyNotSelected(spec)
		if miss == "" {
			r.add(r.pool(spec))
			return
		}
		misses = append(misses, miss)
	}
	r.Skipped = append(r.Skipped, Skipped{Name: entries[0].Name(), Why: "nodeSelector wants " + wording.List(misses)})
}

// whyNotSelected returns the first label of a nodeSelector that the node does not have, or "".
func (r *resolver) whyNotSelected(spec api.Pool) string {
	for _, key := range slices.Sorted(maps.Keys(spec.NodeSelector)) {
		wanted := spec.NodeSelector[key]
		value, present := r.node.Labels[key]
		if !present {
			return fmt.Sprintf("%s=%s (found no such label)", key, wanted)
		}
		if value != wanted {
			return fmt.Sprintf("%s=%s (found %q)", key, wanted, value)
		}
	}
	return ""
}

func (r *resolver) pool(spec api.Pool) Pool {
	ids, isFixed := r.fixed[entryKey(spec)]
	pool := Pool{Pool: spec, Lost: slices.Clone(ids), Unmatched: r.names.unmatched(spec)}
	for _, c := range r.candidates {
		rejection, rejected := c.check(spec)
		if isFixed {
			rejection, rejected = pool.checkFixed(c, rejection, rejected)
		}
		switch {
		case rejected:
			pool.Rejected = append(pool.Rejected, rejection)
		case r.cordoned[c.HCA]:
			pool.Cordoned = append(pool.Cordoned, c.HCA)
			pool.Rejected = append(pool.Rejected, Rejection{c.Name, cordonCheck, []string{"an HCA in service"}, []string{"a cordoned one"}})
		case pool.LacksParent(c.HCA):
			pool.Parentless = append(pool.Parentless, c.HCA)
			pool.Rejected = append(pool.Rejected, pool.rejectParentless(c.HCA))
		default:
			pool.HCAs = append(pool.HCAs, c.HCA)
		}
	}
	r.checkOverlaps(&pool)
	pool.Empty, _ = r.whyEmpty(&pool)
	return pool
}

// checkFixed overrides the selectors' verdict: an HCA is a member if it was one when the config was read, whatever
// its names are now. Lost starts with all those members, and loses each one that is found.
func (p *Pool) checkFixed(c candidate, bySelectors Rejection, rejected bool) (Rejection, bool) {
	i := slices.Index(p.Lost, c.ID)
	if i >= 0 && len(c.Nodes) > 0 {
		p.Lost = slices.Delete(p.Lost, i, i+1)
		return Rejection{}, false
	}
	if rejected {
		return bySelectors, true
	}
	return Rejection{c.Name, fixedCheck, []string{"an HCA from when the config was read"}, []string{"a later one"}}, true
}

func (r *resolver) add(pool Pool) {
	if pool.Optional && r.nothingMatches(&pool) {
		why, _ := r.whyNoMember(&pool)
		r.Skipped = append(r.Skipped, Skipped{Name: pool.Name(), Why: "it is optional, and " + why})
		return
	}
	if why, remedy := r.whyEmpty(&pool); why != "" {
		r.Problems = append(r.Problems, problem.Problem{
			Reason:  problem.PoolEmpty,
			Pool:    pool.Name(),
			Message: fmt.Sprintf("pool %s is empty: %s", pool.Name(), why),
			Remedy:  remedy,
		})
	} else {
		r.Problems = append(r.Problems, r.poolProblems(&pool)...)
	}
	r.Problems = slices.Concat(r.Problems, parentProblems(&pool), r.overlapProblems(&pool))
	r.Pools = append(r.Pools, pool)
}

// nothingMatches is false for an HCA that matches and cannot be shared, and for a host that cannot be seen.
// Those are faults, also for an optional pool.
func (r *resolver) nothingMatches(p *Pool) bool {
	_, blind := problem.Find(r.Host.Problems, problem.NoSysfs)
	unusable := slices.ContainsFunc(p.Rejected, func(rejection Rejection) bool { return rejection.Selector == uverbsCheck })
	return len(p.Matched())+len(p.Lost) == 0 && !blind && !unusable
}

// hostProblems leaves out what a node lacks, such as an HCA or a kernel module, if no pool is meant for it.
func (r *resolver) hostProblems() []problem.Problem {
	if len(r.Skipped) == 0 || len(r.Pools)+len(r.Undecided) > 0 {
		return r.Host.Problems
	}
	return slices.DeleteFunc(slices.Clone(r.Host.Problems), func(p problem.Problem) bool {
		return p.Reason != problem.NoSysfs && p.Reason != problem.ScanFailed
	})
}

func (r *resolver) undecidedProblems() []problem.Problem {
	if len(r.Undecided) == 0 {
		return nil
	}
	return []problem.Problem{{
		Reason:  problem.LabelsUnknown,
		Message: "the node's labels are not known, and they decide on " + wording.List(r.UndecidedNames()),
		Remedy:  "give inspect --node-labels; a running driver goes on as soon as it can read its Node",
	}}
}
