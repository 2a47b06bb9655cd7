//go:build lab

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
	"github.com/rdma-shared/rdma-shared-driver/test/lab"
)

// driverStatus returns a field of each driver container's status.
func (c cluster) driverStatus(field string) string {
	c.t.Helper()
	return c.kubectl("get", "pods", "-n", lab.Namespace, "-l", "app", "-o", "jsonpath={.items[*].status.containerStatuses[0]."+field+"}")
}

// newPodsRun checks that new pods of both kinds get the pool.
func (c cluster) newPodsRun() {
	c.t.Helper()
	c.createNewPods()
	c.finishNewPods(verbs)
}

func (c cluster) createNewPods() {
	c.t.Helper()
	c.create(claimPod("new-claim", "hca-a.mellanox", ""), limitsPod("new-limits", hcaA+": 1"))
}

// finishNewPods takes the kinds of node that the DRA driver gives by default.
func (c cluster) finishNewPods(ofDRA string) {
	c.t.Helper()
	c.ready("new-claim", "new-limits")
	c.has("new-claim", ofDRA, "rxe0", "rxe1")
	ofLimits := ofDRA
	if c.pod("new-limits").Status.ExtendedResourceClaimStatus == nil {
		ofLimits = full
	}
	c.has("new-limits", ofLimits, "rxe0", "rxe1")
	c.kubectl("delete", "pod/new-claim", "pod/new-limits", "resourceclaimtemplate/new-claim")
}

// In mode both the pod "claim" is the DRA driver's and the pod "limits" is the legacy plugin's, so that each
// fault hits both binaries.
func TestFaults(t *testing.T) {
	c := start(t)
	settings := func(more ...string) []string {
		return bothWithCDI(append(more, "legacy.reportHealth=true")...)
	}
	c.install(settings()...)
	c.allocatable(hcaA, "1k")
	c.apply("quickstart/pods.yaml")
	// fault checks that both pods come through with their devices, and that new pods run afterwards.
	fault := func(name string, restarts bool, run func(cluster)) {
		c.step(name, func(c cluster) {
			before := c.containers("claim", "limits")
			run(c)
			h.Must(c.t, c.WaitForDriver())
			c.allocatable(hcaA, "1k")
			c.newPodsRun()
			if after := c.containers("claim", "limits"); !restarts {
				h.Equal(c.t, "containers", before, after)
			}
			c.has("claim", verbs, "rxe0", "rxe1")
			c.has("limits", full, "rxe0", "rxe1")
		})
	}

	fault("kill -9 of the driver", false, func(c cluster) {
		for _, id := range strings.Fields(c.driverStatus("containerID")) {
			c.killContainer(id)
		}
		c.waitFor("1 1", func() (string, error) { return c.driverStatus("restartCount"), nil })
	})
	fault("the driver down for 45 s, and containers restarting meanwhile", true, func(c cluster) {
		before := c.containers("claim", "limits")
		c.must(c.Install(settings("nodeSelector.no=node")...))
		c.waitFor("<>", func() (string, error) { return "<" + c.driverStatus("name") + ">", nil })
		time.Sleep(45 * time.Second)
		h.Equal(c.t, "slices, which the kubelet deletes after 30 s", "", c.kubectl("get", "resourceslices", "-o", "name"))
		h.Equal(c.t, "containers", before, c.containers("claim", "limits"))
		for pod, kinds := range map[string]string{"claim": verbs, "limits": full} {
			c.restartContainer(pod)
			c.has(pod, kinds, "rxe0", "rxe1")
		}
		c.install(settings()...)
	})
	fault("a kubelet restart", false, func(c cluster) {
		c.restartKubelet()
		c.waitFor("<2>", func() (string, error) {
			return "<" + c.metric("9410", `calls_total{method="NotifyRegistrationStatus"}`) + ">", nil
		})
		c.waitFor("ok", func() (string, error) { return c.Guest("wget -qO- http://127.0.0.1:9411/readyz") })
	})
	fault("the API server down for 30 s", false, func(c cluster) {
		drivers := c.driverStatus("containerID")
		c.Kill("kube-apiserver")
		time.Sleep(30 * time.Second)
		h.Equal(c.t, "liveness", "ok", c.guest("wget -qO- http://127.0.0.1:9410/healthz"))
		h.Must(c.t, c.StartAPIServer())
		h.Equal(c.t, "the drivers' containers", drivers, c.driverStatus("containerID"))
	})
	fault("links down and up", false, func(c cluster) {
		c.guest("ip link set ib0 down; ip link set ib1 down")
		c.waitForKubectl("shared.dra.rdma/unhealthy", "get", "resourceslices", "-o", "yaml")
		c.allocatable(hcaA, "0")
		c.waitForKubectl("Unhealthy", "get", "pod", "claim", "-o", "jsonpath={.status.containerStatuses[0].allocatedResourcesStatus}")
		c.waitForKubectl("pool mellanox/hca_a is unhealthy", "describe", "node")
		c.create(claimPod("new-claim", "hca-a.mellanox", ""), limitsPod("new-limits", hcaA+": 1"))
		c.pending("new-claim")
		c.pending("new-limits")
		c.guest("ip link set ib0 up; ip link set ib1 up")
		c.finishNewPods(verbs)
	})
	fault("HCAs removed, and added in another order", true, func(c cluster) {
		c.guest("for n in 0 1 2; do rdma link delete rxe$n; done")
		c.allocatable(hcaA, "0")
		c.guest("for n in 2 1 0; do rdma link add rxe$n type rxe netdev ib$n; done")
		h.Equal(c.t, "the HCA of uverbs0", "rxe2", c.guest("cat /sys/class/infiniband_verbs/uverbs0/ibdev"))
		c.allocatable(hcaA, "1k")
		c.restartContainer("claim")
		c.restartContainer("limits")
		c.traffic("claim", "limits")
	})
}

func TestReboot(t *testing.T) {
	c := start(t)
	c.install(values("quickstart")...)
	c.apply("quickstart/pods.yaml")
	before := c.containers("claim", "limits")
	h.Must(t, c.Reboot())
	c.wait("both pods to run again", func() error {
		for i, name := range []string{"claim", "limits"} {
			if pod := c.pod(name); pod.Status.ContainerStatuses[0].ContainerID == before[i] || pod.Status.ContainerStatuses[0].State.Running == nil {
				return fmt.Errorf("%s: %+v", name, pod.Status)
			}
		}
		return nil
	})
	c.has("claim", verbs, "rxe0", "rxe1")
	c.has("limits", verbs, "rxe0", "rxe1")
	c.traffic("claim", "limits")
}

func TestUpgradeWhilePodsAreCreated(t *testing.T) {
	c := start(t)
	c.install(values("quickstart")...)
	c.apply("quickstart/pods.yaml")
	before := c.containers("claim", "limits")
	driver := c.driverStatus("containerID")
	c.kubectl("delete", "events", "--all")
	c.must(c.Install(values("quickstart", "extraArgs={--log-level=debug}")...))
	upgraded := make(chan error, 1)
	go func() { upgraded <- c.WaitForDriver() }()
	var pods []string
	for done := false; !done; {
		select {
		case err := <-upgraded:
			h.Must(t, err)
			done = true
		default:
		}
		pods = append(pods, fmt.Sprint("pod-", len(pods)))
		c.create(limitsPod(pods[len(pods)-1], hcaA+": 1"))
		c.ready(pods[max(len(pods)-2, 0)]) // Two are starting at any time.
	}
	c.ready(pods...)
	t.Logf("%d pods started during the upgrade", len(pods))
	if c.driverStatus("containerID") == driver {
		t.Error("the driver was not replaced")
	}
	h.Equal(t, "failed Prepares", "", c.kubectl("get", "events", "--field-selector", "reason=FailedPrepareDynamicResources", "--no-headers"))
	h.Equal(t, "containers", before, c.containers("claim", "limits"))
}

func TestAClaimForAnUnknownDeviceFailsAlone(t *testing.T) {
	c := start(t)
	c.install(values("quickstart")...)
	pool := c.kubectl("get", "resourceslices", "-o", "jsonpath={.items[0].spec.pool.name}")
	for name, test := range map[string]struct{ pool, want string }{
		"no-pool":   {"localhost/gone", `has no pool "localhost/gone", only [mellanox/hca_a]; delete the pod`},
		"no-device": {pool, `has no device "gone"`},
	} {
		c.create(fmt.Sprintf("{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: %s}, spec: {devices: {requests: [{name: rdma, exactly: {deviceClassName: hca-a.mellanox}}]}}}", name))
		// The test plays a scheduler that has allocated from stale slices.
		pod := fmt.Sprintf(podManifest, name, "{name: rdma, resourceClaimName: "+name+"}", "claims: [{name: rdma}]")
		c.create(strings.Replace(pod, "spec: {", "spec: {schedulerName: test, ", 1))
		c.kubectl("patch", "resourceclaim", name, "--subresource=status", "--type=merge", "-p", fmt.Sprintf(
			`{"status": {"reservedFor": [{"resource": "pods", "name": %q, "uid": %q}],
			"allocation": {"devices": {"results": [{"request": "rdma", "driver": "shared.dra.rdma", "pool": %q, "device": "gone"}]}}}}`,
			name, c.pod(name).UID, test.pool))
		h.Must(t, c.Client.CoreV1().Pods("default").Bind(interrupted, &corev1.Binding{
			ObjectMeta: metav1.ObjectMeta{Name: name}, Target: corev1.ObjectReference{Kind: "Node", Name: lab.Node}}, metav1.CreateOptions{}))
		c.waitForKubectl(test.want, "events", "--for", "pod/"+name)
	}
	c.newPodsRun()
}
