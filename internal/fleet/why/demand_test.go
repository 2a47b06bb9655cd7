package why

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	podresource "k8s.io/component-helpers/resource"
)

func TestRequestsOfLimit(t *testing.T) {
	type containers = []corev1.Container
	asks := func(n int64) corev1.Container {
		return corev1.Container{Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{"rdma/ib": *resource.NewQuantity(n, resource.DecimalSI)}}}
	}
	sidecar := asks(1)
	sidecar.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	for name, test := range map[string]struct {
		init, main containers
		counts     []int64
	}{
		"one for each container":               {nil, containers{asks(1), {}, asks(2)}, []int64{1, 2}},
		"an init container uses the main's":    {containers{asks(2)}, containers{asks(1), asks(1)}, []int64{1, 1}},
		"the largest one adds what it lacks":   {containers{asks(40), asks(3)}, containers{asks(1)}, []int64{1, 39}},
		"it cannot use an earlier sidecar's":   {containers{sidecar, asks(2)}, containers{asks(1)}, []int64{1, 1, 1}},
		"it can use a later sidecar's":         {containers{asks(2), sidecar}, containers{asks(1)}, []int64{1, 1}},
		"only an init container asks for some": {containers{asks(2)}, containers{{}}, []int64{2}},
	} {
		pod := &corev1.Pod{Spec: corev1.PodSpec{InitContainers: test.init, Containers: test.main}}
		total := podresource.PodLimits(pod, podresource.PodResourcesOptions{})["rdma/ib"]
		var counts []int64
		for _, request := range requestsOfLimit(pod, "rdma/ib", "ib.rdma", int(total.Value())) {
			counts = append(counts, request.Exactly.Count)
		}
		if !slices.Equal(counts, test.counts) {
			t.Errorf("%s: got %v, want %v", name, counts, test.counts)
		}
	}
}

func TestResembles(t *testing.T) {
	for typed, want := range map[string]bool{
		"mellanox/other": true, "typo/hca_a": true, "nvidia.com/roec": true, "nvidia.com/gpu": false, "example.com/fpga": false,
	} {
		if got := resembles(typed, []string{"mellanox/hca_a", "nvidia.com/roce"}, splitPool); got != want {
			t.Errorf("the pool %s: got %t", typed, got)
		}
	}
	for typed, want := range map[string]bool{"hca_a": true, "other.mellanox": true, "roec.nvidia.com": true, "gpu.nvidia.com": false} {
		if got := resembles(typed, []string{"hca-a.mellanox", "roce.nvidia.com"}, splitClass); got != want {
			t.Errorf("the class %s: got %t", typed, got)
		}
	}
}
