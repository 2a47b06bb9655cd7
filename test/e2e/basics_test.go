//go:build lab

package e2e

import (
	"fmt"
	"strings"
	"testing"

	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
	"github.com/rdma-shared/rdma-shared-driver/test/lab"
)

// tryNotes runs the pod that the chart's notes print.
func (c cluster) tryNotes(notes string) {
	c.t.Helper()
	_, manifest, _ := strings.Cut(notes, "<<'END'\n")
	manifest, _, _ = strings.Cut(manifest, "\nEND")
	c.create(strings.Replace(manifest, "busybox:1.37", "localhost/rdma-tools:lab", 1))
	c.waitForKubectl("uverbs", "logs", "rdma-try")
	c.deletePods("rdma-try")
}

// portHidesTheReport asks the node's port from a pod, at the address of the pod's gateway.
func (c cluster) portHidesTheReport(pod string) {
	c.t.Helper()
	get := func(route string) string {
		return c.must(c.Exec(pod, "wget -qO- http://10.88.0.1:9410"+route+" 2>&1; true"))
	}
	h.Contains(c.t, get("/metrics"), `rdma_shared_pool_shares{pool="mellanox/hca_a"} 1000`)
	h.Equal(c.t, "/readyz", "ok", get("/readyz"))
	h.Equal(c.t, "/status", "wget: server returned error: HTTP/1.1 404 Not Found", get("/status"))
}

func TestDRA(t *testing.T) {
	c := start(t)
	notes := c.install(values("quickstart")...)
	c.create(limitsPod("nothing", ""), claimPod("root", "hca-a.mellanox", ""))
	c.apply("quickstart/pods.yaml", "claim", "limits", "nothing", "root")
	c.has("claim", verbs, "rxe0", "rxe1")
	c.has("limits", verbs, "rxe0", "rxe1")
	h.Equal(t, "the pod's user", "0", c.must(c.Exec("root", "id -u")))
	c.has("root", verbs, "rxe0", "rxe1")
	c.traffic("claim", "limits")
	c.portHidesTheReport("nothing")
	h.Equal(t, "a pod that asks for nothing", "absent", c.must(c.Exec("nothing", "test -e /dev/infiniband || echo absent")))
	c.tryNotes(notes)
	h.Contains(t, c.must(c.inDriver(draSet, "kubelet-plugin", "inspect")), "Pool mellanox/hca_a: 1000 shares", "- rxe2: ifNames wants ib0, ib1, found ib2")
	h.Contains(t, c.must(c.Helm("test", lab.Release, "--logs")), "+ rxe0")
}

func TestLegacy(t *testing.T) {
	for _, cdi := range []string{"false", "true"} {
		t.Run("cdi="+cdi, func(t *testing.T) {
			c := start(t)
			c.guest("ip link set ib1 down")
			notes := c.install(values("least-access", "mode=legacy", "cdi.enabled="+cdi, "config.configList[2].resourcePrefix=mellanox",
				"config.configList[2].resourceName=hca_a", "config.configList[2].rdmaHcaMax=1000", "config.configList[2].devices={ib0,ib1}")...)
			c.allocatable(hcaA, "1k")
			h.Contains(t, c.guest("ip link show ib1"), ",UP")
			c.create(limitsPod("limits", hcaA+": 1"), limitsPod("two-pools", hcaA+": 2, rdma/verbs: 1"))
			c.apply("least-access/limits.yaml", "limits", "two-pools", "verbs-pool", "full-pool")
			c.has("limits", full, "rxe0", "rxe1")
			c.has("two-pools", full, "rxe0", "rxe1")
			c.leastAccess()
			c.tryNotes(notes)
			h.Contains(t, c.must(c.inDriver(legacySet, "/bin/k8s-rdma-shared-dp", "inspect")), "+ rxe1")
			h.Equal(t, "a CDI spec", cdi, c.guest("test -e /var/run/cdi/shared.dra.rdma-legacy.json && echo true || echo false"))
		})
	}
}

func TestTheFourthPodWaits(t *testing.T) {
	for _, setting := range []string{"dra.layout=capacity", "dra.layout=slots", "mode=legacy"} {
		t.Run(setting, func(t *testing.T) {
			c := start(t)
			c.install(values("quickstart", setting, "config.configList[0].rdmaHcaMax=3")...)
			pod := func(name string) string { return claimPod(name, "hca-a.mellanox", "") }
			kinds := verbs
			if setting == "mode=legacy" {
				kinds = full
				pod = func(name string) string { return limitsPod(name, hcaA+": 1") }
			}
			for i := range 3 { // One at a time, since a burst that just fills a pool can wait for the scheduler's retry.
				c.create(pod(fmt.Sprint("pod-", i)))
				c.waitForKubectl(lab.Node, "get", "pod", fmt.Sprint("pod-", i), "-o", "jsonpath={.spec.nodeName}")
			}
			c.create(pod("fourth"))
			c.ready("pod-0", "pod-1", "pod-2")
			c.pending("fourth")
			c.deletePods("pod-1")
			c.ready("fourth")
			c.has("fourth", kinds, "rxe0", "rxe1")
		})
	}
}

func TestSharedClaims(t *testing.T) {
	c := start(t)
	c.install(values("shared-claim")...)
	c.apply("shared-claim/pods.yaml", "two-containers", "second-pod", "two-pools")
	for _, target := range []string{"two-containers/first", "two-containers/second", "second-pod"} {
		c.has(target, verbs, "rxe0")
	}
	c.has("two-pools", verbs, "rxe0", "rxe2")
}

func TestManyShares(t *testing.T) {
	c := start(t)
	c.install(values("many-shares")...)
	c.create(limitsPod("three-of-one-device", "rdma/whole: 3"))
	c.pending("three-of-one-device")
	c.apply("many-shares/pods.yaml", "three-shares", "limits-two")
	c.has("three-shares", verbs, "rxe0")
	c.has("limits-two", verbs, "rxe1")
	c.create(claimPod("two-more", `whole.rdma, capacity: {requests: {shares: "2"}}`, ""))
	c.pending("two-more")
	c.create(claimPod("the-last", "whole.rdma", ""))
	c.ready("the-last")
}

func TestAwkwardPoolNames(t *testing.T) {
	c := start(t)
	name := "9A.b_" + strings.Repeat("c", 58)
	c.install("--set", "mode=both,cdi.enabled=true,config.configList[0].resourcePrefix=a.example.com,config.configList[0].rdmaHcaMax=2,config.configList[0].resourceName="+name)
	c.create(limitsPod("limits", "a.example.com/"+name+": 1"), claimPod("claim", "9a-b-"+name[5:]+".a.example.com", ""))
	c.ready("limits", "claim")
	c.has("limits", full, "rxe0", "rxe1", "rxe2")
	c.has("claim", verbs, "rxe0", "rxe1", "rxe2")
}
