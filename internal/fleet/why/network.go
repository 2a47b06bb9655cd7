package why

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/rdma-shared/rdma-shared-driver/internal/hook"
)

// Network is the cause of a container that the hook has stopped, because its pod could not get an interface.
const Network Cause = "network"

// hookExit finds a hook's exit status in the words of runc, and in those of crun.
var hookExit = regexp.MustCompile(`exit (?:status|code:) (\d+)`)

// explainHook returns nil unless the hook keeps a container from running.
func (q *question) explainHook() *Answer {
	for _, container := range slices.Concat(q.pod.Status.InitContainerStatuses, q.pod.Status.ContainerStatuses) {
		message := startError(container)
		match := hookExit.FindStringSubmatch(message)
		if match == nil || !strings.Contains(message, hook.Program) {
			continue
		}
		status, _ := strconv.Atoi(match[1])
		cause, remedy := hook.Failure(status).Explain()
		if cause == "" {
			continue
		}
		next := "The kubelet tries again by itself."
		if q.pod.Status.Phase == corev1.PodFailed {
			next = "Then create the pod again, since it has failed for good."
		}
		answer := q.answer(Network, fmt.Sprintf("gets no RoCE interface on %s: %s", q.pod.Spec.NodeName, cause), remedy+". "+next)
		answer.Details = []string{"The runtime says: " + message}
		return answer
	}
	return nil
}

// startError returns the runtime's words if a container does not run because its last start has failed.
func startError(container corev1.ContainerStatus) string {
	ended := container.State.Terminated
	waiting := container.State.Waiting
	if waiting != nil && waiting.Reason != "CrashLoopBackOff" {
		return waiting.Message
	}
	// The back-off's message hides the runtime's.
	if waiting != nil {
		ended = container.LastTerminationState.Terminated
	}
	if ended != nil && ended.Reason == "StartError" {
		return ended.Message
	}
	return ""
}
