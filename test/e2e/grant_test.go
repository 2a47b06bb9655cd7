//go:build lab

package e2e

import (
	"fmt"
	"strings"
	"testing"

	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

func TestAPoolsVariablesInEachMode(t *testing.T) {
	const pools = `config.configList=[{"resourceName": "free", "rdmaHcaMax": 8, "dscp": 26,
		"env": {"UCX_IB_TRAFFIC_CLASS": "96", "TEXT": "a \"b\" $(OWN) $HOME\n{{ c }}", "OWN": "the pool's"}}]`
	c := start(t)
	c.create(freeClaimTemplate)
	for i, test := range []struct{ settings, resources, own string }{
		{"mode=dra", limitOf("free"), "the pool's"},
		{"mode=both,cdi.enabled=true", limitOf("free"), "the pool's"},
		{"", "claims: [{name: rdma}]", "the pool's"},
		{"mode=legacy", limitOf("free"), "the container's"},
	} {
		if test.settings != "" {
			c.install("--set", test.settings, "--set-json", pools)
		}
		name := fmt.Sprint("pod-", i)
		spec := ""
		if strings.HasPrefix(test.resources, "claims") {
			spec = "resourceClaims: [{name: rdma, resourceClaimTemplateName: free}], "
		} else if test.settings != "mode=dra" {
			c.allocatable("rdma/free", "8")
		}
		container := strings.Replace(sleeper("main", test.resources), "{", `{env: [{name: OWN, value: "the container's"}], `, 1)
		c.create(userPod(name, spec+"terminationGracePeriodSeconds: 0, containers: ["+container+"]"))
		c.ready(name)
		got := c.must(c.Exec(name, `echo "$NCCL_IB_TC $UCX_IB_TRAFFIC_CLASS $NVSHMEM_IB_TRAFFIC_CLASS $MC_IB_TC $TEXT $OWN"`))
		h.Equal(t, fmt.Sprintf("the variables with %+v", test), "106 96 106 106 a \"b\" $(OWN) $HOME\n{{ c }} "+test.own, got)
		c.deletePods(name)
	}
}

func TestTheViewStaysInItsContainer(t *testing.T) {
	const (
		showViews = `echo "<$(grep -c rdma-gid-view /proc/mounts) $(cat /sys/class/infiniband/rxe0/ports/1/gid_attrs/types/1 2>/dev/null)>"; exec sleep infinity`
		viewed    = "1 IB/RoCE v1"
		nodeSys   = "volumes: [{name: v, hostPath: {path: /sys}}], "
		// An init container fills the volume, which the next has at /sys/class.
		linked = `volumes: [{name: v, emptyDir: {}}], initContainers: [{name: link, image: "localhost/rdma-tools:lab", volumeMounts: [{name: v, mountPath: /v}],
			command: [ln, -s, %s, /v/infiniband]}], `
		onClass = "volumeMounts: [{name: v, mountPath: /sys/class}]"
	)
	c := start(t)
	c.createRuntimeClassesAndClaims()
	c.install(networkPools(16, "198.18.0.0/17", `"resourceName": "roce", "devices": ["ib0"]`)...)
	c.guest("mkdir -p /bait/rxe0/ports/1/gid_attrs/types; echo bait >/bait/rxe0/ports/1/gid_attrs/types/1")
	const nodeState = "grep -c rdma-gid-view /proc/1/mounts || true; cat /sys/class/infiniband/rxe0/ports/1/gid_attrs/types/1; grep -r . /bait"
	before := c.guest(nodeState)
	for _, test := range []struct{ name, spec, container, want string }{
		{"read-only-root", "", "securityContext: {readOnlyRootFilesystem: true}", viewed},
		{"privileged", "", "securityContext: {privileged: true}", viewed},
		{"host-network", "hostNetwork: true, ", "tty: false", "0 RoCE v2"},
		{"node-sys", nodeSys, "volumeMounts: [{name: v, mountPath: /sys, mountPropagation: HostToContainer}]", viewed},
		{"bidirectional", nodeSys, "securityContext: {privileged: true}, volumeMounts: [{name: v, mountPath: /sys, mountPropagation: Bidirectional}]", "0 RoCE v2"},
		{"absolute-link", fmt.Sprintf(linked, "/bait"), onClass, "0 "},
		{"climbing-link", fmt.Sprintf(linked, "../../../../../../../../../../bait"), onClass, "0 "},
		{"volume", "volumes: [{name: v, hostPath: {path: /bait}}], ", "volumeMounts: [{name: v, mountPath: /sys/class/infiniband}]", "0 bait"},
	} {
		c.subtest(test.name, func(c cluster) {
			const container = `containers: [{name: main, image: "localhost/rdma-tools:lab", command: [sh, -c, %q], resources: {limits: {rdma/roce: 1}}, %s}]`
			var pods []string
			for _, runtime := range []string{"runc", "crun"} {
				pods = append(pods, test.name+"-"+runtime)
				spec := test.spec + "terminationGracePeriodSeconds: 0, runtimeClassName: " + runtime + ", "
				c.create(userPod(test.name+"-"+runtime, spec+fmt.Sprintf(container, showViews, test.container)))
			}
			for _, pod := range pods {
				shown := c.firstInterfaces(pod, "-c", "main")
				h.Equal(c.t, "the views in "+pod+", and the version of the node's GID", test.want, shown)
			}
			h.Equal(c.t, "the node", before, c.guest(nodeState))
			c.deletePods(pods...)
		})
	}
}
