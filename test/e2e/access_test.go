//go:build lab

package e2e

import (
	"fmt"
	"strings"
	"testing"

	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
	"github.com/rdma-shared/rdma-shared-driver/test/lab"
)

// leastAccess checks the pods of demo/least-access/limits.yaml.
func (c cluster) leastAccess() {
	c.t.Helper()
	c.has("verbs-pool", verbs, "rxe0")
	c.has("full-pool", full, "rxe0")
	c.traffic("verbs-pool", "full-pool")
	h.Contains(c.t, c.must(c.Exec("full-pool", "id -u; for n in /dev/infiniband/umad*; do (: <$n) 2>&1; done; true")), "1000", "Permission denied")
}

func TestLeastAccess(t *testing.T) {
	c := start(t)
	c.install(values("least-access")...)
	c.apply("least-access/limits.yaml")
	c.create(claimPod("bad", "full.rdma", "config: [{opaque: {driver: shared.dra.rdma, parameters: {apiVersion: shared.dra.rdma/v1alpha1, kind: RDMAConfig, acess: verbs}}}]"))
	c.apply("least-access/claims.yaml", "verbs-pool", "full-pool", "narrowed", "not-widened", "by-class")
	c.leastAccess()
	c.has("narrowed", verbs, "rxe0")
	c.has("not-widened", verbs, "rxe0")
	c.has("by-class", mad, "rxe0")
	c.waitForKubectl(`bad parameters in the claim: unknown field "acess"`, "events", "--for", "pod/bad")
}

func TestAdmissionPolicy(t *testing.T) {
	c := startWith(t, lab.Options{NoGuest: true})
	c.addNodeWithoutKubelet(lab.Node)
	c.must(c.Install())
	pod := c.driverPodsOn(lab.Node, 1)[0].Name
	token := func(args ...string) string {
		return "--token=" + strings.TrimSpace(c.kubectl(append([]string{"create", "token", "rdma-rdma-shared-driver", "-n", lab.Namespace}, args...)...))
	}
	ofPod := token("--bound-object-kind=Pod", "--bound-object-name="+pod)
	slice := func(driver, place string) string {
		return fmt.Sprintf("---\n{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: test}, spec: {driver: %s, %s, pool: {name: p, resourceSliceCount: 1}}}", driver, place)
	}
	own := slice("shared.dra.rdma", "nodeName: localhost")
	foreign := slice("shared.dra.rdma", "nodeName: other")
	const otherNode = "the node that its pod runs on"
	// The API server loads a new policy up to a second after it is stored.
	c.waitFor(otherNode, func() (string, error) {
		return fmt.Sprint(c.Create(foreign, ofPod, "--dry-run=server")), nil
	})
	for _, test := range []struct{ token, slice, want string }{
		{ofPod, slice("shared.dra.rdma", "allNodes: true"), otherNode},
		{ofPod, slice("gpu.example.com", "nodeName: localhost"), "only the ResourceSlices of shared.dra.rdma"},
		{token(), own, otherNode},
		{ofPod, own, "<nil>"},
	} {
		h.Contains(t, fmt.Sprint(c.Create(test.slice, test.token, "--dry-run=server")), test.want)
	}
	c.create(foreign)
	_, err := c.Kubectl("delete", "resourceslice", "test", ofPod)
	h.Contains(t, fmt.Sprint(err), otherNode)
}

func TestTheChartsOwnPoolGivesOnlyVerbs(t *testing.T) {
	c := start(t)
	for _, mode := range []string{"dra", "both", "legacy"} {
		c.install("--set", "mode="+mode)
		if mode != "dra" {
			c.allocatable("rdma/hca", "63")
		}
		c.create(limitsPod(mode, "rdma/hca: 1"))
		c.ready(mode)
		c.has(mode, verbs, "rxe0", "rxe1", "rxe2")
		c.deletePods(mode)
	}
}
