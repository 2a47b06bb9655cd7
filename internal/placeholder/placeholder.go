// Package placeholder keeps "limits" pods starting on a node that has moved from a device plugin to DRA.
//
// The kubelet remembers that a device plugin has handed out a resource for as long as such a pod runs, and often
// for good. Five minutes after the plugin has gone it forgets the plugin, and from then on fails every container
// with that limit, also those that DRA serves: "endpoint not found in cache for a registered resource".
// A device plugin with no devices prevents that, and the scheduler still turns to DRA.
package placeholder

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/daemon"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
	"github.com/rdma-shared/rdma-shared-driver/pkg/deviceplugin"
	"github.com/rdma-shared/rdma-shared-driver/pkg/dra"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
)

// maxDelay is well within the kubelet's five minutes.
const maxDelay = time.Minute

type frontend struct {
	*dra.Driver
	plugins *deviceplugin.Plugins
	names   atomic.Pointer[[]api.Pool]
	changed watch.Prompt
}

// Add returns driver with a placeholder for each pool that a device plugin has served on the node, and serves no more.
// Placeholders do not count for readiness, since a legacy plugin may take their sockets over at any time.
func Add(driver *dra.Driver) daemon.Frontend {
	return &frontend{Driver: driver, changed: watch.NewPrompt(), plugins: &deviceplugin.Plugins{KubeletRoot: driver.KubeletRoot, Metrics: driver.Metrics}}
}

func (f *frontend) Apply(ctx context.Context, state *pool.State) error {
	var names []api.Pool
	for _, p := range state.Pools {
		names = append(names, api.Pool{ResourcePrefix: p.ResourcePrefix, ResourceName: p.ResourceName})
	}
	f.names.Store(&names)
	f.changed.Send()
	return f.Driver.Apply(ctx, state)
}

func (f *frontend) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, task := range []func(context.Context) error{f.Driver.Run, f.plugins.Run, f.follow} {
		group.Go(func() error { return task(ctx) })
	}
	return group.Wait()
}

// follow looks at the Node after each change, and again for as long as that fails or a device plugin is still there.
func (f *frontend) follow(ctx context.Context) error {
	var again <-chan time.Time
	for delay, started := time.Second, false; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-f.changed:
		case <-again:
		}
		held, settled, err := f.retired(ctx)
		if again = nil; !settled {
			again, delay = time.After(delay), min(2*delay, maxDelay)
		}
		if err != nil {
			klog.FromContext(ctx).V(4).Info("Cannot get the Node; trying again", "cause", err)
		} else if started = started || len(held) > 0; started {
			if err := f.plugins.Apply(ctx, &pool.State{Pools: held}); err != nil {
				return err
			}
		}
	}
}

// retired returns the pools that the Node lists with nothing allocatable, as it does for good once their
// device plugin has gone. They are settled if it lists no other pool.
func (f *frontend) retired(ctx context.Context) (pools []pool.Pool, settled bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, maxDelay)
	defer cancel()
	node, err := f.Client.CoreV1().Nodes().Get(ctx, f.NodeName, metav1.GetOptions{ResourceVersion: "0"})
	if err != nil {
		return nil, false, err
	}
	settled = true
	for _, name := range *f.names.Load() {
		switch amount, listed := node.Status.Allocatable[corev1.ResourceName(name.Name())]; {
		case !listed:
		case amount.IsZero():
			pools = append(pools, pool.Pool{Pool: name, Empty: "DRA serves it now"})
		default:
			settled = false
		}
	}
	return pools, settled, nil
}
