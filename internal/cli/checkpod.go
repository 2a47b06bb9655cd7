package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kubectl/pkg/cmd/util/podcmd"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/podcheck"
)

// podResult is a stable format.
type podResult struct {
	Namespace string             `json:"namespace"`
	Pod       string             `json:"pod"`
	Container string             `json:"container"`
	Findings  []podcheck.Finding `json:"findings"`
}

func (o *checkOptions) checkPod(ctx context.Context) error {
	// A tenant may not ask the driver, and needs no warning of it. A finding says where that leaves a doubt.
	o.warned = true
	pod, err := o.client.CoreV1().Pods(o.namespace).Get(ctx, o.pod, metav1.GetOptions{})
	if err != nil {
		return err
	}
	container, err := podcmd.FindOrDefaultContainerByName(pod, o.container, false, o.ErrOut)
	if err != nil {
		return err
	}
	survey, err := o.lookInside(ctx, pod, container.Name)
	if err != nil {
		return err
	}
	_, r := o.askNode(ctx, pod.Spec.NodeName)
	findings := survey.Findings(podcheck.SharesOf(ctx, o.client, pod, container, r))
	if o.forPrograms() {
		err = printObject(&o.common, podResult{pod.Namespace, pod.Name, container.Name, findings})
	} else {
		err = o.printFindings(findings)
	}
	if err == nil && slices.ContainsFunc(findings, func(f podcheck.Finding) bool { return f.Verdict == podcheck.Failed }) {
		return findingError(fmt.Sprintf("the container %s lacks what a job needs for RDMA", container.Name))
	}
	return err
}

func (o *checkOptions) lookInside(ctx context.Context, pod *corev1.Pod, container string) (*podcheck.Survey, error) {
	runs := func(status corev1.ContainerStatus) bool {
		return status.Name == container && status.State.Running != nil
	}
	if !slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), runs) {
		return nil, fmt.Errorf(`the container %s does not run, so nothing can look inside it; try "kubectl rdma why %s -n %s"`, container, pod.Name, pod.Namespace)
	}
	survey, err := podcheck.Look(ctx, o.client, cluster.Container{Namespace: pod.Namespace, Pod: pod.Name, Name: container})
	if errors.Is(err, cluster.ErrNoShell) {
		return nil, fmt.Errorf(`the container %s has no sh, which this check needs. Add one to the image, or try the pool with "kubectl rdma check POOL"`, container)
	}
	if err == nil {
		return survey, nil
	}
	if o.client.MayNotExec(ctx, pod.Namespace, pod.Name) {
		return nil, fmt.Errorf("you may not %q, which this check needs; the role edit has it", "create pods/exec"+cluster.In(pod.Namespace))
	}
	return nil, fmt.Errorf("look inside the container %s: %w", container, err)
}

func (o *checkOptions) printFindings(findings []podcheck.Finding) error {
	rows := [][]string{{"CHECK", "VERDICT", "FINDING"}}
	for _, f := range findings {
		rows = append(rows, []string{f.Check, string(f.Verdict), f.Message})
		if f.Fix != "" {
			rows = append(rows, []string{" ", " ", "fix: " + f.Fix})
		}
	}
	return o.printTable(rows)
}
