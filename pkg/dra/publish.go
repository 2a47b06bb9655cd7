package dra

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/dynamic-resource-allocation/resourceslice"
	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
)

const (
	// syncDelay is how soon slices that others deleted are back. A kubelet deletes all when it starts.
	syncDelay = 2 * time.Second
	// maxRetryDelay bounds how stale the slices can be once the API server is back.
	maxRetryDelay = 5 * time.Second
	apiTimeout    = 10 * time.Second
)

// publishing says whether this process publishes now, and for which Node object.
type publishing struct {
	on    bool
	owner types.UID
}

// publish keeps the ResourceSlices in step with the state until ctx ends, whenever this process is the writer.
// It waits out any failure of the API server.
func (d *Driver) publish(ctx context.Context) error {
	d.chooseLayout(ctx)
	// Without the Node, the controller would delete the slices of undecided pools, and lift the taints of cordoned HCAs.
	d.view.Await(ctx, view.hasNode)
	var lastOwner types.UID
	for ctx.Err() == nil {
		now, _, _ := d.publishing()
		unchanged, cancel := context.WithCancel(ctx)
		go func() {
			d.awaitPublishingChange(unchanged, now)
			cancel()
		}()
		if now.on {
			if lastOwner != "" && lastOwner != now.owner {
				d.deleteSlicesOf(unchanged, lastOwner)
			}
			lastOwner = now.owner
			if err := d.runController(unchanged, now.owner); err != nil && unchanged.Err() == nil {
				return err
			}
		}
		<-unchanged.Done()
	}
	return nil
}

// publishing also returns two channels, one of which is closed when its result may have changed.
func (d *Driver) publishing() (now publishing, roleChanged, nodeChanged <-chan struct{}) {
	roleChanged = d.Election.Changed()
	owner, nodeChanged := d.NodeUID()
	// The garbage collector deletes a slice whose Node is gone as fast as it could be made again.
	if d.Election.IsWriter() && owner != "" {
		now = publishing{on: true, owner: owner}
	}
	return now, roleChanged, nodeChanged
}

func (d *Driver) awaitPublishingChange(ctx context.Context, before publishing) {
	for {
		now, roleChanged, nodeChanged := d.publishing()
		if now != before || !watch.Either(ctx, roleChanged, nodeChanged) {
			return
		}
	}
}

// deleteSlicesOf deletes the slices of an earlier Node of this name, since the controller would keep them
// with their owner. If that fails, the garbage collector does it later, at the cost of a short gap.
func (d *Driver) deleteSlicesOf(ctx context.Context, owner types.UID) {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	client := d.Client.ResourceV1().ResourceSlices()
	ours := fields.Set{resourceapi.ResourceSliceSelectorDriver: api.DriverName, resourceapi.ResourceSliceSelectorNodeName: d.NodeName}
	list, err := client.List(ctx, metav1.ListOptions{FieldSelector: ours.String()})
	if err != nil {
		return
	}
	for _, slice := range list.Items {
		if slices.ContainsFunc(slice.OwnerReferences, func(ref metav1.OwnerReference) bool { return ref.UID == owner }) {
			_ = client.Delete(ctx, slice.Name, metav1.DeleteOptions{})
		}
	}
}

// runController publishes until ctx ends. The controller that kubeletplugin has built in would take 30 s to
// restore slices, and back off for up to 17 minutes.
func (d *Driver) runController(ctx context.Context, owner types.UID) error {
	defer d.progress.reset()
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[string](50*time.Millisecond, maxRetryDelay)
	queue := &observedQueue{TypedRateLimitingInterface: workqueue.NewTypedRateLimitingQueue(backoff), driver: d}
	resources, viewChanged, cdiChanged := d.resources()
	controller, err := resourceslice.StartController(ctx, resourceslice.Options{
		DriverName:   api.DriverName,
		KubeClient:   d.Client,
		Resources:    resources,
		Owner:        &resourceslice.Owner{APIVersion: "v1", Kind: "Node", Name: d.NodeName, UID: owner},
		SyncDelay:    new(syncDelay),
		Queue:        queue,
		ErrorHandler: queue.failed,
	})
	if err != nil {
		return err
	}
	defer controller.Stop()
	for watch.Either(ctx, viewChanged, cdiChanged) {
		resources, viewChanged, cdiChanged = d.resources()
		controller.Update(resources)
	}
	return nil
}

// resources returns what is to be published, and two channels, one of which is closed when that may have changed.
func (d *Driver) resources() (_ *resourceslice.DriverResources, viewChanged, cdiChanged <-chan struct{}) {
	now, viewChanged := d.view.Follow()
	verdict, cdiChanged := d.cdi.Follow()
	resources := now.catalog.resources(now.state, verdict.Blocked)
	d.progress.want(slices.Collect(maps.Keys(resources.Pools)))
	return resources, viewChanged, cdiChanged
}

// observedQueue learns the result of each of the controller's tries, which the controller does not tell: it
// names no pool to its error handler, and reports no success. It has one worker, which calls the handler for
// any error, and then Done with the pool's name.
type observedQueue struct {
	workqueue.TypedRateLimitingInterface[string]
	driver *Driver
	err    error // of the current try
	// redo is set if the current try has published something that the driver will now publish in another way.
	redo bool
}

func (q *observedQueue) failed(ctx context.Context, err error, _ string) {
	dropped, isDropped := errors.AsType[*resourceslice.DroppedFieldsError](err)
	if !isDropped {
		q.err = err
		q.driver.logError(ctx, err, "Cannot publish ResourceSlices; trying again")
		return
	}
	features := dropped.DisabledFeatures()
	switch {
	case slices.Contains(features, "DRAConsumableCapacity"):
		// Without that feature, the one device of each pool would serve a single pod.
		q.redo = true
		q.driver.view.Edit(func(v *view) {
			v.catalog.layout = Slots
			v.catalog.capacityDropped = true
		})
	case slices.Contains(features, "DRADeviceTaints"):
		klog.FromContext(ctx).Info("The cluster has no device taints, so unhealthy devices are withdrawn")
		q.redo = true
		q.driver.view.Edit(func(v *view) { v.catalog.taints = false })
	default:
		q.driver.logError(ctx, err, "The API server drops fields of the ResourceSlices")
	}
}

func (q *observedQueue) Done(pool string) {
	if !q.redo {
		q.driver.progress.note(pool, q.err)
	}
	q.err = nil
	q.redo = false
	q.TypedRateLimitingInterface.Done(pool)
}
