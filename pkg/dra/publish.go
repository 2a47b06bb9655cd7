package dra

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/dynamic-resource-allocation/resourceslice"
	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/problem"
)

const (
	// syncDelay is how soon slices that others deleted are back. A kubelet deletes all when it starts.
	syncDelay = 2 * time.Second
	// maxRetryDelay bounds how stale the slices can be once the API server is back.
	maxRetryDelay = 5 * time.Second
	apiTimeout    = 10 * time.Second
	layoutDropped = "RDMALayoutUnsupported"
)

// eventReasons are the problems that raise an Event on the Node.
var eventReasons = []string{problem.PoolEmpty, problem.PoolUnhealthy, problem.PoolLeftOut, problem.ConfigRejected, layoutDropped}

// publish keeps the ResourceSlices and the Node's Events in step with the state, until ctx ends.
// It waits out any failure of the API server.
func (d *Driver) publish(ctx context.Context) error {
	if !d.chooseLayout(ctx) {
		return nil
	}
	raise := d.nodeEvents(ctx)
	var controller *resourceslice.Controller
	defer func() { controller.Stop() }()
	var logged, raised problem.Set
	for {
		now := d.view.Load()
		resources, problems := now.catalog.resources(now.state)
		if now.capacityDropped {
			problems = append(problems, problem.Problem{Reason: layoutDropped,
				Message: "the API server drops the fields of the capacity layout, so the pools are published as slots",
				Remedy:  "turn the feature gate DRAConsumableCapacity on and restart the driver, or set --layout=slots"})
		}
		problem.Log(ctx, logged.Replace(problems)...)
		for _, p := range raised.Replace(slices.Concat(now.state.Problems, problems)) {
			if slices.Contains(eventReasons, p.Reason) {
				raise(p)
			}
		}

		if controller != nil {
			controller.Update(resources)
		} else {
			// kubeletplugin's own controller takes 30 s to restore slices, and backs off for up to 17 minutes.
			var err error
			controller, err = resourceslice.StartController(ctx, resourceslice.Options{
				DriverName: api.DriverName, KubeClient: d.Client, Resources: resources,
				Owner:        &resourceslice.Owner{APIVersion: "v1", Kind: "Node", Name: d.NodeName},
				SyncDelay:    new(syncDelay),
				Queue:        workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](50*time.Millisecond, maxRetryDelay)),
				ErrorHandler: func(ctx context.Context, err error, _ string) { d.publishFailed(ctx, err, raise) },
			})
			if err != nil {
				return err
			}
			d.publishing.Store(true)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-now.replaced:
		}
	}
}

// chooseLayout settles an automatic layout, once for the life of the process. It returns false if ctx ends first.
func (d *Driver) chooseLayout(ctx context.Context) bool {
	layout := d.Layout
	for delay := 250 * time.Millisecond; layout == Auto; delay = min(2*delay, maxRetryDelay) {
		attempt, cancel := context.WithTimeout(ctx, apiTimeout)
		probed, err := probeLayout(attempt, d.Client, d.NodeName)
		cancel()
		if err == nil {
			layout = probed
			break
		}
		d.errorLog.record(ctx, err, "Cannot choose a layout; trying again")
		select {
		case <-ctx.Done():
			return false
		case <-time.After(delay):
		}
	}
	klog.FromContext(ctx).Info("Chose a layout", "layout", layout)
	d.change(func(v *view) { v.catalog.layout = layout })
	return true
}

// publishFailed gets the errors of the ResourceSlice controller, which tries again by itself.
func (d *Driver) publishFailed(ctx context.Context, err error, raise func(problem.Problem)) {
	var features []string
	if dropped, ok := errors.AsType[*resourceslice.DroppedFieldsError](err); ok {
		features = dropped.DisabledFeatures()
	}
	switch {
	case slices.Contains(features, "DRAConsumableCapacity"): // Each pool would serve a single pod.
		d.change(func(v *view) { v.catalog.layout, v.capacityDropped = Slots, true })
	case slices.Contains(features, "DRADeviceTaints"):
		klog.FromContext(ctx).Info("The cluster has no device taints, so unhealthy devices are withdrawn")
		d.change(func(v *view) { v.catalog.taints = false })
	case apierrors.IsForbidden(err), apierrors.IsInvalid(err): // Unlike an outage, this does not pass by itself.
		err = fmt.Errorf("the API server refuses the ResourceSlices: %w", err)
		if d.refusal.Swap(&refusal{err, time.Now()}).current() == nil {
			p := problem.Problem{Reason: "RDMASlicesRefused", Message: err.Error(),
				Remedy: "check the driver's RBAC, the cluster's admission policies and quotas, and --node-name"}
			problem.Log(ctx, p)
			raise(p)
		}
	default:
		d.errorLog.record(ctx, err, "Cannot publish ResourceSlices; trying again")
	}
}

// refusal is the last write of a slice that the API server turned down.
type refusal struct {
	err error
	at  time.Time
}

// current returns the error for as long as the controller's retries renew it. The controller reports no success.
func (r *refusal) current() error {
	if r == nil || time.Since(r.at) > 2*maxRetryDelay {
		return nil
	}
	return r.err
}
