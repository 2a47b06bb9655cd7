//go:build lab

package e2e

import (
	"fmt"
	"strings"
	"testing"

	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
	"github.com/rdma-shared/rdma-shared-driver/test/lab"
)

const bothSpecs = "shared.dra.rdma-dra.json shared.dra.rdma-legacy.json shared.dra.rdma-original.json"

// bothWithCDI returns the values with which the pod "claim" is the DRA driver's, and "limits" the legacy plugin's.
func bothWithCDI(more ...string) []string {
	return values("quickstart", append(more, "mode=both", "cdi.enabled=true")...)
}

func (c cluster) waitForSpecs() {
	c.t.Helper()
	c.waitFor(bothSpecs, func() (string, error) { return c.Guest("cd /run/cdi; echo $(find * -size +0)") })
}

// driverReadiness returns whether each of the driver's pods is ready, such as "true false".
func (c cluster) driverReadiness() (string, error) { return "<" + c.driverStatus("ready") + ">", nil }

func TestALostCDIFile(t *testing.T) {
	c := start(t)
	c.install(bothWithCDI()...)
	c.allocatable(hcaA, "1k")
	c.step("the files are deleted", func(c cluster) {
		c.guest("rm /run/cdi/*")
		c.waitForSpecs()
		c.newPodsRun()
		h.Equal(c.t, "restarts", "0 0", c.driverStatus("restartCount"))
	})
	// The pods' mounts stay on the deleted directory, so their containers must start again.
	c.step("the directory is deleted", func(c cluster) {
		c.guest("until rm -rf /run/cdi 2>/dev/null; do :; done")
		c.waitForSpecs()
		h.Must(c.t, c.WaitForDriver())
		c.allocatable(hcaA, "1k")
		c.newPodsRun()
	})
}

func TestHCAsRenumberedUnderAReadOnlyCDIDirectory(t *testing.T) {
	c := start(t)
	c.guest("mkdir /run/cdi; mount -t tmpfs cdi /run/cdi")
	c.install(bothWithCDI()...)
	c.allocatable(hcaA, "1k")
	c.guest(`mount -o remount,ro /run/cdi
		for n in 0 1 2; do rdma link delete rxe$n; done
		for n in 2 1 0; do rdma link add rxe$n type rxe netdev ib$n; done`)
	c.waitFor("<false false>", c.driverReadiness)
	c.waitForKubectl("read-only file system", "get", "events", "--field-selector", "reason=RDMACDIUnusable")
	c.waitForKubectl("shared.dra.rdma/unhealthy", "get", "resourceslices", "-o", "yaml")
	c.allocatable(hcaA, "0")
	c.create(claimPod("new-claim", "hca-a.mellanox", ""), limitsPod("new-limits", hcaA+": 1"))
	c.pending("new-claim")
	c.pending("new-limits")
	c.guest("mount -o remount,rw /run/cdi")
	c.finishNewPods(verbs)
}

func TestASecondRelease(t *testing.T) {
	c := start(t)
	c.install(values("quickstart")...)
	slices := func() string {
		return c.kubectl("get", "resourceslices", "-o", "jsonpath={.items[*].metadata.resourceVersion} {.items[*].spec.pool.name}")
	}
	before := slices()
	c.must(c.Helm(append([]string{"install", "second", "deployments/helm/rdma-shared-driver"}, labSettings...)...))
	c.waitForKubectl("the release kube-system/rdma serves this node", "get", "events", "--field-selector", "reason=RDMASecondRelease")
	h.Contains(t, c.kubectl("logs", "-n", lab.Namespace, "ds/second-rdma-shared-driver-dra"), "the release kube-system/rdma serves this node")
	c.newPodsRun()
	h.Equal(t, "the first's and the second's readiness", "true false", c.driverStatus("ready"))
	h.Equal(t, "slices", before, slices())

	c.must(c.Helm("uninstall", lab.Release))
	h.Must(t, c.WaitForDriver())
	c.create(limitsPod("of-second", "rdma/hca: 1"))
	c.ready("of-second")
	c.has("of-second", verbs, "rxe0", "rxe1", "rxe2")
}

// Each upgrade starts as soon as the one before is done. With minReadySeconds, the DaemonSet controller still has
// a timer from that one, drops the new one's, and leaves the old pod there for good.
func TestUpgradesInQuickSuccession(t *testing.T) {
	c := start(t)
	c.install(values("quickstart")...)
	for i := range 3 {
		c.install(values("quickstart", fmt.Sprint("podAnnotations.round=n", i), fmt.Sprint("config.configList[0].rdmaHcaMax=", 10+i))...)
		c.waitForKubectl(fmt.Sprintf(`value: "%d"`, 10+i), "get", "resourceslices", "-o", "yaml")
	}
	c.newPodsRun()
}

// An old pod that is ready must not make a broken new one look ready, or the rollout would remove the old one.
func TestABrokenUpgradeLeavesTheOldPod(t *testing.T) {
	c := start(t)
	c.install(values("quickstart")...)
	old := c.driverStatus("containerID")
	c.must(c.Install(values("quickstart", "dra.extraArgs={--node-name=absent}")...))
	c.waitForKubectl(`there is no Node "absent"`, "get", "events", "-n", lab.Namespace, "--field-selector", "reason=Unhealthy")
	c.newPodsRun()
	h.Equal(t, "pods that are ready", 1, strings.Count(c.driverStatus("ready"), "true"))
	h.Contains(t, c.driverStatus("containerID"), old)
}

func TestAnotherProgramHasThePorts(t *testing.T) {
	c := start(t)
	// These answer every path with 404, so a probe that reached them would fail.
	c.guest("httpd -p 9410 -h /tmp; httpd -p 9411 -h /tmp")
	c.install(bothWithCDI()...)
	c.allocatable(hcaA, "1k")
	c.newPodsRun()
	c.waitForKubectl("another program listens on :9410", "describe", "node")
	h.Contains(t, c.must(c.inDriver(legacySet, "rdma-probe", "/status")), "another program listens on :9411")
	c.guest("killall httpd")
	c.waitFor("ok", func() (string, error) { return c.Guest("wget -qO- http://127.0.0.1:9411/readyz") })
}
