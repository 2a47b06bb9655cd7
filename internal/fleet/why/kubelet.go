package why

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/allocation"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
)

// originalKind starts the CDI names of k8s-rdma-shared-dev-plugin, which the legacy plugin goes on defining.
const originalKind = "nvidia.com/net-rdma"

// stuckContainer words why a container does not run, or returns "". A container that cannot restart leaves its pod Running.
func stuckContainer(pod *corev1.Pod) string {
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		waiting := container.State.Waiting
		if waiting == nil || waiting.Reason == "PodInitializing" || waiting.Reason == "ContainerCreating" {
			continue
		}
		message := cmp.Or(startError(container), waiting.Message)
		return strings.TrimSuffix(fmt.Sprintf("container %s is in %s: %s", container.Name, waiting.Reason, message), ": ")
	}
	return ""
}

// explainOnNode is for a pod that the scheduler has placed. The kubelet and the runtime tell its cause only in words.
func (q *question) explainOnNode(ctx context.Context) (*Answer, error) {
	node := q.pod.Spec.NodeName
	status := q.pod.Status
	inspect := func() string { return q.runInspect(ctx, node) + ", which shows what the driver there lacks." }
	if status.Reason == "UnexpectedAdmissionError" {
		return q.answer(Driver, fmt.Sprintf("has failed for good, because the kubelet on %s could not give it a device: %s", node, status.Message),
			"create the pod again. If the device is a pool, "+inspect()), nil
	}
	if answer := q.explainHook(); answer != nil {
		return answer, nil
	}
	stuck := stuckContainer(q.pod)
	if status.Phase != corev1.PodPending && (status.Phase != corev1.PodRunning || stuck == "") {
		return q.answer(NotWaiting, fmt.Sprintf("does not wait: it is %s on %s", status.Phase, node), "nothing."), nil
	}
	if stuck == "" {
		// The kubelet tells of a failure before the first container only in an Event.
		warning, err := q.latestWarning(ctx, func(e *corev1.Event) bool { return e.InvolvedObject.UID == q.pod.UID && e.Reason != "FailedScheduling" })
		if err != nil {
			return nil, err
		}
		stuck = "its containers are being started"
		if warning != nil {
			stuck = warning.Message
		}
	}
	if !strings.Contains(stuck, api.DriverName) && !strings.Contains(stuck, originalKind) {
		return q.notRDMA("it has the node "+node+", and "+stuck, q.seeDescribe()), nil
	}
	remedy := inspect()
	if strings.Contains(stuck, "unresolvable CDI devices") {
		remedy += " If the pool was renamed or removed, or the mode has changed, undo that, or delete the pod and create it again."
	}
	return q.answer(Driver, "waits for the driver on "+node+": "+stuck, remedy), nil
}

// explainTerminating looks for the DRA driver, without which the kubelet cannot release a claim.
func (q *question) explainTerminating(ctx context.Context) (*Answer, error) {
	other := q.notRDMA("it is being deleted", "wait for its containers to stop, and its finalizers to be removed. "+q.seeDescribe())
	node := q.pod.Spec.NodeName
	if node == "" {
		return other, nil
	}
	var names []string
	if status := q.pod.Status.ExtendedResourceClaimStatus; status != nil {
		names = append(names, status.ResourceClaimName)
	}
	claims, early, err := q.readClaims(ctx, names...)
	if early != nil || err != nil {
		return early, err
	}
	if !slices.ContainsFunc(claims, func(claim *resourceapi.ResourceClaim) bool { return len(allocation.Of(claim)) > 0 }) {
		return other, nil
	}
	const remedy = `have the DRA driver run there again, and remove it only after its pods. If it is gone for good, and the containers have stopped, use "kubectl delete pod --force".`
	drivers, allowed, err := q.Drivers(ctx, node)
	switch {
	case err != nil:
		return nil, err
	case allowed && !slices.ContainsFunc(drivers, func(d cluster.Driver) bool { return d.Plugin() == cluster.DRA }):
		return q.answer(Driver, "stays Terminating, because no DRA driver runs on "+node+" to release its claim", remedy), nil
	case !allowed && time.Now().After(q.pod.DeletionTimestamp.Time):
		return q.answer(Driver, "is Terminating past its grace period, probably because no DRA driver runs on "+node+" to release its claim", remedy), nil
	default:
		return other, nil
	}
}
