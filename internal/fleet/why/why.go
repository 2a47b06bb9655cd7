// Package why works out why a pod waits, and what to do about it.
package why

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
)

// Cause is why a pod waits, as a word for programs.
type Cause string

// The causes, which docs/kubectl.md explains. They are stable names.
const (
	Full        Cause = "full"
	Cordoned    Cause = "cordoned"
	Unhealthy   Cause = "unhealthy"
	Tainted     Cause = "tainted"
	Empty       Cause = "empty"
	Impossible  Cause = "impossible"
	NotOffered  Cause = "notOffered"
	UnknownPool Cause = "unknownPool"
	Quota       Cause = "quota"
	NotAllowed  Cause = "notAllowed"
	Driver      Cause = "driver"
	Other       Cause = "other"
	NotWaiting  Cause = "notWaiting"
	Unknown     Cause = "unknown"
)

// Answer is the verdict on one pod. Its JSON is a stable format.
type Answer struct {
	Cause   Cause  `json:"cause"`
	Summary string `json:"summary"`
	// Details are further lines, such as the verdict on each group of nodes.
	Details []string `json:"details,omitempty"`
	Remedy  string   `json:"remedy"`
}

// question is about one pod.
type question struct {
	*cluster.Client
	namespace, name string
	pod             *corev1.Pod
	view            *cluster.View
	askDriver       func(node string) *report.Report
	reports         map[string]*report.Report
}

// Ask explains a pod, or the pods of a controller. target is NAME or KIND/NAME, as kubectl takes it. askDriver returns
// nil if the driver of a node cannot be asked.
func Ask(ctx context.Context, client *cluster.Client, askDriver func(node string) *report.Report, namespace, target string) (*Answer, error) {
	kind, name := path.Split(target)
	q := &question{Client: client, namespace: namespace, name: name, askDriver: askDriver, reports: map[string]*report.Report{}}
	if !slices.Contains([]string{"", "po/", "pod/", "pods/"}, strings.ToLower(kind)) {
		return q.explainOwner(ctx)
	}
	pod, err := client.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return q.explainOwner(ctx)
	}
	if err != nil {
		return nil, err
	}
	return q.explain(ctx, pod)
}

func (q *question) explain(ctx context.Context, pod *corev1.Pod) (*Answer, error) {
	q.pod = pod
	q.name = pod.Name
	switch {
	case pod.DeletionTimestamp != nil:
		return q.explainTerminating(ctx)
	case pod.Spec.NodeName != "":
		return q.explainOnNode(ctx)
	case len(pod.Spec.SchedulingGates) > 0:
		return q.notRDMA("it has the scheduling gate "+pod.Spec.SchedulingGates[0].Name, "see the controller that has set the gate, such as a job queue."), nil
	default:
		return q.explainUnscheduled(ctx)
	}
}

// report asks a node's driver once. It is nil after a few nodes, since each takes a moment.
func (q *question) report(node string) *report.Report {
	const mostNodes = 16
	if _, asked := q.reports[node]; !asked && len(q.reports) < mostNodes {
		q.reports[node] = q.askDriver(node)
	}
	return q.reports[node]
}

// answer returns one whose summary goes on from the pod's name. While the pod has no node, the scheduler's own words
// follow, since it knows of reasons that this command does not, such as anti-affinity.
func (q *question) answer(cause Cause, summary, remedy string, details ...string) *Answer {
	if says := q.schedulerSays(); says != "" && !slices.Contains(details, says) {
		details = append(details, "The scheduler says: "+says)
	}
	summary = fmt.Sprintf("Pod %s/%s %s.", q.namespace, q.name, strings.TrimRight(summary, ". "))
	return &Answer{Cause: cause, Summary: summary, Details: details, Remedy: remedy}
}

// schedulerSays is empty if the scheduler has placed the pod, or has not tried it yet.
func (q *question) schedulerSays() string {
	for _, condition := range q.pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && q.pod.Spec.NodeName == "" {
			return condition.Message
		}
	}
	return ""
}

func (q *question) notRDMA(because, remedy string) *Answer {
	return q.answer(Other, "waits for something other than RDMA: "+because, remedy)
}

func (q *question) seeDescribe() string {
	return fmt.Sprintf(`"kubectl describe pod -n %s %s" has the rest.`, q.namespace, q.name)
}

func (q *question) seeScheduler() string {
	if q.schedulerSays() == "" {
		return fmt.Sprintf("see that the scheduler %q runs, since it has not tried the pod yet.", q.pod.Spec.SchedulerName)
	}
	return "fix what the scheduler names. " + q.seeDescribe()
}

func (q *question) cannotTell(because string) *Answer {
	return q.answer(Unknown, "waits, and your rights do not show why: "+because, "ask an admin to run this command, or to give you the permissions that it names.")
}

// latestWarning returns nil if there is none that matches, or if the user may not read Events.
func (q *question) latestWarning(ctx context.Context, matches func(*corev1.Event) bool) (latest *corev1.Event, err error) {
	err = cluster.Each(ctx, q.CoreV1().Events(q.namespace).List, metav1.ListOptions{FieldSelector: "type=Warning"}, func(event *corev1.Event) {
		if matches(event) && (latest == nil || !event.LastTimestamp.Before(&latest.LastTimestamp)) {
			latest = event
		}
	})
	_, err = q.Allowed(err, "list events"+cluster.In(q.namespace), "what controllers and the kubelet have said is not known")
	return latest, err
}
