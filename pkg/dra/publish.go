package dra

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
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
	broadcaster := record.NewBroadcaster(record.WithContext(ctx), record.WithCorrelatorOptions(record.CorrelatorOptions{
		// By default an object gets one Event in five minutes after a burst, and a flapping link would silence the rest.
		SpamKeyFunc: func(event *corev1.Event) string { return event.Message },
	}))
	broadcaster.StartRecordingToSink(&coreclient.EventSinkImpl{Interface: d.Client.CoreV1().Events("")})
	recorder := broadcaster.NewRecorder(runtime.NewScheme(), corev1.EventSource{Component: api.DriverName, Host: d.NodeName})
	// Like the kubelet's, these Events have the node's name as its UID, which is what kubectl looks for.
	node := &corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: d.NodeName, UID: types.UID(d.NodeName)}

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
				recorder.Eventf(node, corev1.EventTypeWarning, p.Reason, "%.1000s", p)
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
				ErrorHandler: d.publishFailed,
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
		d.logOnce(ctx, err, "Cannot choose a layout; trying again")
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
func (d *Driver) publishFailed(ctx context.Context, err error, _ string) {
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
	default:
		d.logOnce(ctx, err, "Cannot publish ResourceSlices; trying again")
	}
}

// logOnce logs an error of a retry loop, but at most one in a minute.
func (d *Driver) logOnce(ctx context.Context, err error, message string) {
	if ctx.Err() == nil {
		d.errorLog.Do(func() { klog.FromContext(ctx).Error(err, message) })
	}
}
