//go:build lab

package e2e

import (
	"fmt"
	"testing"
	"time"

	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
	"github.com/rdma-shared/rdma-shared-driver/test/lab"
)

// startOnTheOldChart returns a cluster in which the pod "old" runs, admitted by a release in the shape of lol-iot's chart.
func startOnTheOldChart(t *testing.T) cluster {
	c := start(t)
	c.must(c.Helm("install", lab.Release, "test/e2e/testdata/old-chart", "-f", "demo/migration/values.yaml"))
	c.allocatable(hcaA, "1k")
	c.apply("migration/pods.yaml", "old")
	return c
}

// moveTo upgrades to a mode, and checks that the old pod is undisturbed and that a new one runs.
func (c cluster) moveTo(mode string) {
	c.step("to "+mode, func(c cluster) {
		before := c.containers("old")
		c.install(values("migration", "mode="+mode)...)
		c.allocatable(hcaA, map[bool]string{true: "0", false: "1k"}[mode == "dra"])
		c.create(limitsPod("new", hcaA+": 1"))
		c.ready("new")
		h.Equal(c.t, "the new pod has a claim", mode == "dra", c.pod("new").Status.ExtendedResourceClaimStatus != nil)
		c.has("new", defaultIn(mode), "rxe0", "rxe1")
		c.deletePods("new")
		c.has("old", full, "rxe0", "rxe1")
		h.Equal(c.t, "the old pod's container", before, c.containers("old"))
	})
}

func TestMigration(t *testing.T) {
	c := startOnTheOldChart(t)
	refused := func(want string, args ...string) {
		t.Helper()
		_, err := c.Helm(args...)
		h.Contains(t, fmt.Sprint(err), want, "Use mode both first")
	}
	const chart = "deployments/helm/rdma-shared-driver"
	refused("this release runs a device plugin", append([]string{"upgrade", lab.Release, chart}, values("migration")...)...)
	refused("a device plugin serves mellanox/hca_a on the node localhost", append([]string{"install", "second", chart}, values("quickstart")...)...)
	c.moveTo("legacy")
	refused("this release runs a device plugin", append([]string{"upgrade", lab.Release, chart}, values("migration")...)...)
	c.moveTo("both")
	c.moveTo("dra")
	c.create(limitsPod("of-dra", hcaA+": 1"))
	ofDRA := c.containers("of-dra")
	c.moveTo("both")
	c.has("of-dra", verbs, "rxe0", "rxe1")
	h.Equal(t, "a pod that DRA admitted", ofDRA, c.containers("of-dra"))
	c.deletePods("of-dra")
	c.moveTo("legacy")
	before := c.containers("old")
	c.must(c.Helm("rollback", lab.Release, "1"))
	h.Must(t, c.WaitForDriver())
	// That chart has no readiness probe, and the Node still shows the shares of the plugin that has gone.
	c.waitForKubectl("Registered with the kubelet", "logs", "-n", lab.Namespace, "ds/rdma-rdma-shared-device-plugin")
	c.allocatable(hcaA, "1k")
	c.create(limitsPod("new", hcaA+": 1"))
	c.ready("new")
	h.Equal(t, "the old pod after a rollback", before, c.containers("old"))
}

// docs/reference/legacy.md tells what this test finds.
func TestWhatBecomesOfAnOldPod(t *testing.T) {
	c := startOnTheOldChart(t)
	c.install(values("migration", "mode=both")...)
	c.install(values("migration", "mode=dra")...)
	forgotten := time.After(5*time.Minute + 10*time.Second) // Without a placeholder, the kubelet has dropped the endpoint by then.
	// For comparison, a pod of another pool, whose device plugin stays.
	c.must(c.Helm("install", "stays", "deployments/helm/rdma-shared-driver", "--set", "mode=legacy"))
	c.allocatable("rdma/hca", "63")
	c.allocatable(hcaA, "0")
	c.create(limitsPod("of-legacy", "rdma/hca: 1"))

	<-forgotten
	c.create(limitsPod("late", hcaA+": 1"))
	c.restartContainer("old")
	c.ready("late")
	c.has("late", verbs, "rxe0", "rxe1")
	c.has("old", full, "rxe0", "rxe1")

	before := c.containers("old", "of-legacy")
	c.restartKubelet()
	c.create(limitsPod("new", hcaA+": 1")) // Once this runs, the kubelet has admitted the others again.
	c.ready("new")
	h.Equal(t, "containers after a kubelet restart", before, c.containers("old", "of-legacy"))
	c.has("old", full, "rxe0", "rxe1")

	h.Must(t, c.Reboot())
	for _, pod := range []string{"old", "of-legacy"} {
		c.waitForKubectl("Failed UnexpectedAdmissionError", "get", "pod", pod, "-o", "jsonpath={.status.phase} {.status.reason}")
	}
}
