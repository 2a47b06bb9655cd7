package why

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
)

// explainOwner takes the name as that of a controller, such as a Job, or of a pod that was refused.
func (q *question) explainOwner(ctx context.Context) (*Answer, error) {
	pods, err := q.ownedPods(ctx)
	if err != nil {
		return nil, err
	}
	var waiting, unplaced []*corev1.Pod
	for _, pod := range pods {
		if pod.Status.Phase == corev1.PodPending || pod.Status.Phase == corev1.PodRunning && stuckContainer(pod) != "" || pod.DeletionTimestamp != nil {
			waiting = append(waiting, pod)
		}
		if pod.Status.Phase == corev1.PodPending && pod.Spec.NodeName == "" {
			unplaced = append(unplaced, pod)
		}
	}
	if len(unplaced) > 0 {
		return q.explainFirst(ctx, unplaced)
	}

	failure, err := q.latestWarning(ctx, q.isFailureToCreate)
	if err != nil {
		return nil, err
	}
	// An Event stays for an hour. If a pod has been created since, its cause has probably gone.
	outdated := failure != nil && slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return failure.LastTimestamp.Before(&pod.CreationTimestamp) })
	switch {
	case failure != nil && !outdated:
		return q.cannotCreate(failure), nil
	case len(waiting) > 0:
		return q.explainFirst(ctx, waiting)
	case len(pods) > 0:
		return q.noneWaits(failure), nil
	default:
		return q.noSuchPod(ctx)
	}
}

// isOwner reports whether a controller is the one that was named, or acts for it. It goes by names, so that it works
// for the kinds of any operator, and needs no right to read them.
func (q *question) isOwner(kind, name string) bool {
	if name == q.name {
		return true
	}
	ending, found := strings.CutPrefix(name, q.name+"-")
	if !found {
		return false
	}
	switch kind {
	case "ReplicaSet":
		// A Deployment adds a hash to its own name.
		return !strings.Contains(ending, "-")
	case "Job":
		// A CronJob adds the minutes since 1970. A smaller number is more likely part of another Job's own name.
		const year2000 = 15_778_080
		minutes, err := strconv.Atoi(ending)
		return err == nil && minutes > year2000
	default:
		return false
	}
}

// ownedPods leaves out those that are being deleted and are within their grace period, since they wait for nothing.
func (q *question) ownedPods(ctx context.Context) (pods []*corev1.Pod, err error) {
	err = cluster.Each(ctx, q.CoreV1().Pods(q.namespace).List, metav1.ListOptions{}, func(pod *corev1.Pod) {
		owner := metav1.GetControllerOf(pod)
		if owner != nil && q.isOwner(owner.Kind, owner.Name) && (pod.DeletionTimestamp == nil || time.Now().After(pod.DeletionTimestamp.Time)) {
			pods = append(pods, pod)
		}
	})
	_, err = q.Allowed(err, "list pods"+cluster.In(q.namespace), "the pods of a controller cannot be found")
	return pods, err
}

// isFailureToCreate also matches by the pod's name, which the API server's refusal quotes.
func (q *question) isFailureToCreate(event *corev1.Event) bool {
	if event.Reason != "FailedCreate" {
		return false
	}
	return q.isOwner(event.InvolvedObject.Kind, event.InvolvedObject.Name) || strings.Contains(event.Message, `pods "`+q.name+`"`)
}

// explainFirst answers for one of a controller's pods, since they nearly always wait for the same thing.
func (q *question) explainFirst(ctx context.Context, waiting []*corev1.Pod) (*Answer, error) {
	owner := q.name
	answer, err := q.explain(ctx, waiting[0])
	if err == nil && len(waiting) > 1 {
		answer.Details = append(answer.Details, fmt.Sprintf("This is the first of %d pods of %s that wait.", len(waiting), owner))
	}
	return answer, err
}

func (q *question) cannotCreate(failure *corev1.Event) *Answer {
	owner := fmt.Sprintf("%s %s/%s", failure.InvolvedObject.Kind, q.namespace, failure.InvolvedObject.Name)
	details := []string{failure.Message}
	// The Event outlives its cause, as when the controller has been scaled down since. Only its age can show that.
	if !failure.LastTimestamp.IsZero() {
		age := duration.HumanDuration(time.Since(failure.LastTimestamp.Time))
		details = append(details, fmt.Sprintf("It last reported this %s ago.", age))
	}
	if isQuota(failure.Message) {
		return &Answer{Cause: Quota, Summary: owner + " cannot create a pod, because a quota refuses it.", Details: details, Remedy: q.quotaRemedy()}
	}
	if pool := closedPool(failure.Message); pool != "" {
		return &Answer{Cause: NotAllowed, Summary: owner + " cannot create a pod, because " + pool + " is closed to its namespace.", Details: details, Remedy: q.closedRemedy()}
	}
	return &Answer{Cause: Other, Summary: owner + " cannot create a pod, for a reason other than RDMA.", Details: details, Remedy: "fix what that message names."}
}

// noneWaits still shows an earlier failure, if there was one: Kubernetes drops Events that are repeated often.
func (q *question) noneWaits(earlier *corev1.Event) *Answer {
	answer := &Answer{Cause: NotWaiting, Summary: fmt.Sprintf("No pod of %s/%s waits.", q.namespace, q.name), Remedy: "nothing."}
	if earlier != nil {
		answer.Details = []string{"Before its newest pod was created, one was refused: " + earlier.Message}
		answer.Remedy = "nothing, if it has all its pods. Otherwise fix what that message names."
	}
	return answer
}
