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

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/cmd/kubectl-rdma/internal/cluster"
)

// Cause is why a pod waits, as a word for programs.
type Cause string

// The causes.
const (
	Full        Cause = "full"
	Cordoned    Cause = "cordoned"
	Unhealthy   Cause = "unhealthy"
	Empty       Cause = "empty"
	Impossible  Cause = "impossible"
	NotOffered  Cause = "notOffered"
	UnknownPool Cause = "unknownPool"
	Quota       Cause = "quota"
	// Driver is for a pod that has a node, where the driver has not given it its devices.
	Driver Cause = "driver"
	// Other is for a pod that waits for something other than RDMA, and NotWaiting for one that does not wait.
	Other      Cause = "other"
	NotWaiting Cause = "notWaiting"
	// Unknown is for a user who may not read enough to tell.
	Unknown Cause = "unknown"
)

// Answer is the verdict on one pod.
type Answer struct {
	Cause   Cause  `json:"cause"`
	Summary string `json:"summary"`
	// Details are further lines, such as the verdict on each group of nodes.
	Details []string `json:"details,omitempty"`
	Remedy  string   `json:"remedy"`
}

// inquiry is about one pod.
type inquiry struct {
	*cluster.Reader
	namespace, name string
	pod             *corev1.Pod
	askDriver       func(node string) *cluster.Report
	reports         map[string]*cluster.Report
	// tie is set if one of the pod's claims has its shares already.
	tie *tie
}

// Ask explains a pod, or the pods of a controller. target is NAME or KIND/NAME, as kubectl takes it. askDriver returns
// nil if the driver of a node cannot be asked.
func Ask(ctx context.Context, reader *cluster.Reader, askDriver func(node string) *cluster.Report, namespace, target string) (Answer, error) {
	kind, name := path.Split(target)
	q := &inquiry{Reader: reader, namespace: namespace, name: name, askDriver: askDriver, reports: map[string]*cluster.Report{}}
	if name == "" {
		return Answer{}, fmt.Errorf("%q has no name; give POD or KIND/NAME", target)
	}
	if !slices.Contains([]string{"", "po/", "pod/", "pods/"}, strings.ToLower(kind)) {
		return q.asOwner(ctx)
	}
	pod, err := reader.Client.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return q.asOwner(ctx)
	}
	if err != nil {
		return Answer{}, err
	}
	return q.explain(ctx, pod)
}

// explain makes a pod the subject of the inquiry.
func (q *inquiry) explain(ctx context.Context, pod *corev1.Pod) (Answer, error) {
	q.pod = pod
	q.name = pod.Name
	switch {
	case pod.Spec.NodeName != "":
		return q.onNode(ctx)
	case len(pod.Spec.SchedulingGates) > 0:
		gate := pod.Spec.SchedulingGates[0].Name
		return q.notRDMA("it has the scheduling gate "+gate, "see the controller that has set the gate, such as a job queue."), nil
	default:
		return q.unscheduled(ctx)
	}
}

// report asks a node's driver once. It is nil after a few nodes, since each takes a moment.
func (q *inquiry) report(node string) *cluster.Report {
	const mostNodes = 16
	if _, asked := q.reports[node]; !asked && len(q.reports) < mostNodes {
		q.reports[node] = q.askDriver(node)
	}
	return q.reports[node]
}

func (q *inquiry) subject() string { return "Pod " + q.namespace + "/" + q.name }

func (q *inquiry) notRDMA(because, remedy string) Answer {
	return Answer{Cause: Other, Summary: fmt.Sprintf("%s waits for something other than RDMA: %s.", q.subject(), strings.TrimRight(because, ". ")), Remedy: remedy}
}

func (q *inquiry) describe() string {
	return fmt.Sprintf(`"kubectl describe pod -n %s %s" has the rest.`, q.namespace, q.name)
}

// onNode explains a pod that the scheduler has placed.
func (q *inquiry) onNode(ctx context.Context) (Answer, error) {
	node := q.pod.Spec.NodeName
	status := q.pod.Status
	inspect := fmt.Sprintf(`run "kubectl rdma inspect %s", which shows what the driver there lacks.`, node)
	if status.Reason == "UnexpectedAdmissionError" {
		summary := fmt.Sprintf("%s has failed for good, because the kubelet on %s could not give it a device: %s", q.subject(), node, status.Message)
		return Answer{Cause: Driver, Summary: summary, Remedy: "create the pod again. If the device is a pool, " + inspect}, nil
	}
	if status.Phase != corev1.PodPending {
		return Answer{Cause: NotWaiting, Summary: fmt.Sprintf("%s does not wait: it is %s on %s.", q.subject(), status.Phase, node), Remedy: "nothing."}, nil
	}

	waiting := "its containers are being started"
	for _, container := range slices.Concat(status.ContainerStatuses, status.InitContainerStatuses) {
		if w := container.State.Waiting; w != nil && w.Reason != "PodInitializing" {
			waiting = strings.TrimSuffix(fmt.Sprintf("container %s is in %s: %s", container.Name, w.Reason, w.Message), ": ")
		}
	}
	// The kubelet tells of a failure before the first container only in an Event.
	if strings.HasSuffix(waiting, "ContainerCreating") || strings.HasSuffix(waiting, "being started") {
		warning, err := q.latestWarning(ctx, q.isAboutPod)
		if err != nil {
			return Answer{}, err
		}
		if warning != nil && warning.Reason != "FailedScheduling" {
			waiting = warning.Message
		}
	}
	if strings.Contains(waiting, api.DriverName) {
		return Answer{Cause: Driver, Summary: fmt.Sprintf("%s waits for the driver on %s: %s", q.subject(), node, waiting), Remedy: inspect}, nil
	}
	return q.notRDMA("it has the node "+node+", and "+waiting, q.describe()), nil
}

func (q *inquiry) isAboutPod(event *corev1.Event) bool { return event.InvolvedObject.UID == q.pod.UID }

// latestWarning returns nil if there is none that matches, or if the user may not read Events.
func (q *inquiry) latestWarning(ctx context.Context, matches func(*corev1.Event) bool) (latest *corev1.Event, err error) {
	err = cluster.Pages(ctx, metav1.ListOptions{FieldSelector: "type=Warning"}, q.Client.CoreV1().Events(q.namespace).List, func(page *corev1.EventList) {
		for _, event := range page.Items {
			if matches(&event) && (latest == nil || !event.LastTimestamp.Before(&latest.LastTimestamp)) {
				latest = &event
			}
		}
	})
	_, err = q.Allowed(err, cluster.Lack{Permission: "list events" + cluster.In(q.namespace), Effect: "what controllers and the kubelet have said is not known"})
	return latest, err
}

// schedulerSays returns the scheduler's own words, or "" if it has not tried the pod yet.
func (q *inquiry) schedulerSays() string {
	for _, condition := range q.pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled {
			return condition.Message
		}
	}
	return ""
}

func (q *inquiry) unscheduled(ctx context.Context) (Answer, error) {
	// The scheduler makes the claim for a limit itself.
	if isQuota(q.schedulerSays()) {
		return q.refusedByQuota("its claim", q.schedulerSays()), nil
	}
	view, err := q.Look(ctx)
	if err != nil {
		return Answer{}, err
	}
	needs, early, err := q.needs(ctx, view)
	switch {
	case err != nil:
		return Answer{}, err
	case early != nil:
		return *early, nil
	case q.tiedToWrongNode(view):
		return q.cannotReachClaim(), nil
	case len(needs) == 0 && q.tie != nil:
		return q.withTie(q.leftToScheduler("it has its shares")), nil
	case len(needs) == 0:
		return q.leftToScheduler("it needs no share of a pool"), nil
	}
	use, err := q.CountUse(ctx, view, "")
	if err != nil {
		return Answer{}, err
	}
	return q.withTie(q.judge(view, use, needs)), nil
}

func (q *inquiry) leftToScheduler(because string) Answer {
	answer := q.notRDMA(because, "fix what the scheduler names. "+q.describe())
	if says := q.schedulerSays(); says != "" {
		answer.Details = []string{"The scheduler says: " + says}
	} else {
		answer.Remedy = fmt.Sprintf("see that the scheduler %q runs, since it has not tried the pod yet.", q.pod.Spec.SchedulerName)
	}
	return answer
}

func (q *inquiry) cannotTell(because string) Answer {
	answer := Answer{
		Cause:   Unknown,
		Summary: fmt.Sprintf("%s waits, and your rights do not show why: %s.", q.subject(), because),
		Remedy:  "ask an admin to run this command, or to give you the permissions that it names.",
	}
	if says := q.schedulerSays(); says != "" {
		answer.Details = []string{"The scheduler says: " + says}
	}
	return answer
}
