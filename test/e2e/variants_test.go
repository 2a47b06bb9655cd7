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
		c.has(pod, verbs, hca)
	}
	c.has("two-hcas", verbs, "rxe0", "rxe1")
	h.Equal(t, "NUMA nodes", "0 1", c.kubectl("get", "resourceslices", "-o", `jsonpath={.items[*].spec.devices[*].attributes.resource\.kubernetes\.io/numaNode.int}`))
}

func TestKubernetes134(t *testing.T) {
	c := startWith(t, lab.Options{Old: true})
	h.Contains(t, c.node().Status.NodeInfo.KubeletVersion, "v1.34.")

	// The kernel allows this only while there is one network namespace, as now.
	c.guest("rdma system set netns exclusive")
	c.install(values("quickstart", "mode=both")...)
	c.waitForKubectl("the RDMA namespace mode is exclusive", "describe", "node")
	c.allocatable(hcaA, "0")
	c.guest("rdma system set netns shared; killall -HUP kubelet-plugin legacy-plugin")

	c.allocatable(hcaA, "1k")
	h.Contains(t, c.kubectl("logs", "-n", lab.Namespace, draSet), "layout=slots")
	c.apply("quickstart/pods.yaml", "claim", "limits")
	slots := func() (string, error) {
		return c.Kubectl("get", "resourceslices", "-o", `jsonpath=<{.items[*].spec.devices[*].name}>`)
	}
	h.Equal(t, "slots", 128, strings.Count(c.must(slots()), "slot-"))
	c.has("claim", verbs, "rxe0", "rxe1")
	c.has("limits", full, "rxe0", "rxe1")
	c.traffic("claim", "limits")

	before := c.containers("claim", "limits")
	c.guest("ip link set ib0 down; ip link set ib1 down")
	c.waitFor("<>", slots) // There are no taints, so the devices are withdrawn.
	c.guest("ip link set ib0 up; ip link set ib1 up")
	c.waitFor("slot-127", slots)

	c.install(values("quickstart", "mode=both", "dra.layout=capacity")...)
	c.waitForKubectl("RDMALayoutUnsupported", "describe", "node")
	c.waitFor("slot-127", slots)
	c.newPodsRun()
	h.Equal(t, "containers", before, c.containers("claim", "limits"))
}
