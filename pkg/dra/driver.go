// Package dra serves pools through Dynamic Resource Allocation.
package dra

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/kubernetes"

	"github.com/rdma-shared/rdma-shared-driver/pkg/cdi"
	"github.com/rdma-shared/rdma-shared-driver/pkg/metrics"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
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
	PodUID  string
	Metrics *metrics.Metrics
}

// Driver publishes pools as ResourceSlices and prepares their claims. It stores nothing about claims:
// a share has no hardware state.
type Driver struct {
	Options
	view       atomic.Pointer[view]
	changing   sync.Mutex
	registered atomic.Bool
	peers      peers
	publishing atomic.Bool
	refusal    atomic.Pointer[refusal]
	errorLog   errorLog
}

// view is the pools and how they are published. A change makes a new view.
type view struct {
	state           *pool.State
	catalog         catalog
	capacityDropped bool
	replaced        chan struct{} // closed when there is a newer view
}

// New returns a driver that does nothing until Run and Apply have both been called.
func New(options Options) *Driver {
	d := &Driver{Options: options}
	d.view.Store(&view{
		catalog:  catalog{node: d.NodeName, hostRoot: d.HostRoot, layout: d.Layout, maxSlots: d.MaxSlots, taints: true},
		replaced: make(chan struct{}),
	})
	return d
}

func (d *Driver) change(edit func(*view)) {
	d.changing.Lock()
	defer d.changing.Unlock()
	next := *d.view.Load()
	next.replaced = make(chan struct{})
	edit(&next)
	close(d.view.Swap(&next).replaced)
}

// Apply makes state the one that is served. The CDI spec comes first, so that no name is handed out undefined.
func (d *Driver) Apply(_ context.Context, state *pool.State) error {
	if err := cdi.DRA.Write(d.CDIDir, state.Pools); err != nil {
		return err
	}
	d.change(func(v *view) { v.state = state })
	return nil
}

// Run serves until ctx ends. The slices and the CDI spec stay, for the next process.
func (d *Driver) Run(ctx context.Context) error {
	if first := d.view.Load(); first.state == nil {
		select {
		case <-ctx.Done():
			return nil
		case <-first.replaced:
		}
	}
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return d.serveKubelet(running) })
	group.Go(func() error { return d.publish(running) })
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

// Offered returns how many of a pool's shares the layout has room for; of a perHCA pool, on each HCA.
func (d *Driver) Offered(p *pool.Pool) (shares int) {
	devices, _ := d.view.Load().catalog.devices(p)
	for _, device := range devices {
		shares += max(device.shares, 1)
	}
	return min(shares, p.RdmaHcaMax)
}

// Ready fails unless the kubelet has accepted the driver and is still there, and the API server has been reached
// and does not refuse the slices.
func (d *Driver) Ready() error {
	switch {
	case !d.registered.Load():
		return errors.New("the driver is not registered with the kubelet")
	case d.peers.allGone():
		return errors.New("the kubelet hung up")
	case !d.publishing.Load():
		return errors.New("the API server has not been reached, so no ResourceSlice is published")
	default:
		return d.refusal.Load().current()
	}
}
