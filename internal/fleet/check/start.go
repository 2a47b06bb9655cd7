package check

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
)

const (
	pollEvery = time.Second
	// stuckTimeout is how long the check waits once all pods that do not run are stuck. The kubelet pulls again after 10 s.
	stuckTimeout = 20 * time.Second
	// createTime bounds a create, which Ctrl-C does not break off: it could succeed after the clean-up.
	createTime = 30 * time.Second
)

const podDeleted = "something has deleted the pod"

// startPods returns when each node has a running pod, or an obstacle.
func (c *checker) startPods(ctx context.Context) error {
	starting := slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return n.obstacle != "" })
	if len(starting) == 0 {
		return nil
	}
	if err := c.createOwner(ctx); err != nil && ctx.Err() == nil {
		c.Warn("no Job owns the pods: %v. If this command is killed, they stop after %s, and you must delete them.", err, c.lifetime())
	}
	network := ""
	if c.hostNetwork {
		network = ", with hostNetwork"
	}
	c.Say("Starting a pod on each of %d nodes, in the namespace %s%s.", len(starting), c.Namespace, network)
	for i, n := range starting {
		n.podName = fmt.Sprint(c.name, "-", i)
	}
	each(ctx, starting, func(n *node) {
		if err := c.create(ctx, n); err != nil {
			n.obstacle = c.explainRefusal(n, err)
		}
	})
	return c.awaitPods(ctx, starting)
}

func (c *checker) create(ctx context.Context, n *node) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), createTime)
	defer cancel()
	if n.usesClaim() {
		if err := createOnce(ctx, c.client.ResourceV1().ResourceClaims(c.Namespace).Create, c.claim(n)); err != nil {
			return err
		}
	}
	pod := c.pod(n)
	err := createOnce(ctx, c.client.CoreV1().Pods(c.Namespace).Create, pod)
	if apierrors.IsForbidden(err) && strings.Contains(err.Error(), "security context constraint") {
		// OpenShift allows only the users of the namespace's own range, and chooses one itself.
		pod.Spec.SecurityContext.RunAsUser = nil
		err = createOnce(ctx, c.client.CoreV1().Pods(c.Namespace).Create, pod)
	}
	return err
}

// createOnce tries again after a passing failure. The name is this check's own, so an object that has it is from an earlier try.
func createOnce[Object runtime.Object](ctx context.Context, create func(context.Context, Object, metav1.CreateOptions) (Object, error), object Object) error {
	err := cluster.Retry(ctx, func() error {
		_, err := create(ctx, object, metav1.CreateOptions{})
		return err
	})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// explainRefusal leaves out the pod's name, so that the same cause reads the same on all nodes.
func (c *checker) explainRefusal(n *node, err error) string {
	says := strings.ReplaceAll(err.Error(), fmt.Sprintf(" %q", n.podName), "")
	if _, reason, found := strings.Cut(says, " is forbidden: "); found {
		says = reason
	}
	switch {
	case strings.Contains(says, "PodSecurity") && c.hostNetwork:
		return fmt.Sprintf(`Pod Security forbids hostNetwork in the namespace %s, which RoCE needs without an interface for the pod: `+
			`choose another with %s, or set "network" on the pool, or give Multus's %s`, c.Namespace, c.Names.Namespace, c.Names.Annotations)
	case strings.Contains(says, "quota"):
		return fmt.Sprintf("a quota of the namespace %s refuses the pod: raise it%s (%s)", c.Namespace, orWith("choose another with", c.Names.Namespace), says)
	default:
		return "the pod cannot be created: " + says
	}
}

// podState is how far a pod has come.
type podState struct {
	// address is valid once it runs.
	address netip.Addr
	// why says why it does not run. A stuck pod may still start, and one that has ended will not.
	why          string
	stuck, ended bool
}

// podStates are by the pod's name.
func (c *checker) podStates(ctx context.Context) (map[string]podState, error) {
	states := map[string]podState{}
	err := cluster.Each(ctx, c.client.CoreV1().Pods(c.Namespace).List, c.ours(), func(pod *corev1.Pod) { states[pod.Name] = c.stateOf(pod) })
	if err != nil {
		return nil, fmt.Errorf("list the check's pods: %w", cmp.Or(context.Cause(ctx), err))
	}
	return states, nil
}

func (c *checker) awaitPods(ctx context.Context, nodes []*node) error {
	started := time.Now()
	moved := started
	said := started
	for {
		states, err := c.podStates(ctx)
		if err != nil {
			return err
		}
		var waiting []*node
		for _, n := range nodes {
			state, exists := states[n.podName]
			switch {
			case n.obstacle != "":
			case !exists:
				n.obstacle = podDeleted
			case state.ended:
				n.obstacle = state.why
			case state.address.IsValid():
				n.address = state.address
			default:
				waiting = append(waiting, n)
				if !state.stuck {
					moved = time.Now()
				}
			}
		}
		if len(waiting) == 0 || time.Since(moved) > stuckTimeout || time.Since(started) > c.StartTimeout {
			c.giveUpOn(ctx, waiting, states)
			return nil
		}
		if time.Since(said) > 15*time.Second {
			said = time.Now()
			c.Say("Waiting for %d of the pods.", len(waiting))
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pollEvery):
		}
	}
}

// giveUpOn also reads the Events, since the kubelet tells of a failure before the first container only there.
func (c *checker) giveUpOn(ctx context.Context, nodes []*node, states map[string]podState) {
	if len(nodes) == 0 {
		return
	}
	warnings := map[string]string{}
	// A user who may not read them gets the cause without their words.
	_ = cluster.Each(ctx, c.client.CoreV1().Events(c.Namespace).List, metav1.ListOptions{FieldSelector: "type=Warning"}, func(event *corev1.Event) {
		warnings[event.InvolvedObject.Name] = event.Message
	})
	for _, n := range nodes {
		late := fmt.Sprintf("the pod did not start within %s: %s", c.StartTimeout, cmp.Or(warnings[n.podName], "pull a large image beforehand"+orWith("give a longer", c.Names.StartTimeout)))
		n.obstacle = cmp.Or(states[n.podName].why, late)
	}
}

func (c *checker) stateOf(pod *corev1.Pod) podState {
	var container corev1.ContainerState
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == containerName {
			container = status.State
		}
	}
	switch {
	case pod.DeletionTimestamp != nil:
		return podState{why: podDeleted, ended: true}
	case container.Terminated != nil && cluster.LacksShell(container.Terminated.Message),
		container.Waiting != nil && cluster.LacksShell(container.Waiting.Message):
		return podState{why: cluster.ErrNoShell.Error() + ": " + c.useAnotherImage(), ended: true}
	case container.Terminated != nil:
		end := container.Terminated
		return podState{why: fmt.Sprintf("the pod's container ended with status %d: %s", end.ExitCode, strings.TrimSpace(cmp.Or(end.Message, end.Reason))), ended: true}
	case pod.Status.Phase == corev1.PodFailed:
		return podState{why: "the pod has failed: " + pod.Status.Message, ended: true}
	case container.Running != nil && len(pod.Status.PodIPs) > 0:
		return podState{address: meetingAddress(pod)}
	case container.Waiting != nil && strings.Contains(container.Waiting.Reason, "Image"):
		return podState{stuck: true, why: fmt.Sprintf("the image cannot be pulled: check %s, and the pull secrets of the namespace's default service account (%s)", c.Names.Image, container.Waiting.Message)}
	case container.Waiting != nil && strings.HasSuffix(container.Waiting.Reason, "Error"):
		return podState{stuck: true, why: "the pod's container cannot be started: " + container.Waiting.Message}
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Reason == corev1.PodReasonUnschedulable {
			return podState{stuck: true, why: "the pod cannot be scheduled, as when the pool is full: " + condition.Message}
		}
	}
	return podState{}
}

// meetingAddress is where perftest's clients meet a pod's servers. It prefers IPv4, which every perftest can use.
func meetingAddress(pod *corev1.Pod) (address netip.Addr) {
	for _, ip := range pod.Status.PodIPs {
		if !address.Is4() {
			address, _ = netip.ParseAddr(ip.IP) // The API server has checked it.
		}
	}
	return address
}
