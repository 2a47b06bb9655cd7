//go:build lab

package e2e

import (
	"strings"
	"testing"

	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
	"github.com/rdma-shared/rdma-shared-driver/test/lab"
)

func TestAlignment(t *testing.T) {
	// With this gate the kubelet starts a pod whose made-up GPU has no driver.
	c := startWith(t, lab.Options{FeatureGates: "DRAOptionalNodeOperations=true"})
	c.install(values("alignment")...)
	c.apply("alignment/made-up-gpus.yaml")
	c.apply("alignment/pods.yaml", "aligned-0", "aligned-1", "two-hcas")

	beside := map[string]string{"gpu-0": "pci-0000-81-00-0 rxe1", "gpu-1": "pci-0000-41-00-0 rxe0"}
	for _, pod := range []string{"aligned-0", "aligned-1"} {
		claim := *c.pod(pod).Status.ResourceClaimStatuses[0].ResourceClaimName
		gpu, device, _ := strings.Cut(c.kubectl("get", "resourceclaim", claim, "-o", "jsonpath={.status.allocation.devices.results[*].device}"), " ")
		want, hca, _ := strings.Cut(beside[gpu], " ")
		h.Equal(t, "the device beside "+gpu, want, device)
		c.has(pod, full, hca)
	}
	c.has("two-hcas", full, "rxe0", "rxe1")
	h.Equal(t, "NUMA nodes", "0 1", c.kubectl("get", "resourceslices", "-o", `jsonpath={.items[*].spec.devices[*].attributes.resource\.kubernetes\.io/numaNode.int}`))
	closeLab()
}
