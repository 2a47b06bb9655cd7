// Package placeholder keeps "limits" pods starting on a node that has moved from a device plugin to DRA.
//
// The kubelet remembers that a device plugin has handed out a resource for as long as such a pod runs, and often
// for good. Five minutes after the plugin has gone it forgets the plugin, and from then on fails every container
// with that limit, also those that DRA serves: "endpoint not found in cache for a registered resource".
// A device plugin with no devices prevents that, and the scheduler still turns to DRA.
package placeholder

import (
	"context"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/daemon"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/metrics"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/node"
	"github.com/rdma-shared/rdma-shared-driver/internal/kubeletdir"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
	"github.com/rdma-shared/rdma-shared-driver/pkg/deviceplugin"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
)

type placeholders struct {
	node    *node.Source
	plugins *deviceplugin.Plugins
	state   watch.Value[*pool.State]
}

// Components keep a placeholder for each pool that a device plugin has served on the node, and serves no more.
// They have no say in readiness, since a legacy plugin may take the sockets over at any time.
func Components(kubeletRoot string, source *node.Source, calls *metrics.Metrics) []daemon.Component {
	p := &placeholders{node: source, plugins: &deviceplugin.Plugins{KubeletRoot: kubeletRoot, Observe: calls.Observe, Placeholders: true}}
	return []daemon.Component{{Apply: p.apply, Run: p.follow}, {Run: p.plugins.Run}}
}

func (p *placeholders) apply(_ context.Context, state *pool.State) error {
	p.state.Set(state)
	return nil
}

// follow chooses the placeholders again whenever the pools or the Node change.
func (p *placeholders) follow(ctx context.Context) error {
	held := &pool.State{}
	for {
		state, stateChanged := p.state.Follow()
		status, nodeChanged := p.node.Follow()
		if state != nil && status.Node != nil {
			next := p.retired(state, status.Node, held)
			if !reflect.DeepEqual(next, held) {
				if err := p.plugins.Apply(ctx, next); err != nil {
					return err
				}
				held = next
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-stateChanged:
		case <-nodeChanged:
		}
	}
}

// retired returns, as empty pools, those whose device plugin has gone. The Node lists such a pool for good, with
// nothing allocatable. A Node that was deleted and made again does not, but the kubelet still remembers the pool.
func (p *placeholders) retired(state *pool.State, n *corev1.Node, held *pool.State) *pool.State {
	remembered := kubeletdir.DevicePluginResources(p.plugins.KubeletRoot)
	retired := &pool.State{}
	for _, served := range state.Pools {
		name := served.Name()
		amount, listed := n.Status.Allocatable[corev1.ResourceName(name)]
		holding := slices.ContainsFunc(held.Pools, func(h pool.Pool) bool { return h.Name() == name })
		if listed && amount.IsZero() || !listed && (holding || remembered[name]) {
			retired.Pools = append(retired.Pools, pool.Pool{
				Pool:  api.Pool{ResourcePrefix: served.ResourcePrefix, ResourceName: served.ResourceName},
				Empty: "DRA serves it now",
			})
		}
	}
	return retired
}
