package pool

import (
	"maps"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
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

// Resolve works out the pools of a node. It reads nothing and changes nothing. If node
// is nil, no HCA is cordoned, and the pools with a nodeSelector are undecided.
func Resolve(config api.Config, h *host.Host, node *Node) *State {
	return FixedMembers(nil).Resolve(config, h, node)
}

// FixedMembers has the IDs of the HCAs of each entry, for a config whose periodicUpdateInterval is 0.
type FixedMembers map[string][]string

// entryKey is unique in a config, since a second entry with the same name and nodeSelector is an error.
func entryKey(spec api.Pool) string {
	return spec.Name() + " " + labels.FormatLabels(spec.NodeSelector)
}

// Freeze adds the pools of state that m lacks. Those are the ones that have just begun to apply to the node.
func (m FixedMembers) Freeze(state *State) {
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
	fixed      FixedMembers
	candidates []candidate
	names      Names
	cordoned   map[*host.HCA]bool
}

// Resolve takes the members of a pool from m in place of its selectors, where m has them.
func (m FixedMembers) Resolve(config api.Config, h *host.Host, node *Node) *State {
	r := &resolver{State: &State{Host: h, Node: node, PeriodicUpdateInterval: config.PeriodicUpdateInterval}, fixed: m, names: NamesOf(h)}
	for i := range h.HCAs {
		r.candidates = append(r.candidates, newCandidate(&h.HCAs[i]))
	}
	r.applyCordon()
	for _, ofOneName := range byName(config.Pools) {
		r.decide(ofOneName)
	}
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
	if r.Node == nil && len(entries[0].NodeSelector) > 0 {
		for _, spec := range entries {
			r.Undecided = append(r.Undecided, r.pool(spec))
		}
		return
	}
	skipped := Skipped{Name: entries[0].Name()}
	for _, spec := range entries {
		label, isMissing := r.missingLabel(spec)
		if !isMissing {
			r.add(r.pool(spec))
			return
		}
		skipped.MissingLabels = append(skipped.MissingLabels, label)
	}
	r.Skipped = append(r.Skipped, skipped)
}

// missingLabel returns the first label of a nodeSelector that the node does not have.
func (r *resolver) missingLabel(spec api.Pool) (label Label, isMissing bool) {
	for _, key := range slices.Sorted(maps.Keys(spec.NodeSelector)) {
		wanted := spec.NodeSelector[key]
		if value, present := r.Node.Labels[key]; !present || value != wanted {
			return Label{key, wanted}, true
		}
	}
	return Label{}, false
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
			pool.Rejected = append(pool.Rejected, Rejection{c.Name, CordonCheck, []string{"an HCA in service"}, []string{"a cordoned one"}})
		case pool.LacksParent(c.HCA):
			pool.Parentless = append(pool.Parentless, c.HCA)
			pool.Rejected = append(pool.Rejected, pool.rejectParentless(c.HCA))
		default:
			pool.HCAs = append(pool.HCAs, c.HCA)
		}
	}
	r.checkOverlaps(&pool)
	pool.Empty = r.emptyCause(&pool)
	return pool
}

func (r *resolver) emptyCause(p *Pool) EmptyCause {
	switch {
	case r.Host.Exclusive:
		return ExclusiveMode
	case p.RdmaHcaMax == 0:
		return NoShares
	case p.Covered != nil:
		return RouteCovers
	case len(p.RailsThatNeedIPvlan()) > 0:
		return NeedsIPvlan
	case len(p.HCAs) > 0:
		return ""
	case len(p.Cordoned) > 0 && p.PerHCA:
		// Its devices stay, with a taint.
		return ""
	case len(p.Parentless) > 0:
		return NoParent
	case len(p.Cordoned) > 0:
		return AllCordoned
	default:
		return NoMember
	}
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
	return Rejection{c.Name, FixedCheck, []string{"an HCA from when the config was read"}, []string{"a later one"}}, true
}

func (r *resolver) add(pool Pool) {
	if pool.Optional && r.nothingMatches(&pool) {
		r.Skipped = append(r.Skipped, Skipped{Name: pool.Name(), Optional: &pool})
		return
	}
	r.Pools = append(r.Pools, pool)
}

// nothingMatches is false for an HCA that matches and cannot be shared, and for a host that cannot be seen.
// Those are faults, also for an optional pool.
func (r *resolver) nothingMatches(p *Pool) bool {
	_, blind := problem.Find(r.Host.Problems, problem.NoSysfs)
	unusable := slices.ContainsFunc(p.Rejected, func(rejection Rejection) bool { return rejection.Selector == UverbsCheck })
	return len(p.Matched())+len(p.Lost) == 0 && !blind && !unusable
}
