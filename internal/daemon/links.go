package daemon

import (
	"context"
	"slices"

	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
)

// linkRaiser sets the netdevs of pool members up, each once, so that an admin can still take one down.
type linkRaiser struct {
	hostRoot string
	raised   map[string]bool
}

func (r *linkRaiser) raise(ctx context.Context, state *pool.State) {
	wanted := map[string]bool{}
	for _, name := range linksToRaise(state) {
		if !r.raised[name] && !wanted[name] {
			if err := host.SetLinkUp(r.hostRoot, name); err != nil {
				klog.FromContext(ctx).Error(err, "Cannot set a link up; grant NET_ADMIN and hostNetwork, or pass --set-links-up=false")
			}
		}
		wanted[name] = true
	}
	r.raised = wanted // A netdev that a driver reload makes anew is raised anew.
}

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
	return links
}
