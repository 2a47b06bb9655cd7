//go:build lab

package e2e

import (
	"testing"

	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
	"github.com/rdma-shared/rdma-shared-driver/test/lab"
)

// whyUnready returns the DRA driver's answer to /readyz. Only its socket gives the cause, and "kubectl exec" needs a Node.
func (c cluster) whyUnready() (string, error) {
	return c.Guest(`root=/proc/$(pidof kubelet-plugin)/root
		$root/bin/rdma-probe --socket $root/run/rdma-shared-driver/probe.sock /readyz 2>&1 && echo "is ready"; true`)
}

func TestANodeThatIsMadeAgain(t *testing.T) {
	// The old pod's pool needs a placeholder.
	c := startOnTheOldChart(t)
	c.install(values("migration", "mode=both")...)
	c.install(values("migration", "mode=dra")...)
	c.allocatable(hcaA, "0")
	// With no controller to collect the pods of a missing Node, the driver's process outlives the Node for certain.
	c.Kill("kube-controller-manager")
	driver := c.driverStatus("containerID")
	c.kubectl("delete", "node", lab.Node)
	c.waitFor(`there is no Node "localhost"`, c.whyUnready)
	c.restartKubelet()
	c.waitForKubectl(lab.Node, "get", "nodes")

	c.waitForKubectl("<"+string(c.node().UID)+">", "get", "resourceslices", "-o", "jsonpath=<{.items[*].metadata.ownerReferences[*].uid}>")
	c.waitFor("is ready", c.whyUnready)
	h.Equal(t, "the driver's container", driver, c.driverStatus("containerID"))
	h.Contains(t, c.guest("ls /var/lib/kubelet/plugins_registry"), "rdma-shared-")
	c.waitForKubectl("RDMANodeMissing", "get", "events")
}

func TestTheAPIServerStopsLettingTheDriverIn(t *testing.T) {
	c := start(t)
	c.install(values("quickstart")...)
	const binding = "clusterrolebinding/rdma-rdma-shared-driver-kube-system"
	c.step("a restart with a write pending is no refusal", func(c cluster) {
		c.Kill("kube-apiserver")
		c.guest("ip link set ib0 down; ip link set ib1 down")
		c.waitFor("<0>", func() (string, error) {
			return "<" + c.metric("9410", `pool_healthy{pool="mellanox/hca_a"}`) + ">", nil
		})
		h.Must(c.t, c.StartAPIServer())
		c.waitForKubectl("shared.dra.rdma/unhealthy", "get", "resourceslices", "-o", "yaml")
		c.guest("ip link set ib0 up; ip link set ib1 up")
		c.newPodsRun()
		for _, reason := range []string{"RDMASlicesRefused", "RDMAAccessRefused"} {
			h.Equal(c.t, reason, "", c.kubectl("get", "events", "--field-selector", "reason="+reason, "--no-headers"))
		}
	})
	c.step("RBAC withdrawn while nothing happens", func(c cluster) {
		c.kubectl("delete", binding)
		c.waitFor("<false>", c.driverReadiness)
		c.waitForKubectl("403 Forbidden", "get", "events", "--field-selector", "reason=RDMAAccessRefused")
		c.install(values("quickstart")...)
		c.newPodsRun()
	})
	c.step("the ServiceAccount made again", func(c cluster) {
		c.kubectl("delete", "serviceaccount", "-n", lab.Namespace, "rdma-rdma-shared-driver")
		c.must(c.Install(values("quickstart")...))
		c.waitFor("401 Unauthorized", c.whyUnready)
		c.waitFor("<false>", c.driverReadiness)
		// This is the remedy that the driver names.
		c.kubectl("delete", "pods", "-n", lab.Namespace, "-l", "app")
		h.Must(c.t, c.WaitForDriver())
		c.newPodsRun()
	})
}
