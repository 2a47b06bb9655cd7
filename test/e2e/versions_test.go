//go:build lab

package e2e

import (
	"strings"
	"testing"

	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
	"github.com/rdma-shared/rdma-shared-driver/test/lab"
)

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
	c.has("claim", full, "rxe0", "rxe1")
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
	closeLab()
}
