//go:build lab

package e2e

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/test/checkout"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
	"github.com/rdma-shared/rdma-shared-driver/test/lab"
)

// labSettings are what Lab.Install adds, for a release that a test installs itself.
var labSettings = []string{"--set", "image.pullPolicy=Never", "--set-json",
	`extraEnv=[{"name":"KUBERNETES_SERVICE_HOST","value":"10.0.2.100"},{"name":"KUBERNETES_SERVICE_PORT","value":"6443"}]`}

// installReleased installs the chart and the image of the last release.
func (c cluster) installReleased(args ...string) {
	c.t.Helper()
	c.guest("ctr -n k8s.io images import --local /lab/released.tar")
	chart := checkout.Cached("release/source/deployments/helm/rdma-shared-driver")
	c.must(c.Helm(slices.Concat([]string{"install", lab.Release, chart, "--set", "image.tag=released"}, labSettings, args)...))
	h.Must(c.t, c.WaitForDriver())
}

// valuesOfRelease returns a file with the values that the release was installed with.
func (c cluster) valuesOfRelease() string {
	c.t.Helper()
	file := c.t.TempDir() + "/values.yaml"
	h.Must(c.t, os.WriteFile(file, []byte(c.must(c.Helm("get", "values", lab.Release, "-o", "yaml"))), 0o644))
	return file
}

// startContainersDuring runs a change, and starts containers with a share from each binary until the driver's pods have
// been replaced. No start may fail, not even once.
//
// Those of the legacy plugin are in one pod that is admitted first, because the kubelet rejects a pod that arrives while
// a device plugin changes hands.
func (c cluster) startContainersDuring(prefix string, change func()) {
	c.t.Helper()
	relayPod := prefix + "-relay"
	c.startRelay(relayPod, "", relay{legs: 40, resources: "limits: {" + hcaA + ": 1}", script: "ls /dev/infiniband/uverbs0 && sleep 5", prints: "uverbs0"})

	change()
	rolledOut := make(chan error, 1)
	go func() { rolledOut <- c.WaitForDriver() }()
	var pods []string
	for len(rolledOut) == 0 {
		claim := fmt.Sprint(prefix, "-claim-", len(pods))
		c.create(claimPod(claim, "hca-a.mellanox", ""))
		c.ready(claim)
		pods = append(pods, claim)
	}
	h.Must(c.t, <-rolledOut)

	started := 0
	for _, leg := range c.pod(relayPod).Status.InitContainerStatuses {
		h.Equal(c.t, "the restarts of "+leg.Name, 0, int(leg.RestartCount))
		if leg.ContainerID != "" {
			started++
		}
	}
	c.t.Logf("%d pods with a claim and %d containers of the relay have started", len(pods), started)
	if started < 2 {
		c.t.Error("the relay has not moved")
	}
	const failures = "involvedObject.kind=Pod,type=Warning,reason!=MissingClusterDNS,reason!=FailedScheduling,reason!=BackOff"
	h.Equal(c.t, "failures", "", c.kubectl("get", "events", "--field-selector", failures))
	c.deletePods(append(pods, relayPod)...)
}

// In mode both, the kubelet's checkpoints hold a CDI name of each binary, which the other version must resolve.
func TestUpgradeAndRollback(t *testing.T) {
	c := start(t)
	settings := append(bothWithCDI(), "--set-json", `config.configList[1]={"resourceName": "rail", "rdmaHcaMax": 8, "devices": ["ib2"], "network": `+checkNetwork+`}`)
	c.installReleased(settings...)
	c.allocatable(hcaA, "1k")
	c.apply("quickstart/pods.yaml", "claim", "limits")
	c.create(claimOf("rail", "rail.rdma"), podWithClaim("rail", "rail", ""))

	// running is what the claim's container has from before the change, and ofDRA what the DRA driver gives after it.
	change := func(name, tag, views, running, ofDRA string, run func(cluster)) {
		c.step(name, func(c cluster) {
			before := c.containers("claim", "limits", "rail")
			run(c)
			h.Must(c.t, c.WaitForDriver())
			c.waitForHooks(3)
			image := "localhost/rdma-shared-driver:" + tag
			h.Equal(c.t, "the drivers' images", image+" "+image, c.driverStatus("image"))
			h.Equal(c.t, "containers", before, c.containers("claim", "limits", "rail"))
			c.has("claim", running, "rxe0", "rxe1")
			c.restartContainer("claim")
			c.has("claim", ofDRA, "rxe0", "rxe1")
			c.has("limits", full, "rxe0", "rxe1")
			c.restartContainer("limits")
			c.has("limits", full, "rxe0", "rxe1")
			c.restartContainer("rail")
			h.Equal(c.t, "the interface from the release", "rdma0=198.18.64.16/20", c.firstInterfaces("rail"))
			h.Equal(c.t, "its views of GIDs", views, c.must(c.Exec("rail", "grep -c rdma-gid-view /proc/mounts || true")))
			c.createNewPods()
			c.finishNewPods(ofDRA)
		})
	}
	change("the release", "released", "0", full, full, func(c cluster) {
		c.rdmaExits(0, "plan -f "+c.valuesOfRelease(), "mellanox/hca_a localhost settings access for claims from full to verbs: containers lose umad and issm")
	})
	change("upgraded", "0.0.0-dev", "1", full, verbs, func(c cluster) {
		c.startContainersDuring("up", func() { c.must(c.Install(settings...)) })
	})
	change("rolled back", "released", "0", verbs, full, func(c cluster) {
		c.startContainersDuring("back", func() { c.must(c.Helm("rollback", lab.Release, "1")) })
	})
	c.traffic("claim", "limits")
}
