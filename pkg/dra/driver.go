// Package dra serves pools through Dynamic Resource Allocation.
package dra

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
	"github.com/rdma-shared/rdma-shared-driver/pkg/cdi"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// Options are the settings of a Driver.
type Options struct {
	Client      kubernetes.Interface
	NodeName    string
	HostRoot    string
	KubeletRoot string
	CDIDir      string
	Layout      Layout
	MaxSlots    int
	// PodUID, if set, gives this process sockets of its own, so that two can overlap in an upgrade.
	PodUID string
	// Observe is told of each call of the kubelet, when that ends.
	Observe func(method string, start time.Time, failed bool)
	// Election says which process writes the CDI file and the slices.
	Election cdi.Election
	// Hook is nil if the CDI file is to name none.
	Hook cdi.Hook
	// NodeUID returns the owner of the slices, or "" while there is no such Node. The channel is closed when that may have changed.
	NodeUID func() (types.UID, <-chan struct{})
}

// Driver publishes pools as ResourceSlices and prepares their claims. It stores nothing about claims:
// a share has no hardware state. Its methods are safe for concurrent use.
type Driver struct {
	Options
	view       watch.Value[view]
	cdi        *cdi.Keeper
	registered atomic.Bool
	peers      peers
	progress   progress
	logged     *cache.Expiring // the messages that logError has lately logged
}

// view is the pools and how they are published.
type view struct {
	state   *pool.State // nil before the first Apply
	catalog catalog
}

// hasNode reports whether the pools have been resolved with the Node's labels and cordon.
func (v view) hasNode() bool { return !v.state.AwaitsNode }

// New returns a driver that does nothing until Run and Apply have both been called.
// Offered and Problems work without either, and need no client.
func New(options Options) *Driver {
	d := &Driver{Options: options, logged: cache.NewExpiring()}
	d.cdi = &cdi.Keeper{Dir: d.CDIDir, Election: d.Election, Hook: d.Hook}
	d.view.Set(view{catalog: catalog{node: d.NodeName, hostRoot: d.HostRoot, layout: d.Layout, maxSlots: d.MaxSlots, taints: true}})
	return d
}

// Apply makes state the one that is served. It does not wait for the API server, and fails only if the first
// CDI spec cannot be written.
func (d *Driver) Apply(_ context.Context, state *pool.State) error {
	// The spec comes first, so that no name is handed out before it is defined.
	spec := cdi.OfPools(cdi.DRA, state.Pools)
	if state.AwaitsNode {
		spec = cdi.OfPools(cdi.DRA, state.Possible()).Provisional(d.CDIDir)
	}
	if err := d.cdi.Set(spec); err != nil {
		return err
	}
	d.view.Edit(func(v *view) { v.state = state })
	return nil
}

// Run serves until ctx ends. It removes its sockets then. The slices and the CDI spec stay, for the next process.
func (d *Driver) Run(ctx context.Context) error {
	d.view.Await(ctx, func(v view) bool { return v.state != nil })
	if ctx.Err() != nil {
		return nil
	}
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return d.cdi.Run(running) })
	group.Go(func() error { return d.serveKubelet(running) })
	group.Go(func() error { return d.publish(running) })
	err := group.Wait()
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// Offered returns how many of a pool's shares the layout has room for; of a perHCA pool, on each HCA.
func (d *Driver) Offered(p *pool.Pool) int {
	shares, _ := d.view.Get().catalog.room(p)
	return shares
}

// Published reports whether the API server has had the slices of a pool.
func (d *Driver) Published(p *pool.Pool) bool {
	return d.Election.IsFollower() || d.progress.synced(poolName(d.NodeName, p))
}

// Problems returns what keeps the driver from serving all of state.
func (d *Driver) Problems(state *pool.State) []problem.Problem {
	return slices.Concat(d.view.Get().catalog.problems(state), d.cdi.Problems(), d.progress.problems())
}

// Ready fails unless the kubelet has accepted the driver and is still there, and the slices have been published.
// One of Problems can be a further reason for not being ready.
func (d *Driver) Ready() error {
	return errors.Join(d.kubeletReady(), d.slicesReady())
}

func (d *Driver) kubeletReady() error {
	switch {
	case !d.registered.Load():
		return errors.New("the driver is not registered with the kubelet")
	case d.peers.allGone():
		return errors.New("the kubelet hung up")
	default:
		return nil
	}
}

func (d *Driver) slicesReady() error {
	if d.Election.IsFollower() {
		return nil
	}
	return d.progress.ready()
}

// logError logs the errors of retry loops, each message at most once in a minute.
func (d *Driver) logError(ctx context.Context, err error, message string) {
	if _, lately := d.logged.Get(message); lately || ctx.Err() != nil {
		return
	}
	d.logged.Set(message, true, time.Minute)
	klog.FromContext(ctx).Error(err, message)
}
