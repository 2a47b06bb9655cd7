// Package links sets the netdevs of pool members up, as the original plugin does.
package links

import (
	"context"
	"slices"
	"sync"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// Raiser sets each netdev up once, so that an admin can still take one down. It is safe for concurrent use.
type Raiser struct {
	setUp func(netdev string) error

	wanted watch.Value[[]string]

	mu       sync.Mutex
	raised   map[string]bool
	problems watch.Value[[]problem.Problem]
}

// NewRaiser returns a Raiser for the host below hostRoot.
func NewRaiser(hostRoot string) *Raiser {
	return &Raiser{setUp: func(netdev string) error { return host.SetLinkUp(hostRoot, netdev) }}
}

// Apply raises the netdevs that are new in state.
func (r *Raiser) Apply(ctx context.Context, state *pool.State) error {
	r.wanted.Set(linksToRaise(state))
	return r.Poll(ctx)
}

// Poll tries each netdev that has not been raised yet, since one can be busy while udev renames it. It forgets those
// that have gone, so that one that a reload of the kernel driver makes anew is raised anew.
func (r *Raiser) Poll(context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	raised := map[string]bool{}
	var problems []problem.Problem
	for _, name := range r.wanted.Get() {
		var err error
		if !r.raised[name] {
			err = r.setUp(name)
		}
		raised[name] = err == nil
		if err != nil {
			problems = append(problems, problem.Problem{
				Reason:  problem.LinkNotRaised,
				Message: "cannot " + err.Error(),
				Remedy:  "grant NET_ADMIN and hostNetwork, or pass --set-links-up=false",
			})
		}
	}
	r.raised = raised
	r.problems.Set(problems)
	return nil
}

// Problems returns a problem for each netdev that could not be raised.
func (r *Raiser) Problems() []problem.Problem { return r.problems.Get() }

// linksToRaise returns, for each member, the netdevs that ifNames names exactly, or else its first one.
func linksToRaise(state *pool.State) (links []string) {
	for _, p := range state.Pools {
		for _, hca := range p.HCAs {
			named := slices.DeleteFunc(hca.NetdevNames(host.RoleOwn, host.RoleStacked), func(name string) bool {
				return !slices.Contains(p.Selectors[api.IfNames], name)
			})
			if len(named) == 0 && hca.FirstNetdev() != "" {
				named = append(named, hca.FirstNetdev())
			}
			links = append(links, named...)
		}
	}
	slices.Sort(links)
	return slices.Compact(links)
}
