//go:build lab

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
	"github.com/rdma-shared/rdma-shared-driver/test/job"
	"github.com/rdma-shared/rdma-shared-driver/test/lab"
)

// showInterfaces prints a line such as "<rdma0=198.18.32.16/20 rdma1=198.18.48.16/20>".
const showInterfaces = `echo "<$(ip -o address | awk '/ rdma/ { print $2 "=" $4 }' | xargs)>"`

// networkPools returns Helm's arguments for pools that have more keys, and the addresses of one range.
func networkPools(shares int, pods string, keys ...string) []string {
	var pools []string
	for _, more := range keys {
		kind := "macvlan"
		if strings.Contains(more, "ipvlan") {
			kind = "ipvlan"
		}
		pools = append(pools, fmt.Sprintf(`{%s, "rdmaHcaMax": %d, "network": {"type": %q, "addresses": [{"hosts": "192.168.8.0/21", "pods": %q}]}}`,
			more, shares, kind, pods))
	}
	return []string{"--set-json", "config.configList=[" + strings.Join(pools, ", ") + "]"}
}

// claimOf returns a claim that several pods can share. request has the class, and may go on with more fields.
func claimOf(name, request string) string {
	return fmt.Sprintf("{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: %s}, spec: {devices: {requests: [{name: rdma, exactly: {deviceClassName: %s}}]}}}", name, request)
}

// reporter returns a container that prints the interfaces that it finds when it starts.
func reporter(name, resources string) string {
	return userContainer(name, resources, showInterfaces+"; exec sleep infinity")
}

// podWithClaim returns a pod of one reporter. spec has more fields for the pod.
func podWithClaim(name, claim, spec string) string {
	return userPod(name, spec+"terminationGracePeriodSeconds: 0, resourceClaims: [{name: rdma, resourceClaimName: "+claim+"}], "+
		"containers: ["+reporter("main", "claims: [{name: rdma}]")+"]")
}

// firstInterfaces returns what a reporter has printed. args are the pod, and more for "kubectl logs".
func (c cluster) firstInterfaces(args ...string) string {
	c.t.Helper()
	logs := append([]string{"logs"}, args...)
	c.waitForKubectl(">", logs...)
	return strings.Trim(c.kubectl(logs...), "<>\n")
}

// TestAJobOnTwoNodes has the pods that ask with limits. Here each server runs under runc, and each client under crun.
func TestTrafficOnThePoolsInterfaces(t *testing.T) {
	c := startWith(t, lab.Options{TwoNodes: true})
	c.createRuntimeClassesAndClaims()
	c.install(networkPools(16, "198.18.0.0/17",
		`"resourceName": "macvlan", "devices": ["ib0", "ib1"]`,
		`"resourceName": "ipvlan", "devices": ["ib0", "ib1"]`,
		`"resourceName": "each", "devices": ["ib0", "ib1"], "perHCA": true`)...)
	const secondHCA = `each.rdma, selectors: [{cel: {expression: 'device.attributes["shared.dra.rdma"].rdmaDevice == "rxe1"'}}]`
	for _, test := range []struct {
		name, request, interfaces string
		rails                     []job.Rail
	}{
		{"macvlan", "macvlan.rdma", "rdma0=198.18.32.16/20 rdma1=198.18.48.16/20", job.Rails},
		{"ipvlan", "ipvlan.rdma", "rdma0=198.18.32.16/20 rdma1=198.18.48.16/20", job.Rails},
		{"per-hca", secondHCA, "rdma0=198.18.48.16/20", []job.Rail{{HCA: "rxe1", Parent: "ib1", Interface: "rdma0"}}},
	} {
		c.step(test.name, func(c cluster) {
			server := test.name + "-server"
			client := test.name + "-client"
			c.create(
				claimOf(server, test.request), podWithClaim(server, server, "runtimeClassName: runc, nodeSelector: {kubernetes.io/hostname: node-1}, "),
				claimOf(client, test.request), podWithClaim(client, client, "runtimeClassName: crun, nodeSelector: {kubernetes.io/hostname: node-2}, "))
			c.ready(server, client)
			h.Equal(c.t, "the server's interfaces", test.interfaces, c.firstInterfaces(server))
			h.Equal(c.t, "the client's interfaces", strings.ReplaceAll(test.interfaces, ".16/", ".32/"), c.firstInterfaces(client))
			for _, rail := range test.rails {
				j, err := job.Of(c.Lab, c.pod(server), c.pod(client), rail)
				h.Must(c.t, err)
				c.write(j, job.Small)
			}
			c.deletePods(server, client)
		})
	}
}

// The node's blocks are 198.18.8.4/30 on ib0, 198.18.12.4/30 on ib1 and 198.18.16.4/30 on ib2.
func TestNoContainerRunsWithoutItsInterfaces(t *testing.T) {
	const (
		ofA    = "rdma0=198.18.8.4/22 rdma1=198.18.12.4/22"
		traces = "ip -o link | grep -e ' ib.:' -e rdma; ip -4 rule; cat /sys/class/infiniband/*/ports/1/gids/? | grep -v '^[0:]*$'"
	)
	c := start(t)
	c.createRuntimeClassesAndClaims()
	pools := networkPools(4, "198.18.0.0/19",
		`"resourceName": "a", "devices": ["ib0", "ib1"]`,
		`"resourceName": "b", "devices": ["ib1", "ib2"]`,
		`"resourceName": "both", "devices": ["ib0", "ib1"], "minActiveHCAs": 2`)
	c.install(pools...)
	c.create(claimOf("a", "a.rdma"))
	before := c.guest(traces)
	deleteAll := func(c cluster, pods ...string) {
		c.deletePods(pods...)
		c.waitFor("<"+before+">", func() (string, error) {
			now, err := c.Guest(traces)
			return "<" + now + ">", err
		})
	}

	c.step("two pools, an init container and a sidecar", func(c cluster) {
		sidecar := strings.Replace(reporter("sidecar", limitOf("b")), "{", "{restartPolicy: Always, ", 1)
		c.create(
			userPod("many", "terminationGracePeriodSeconds: 0, initContainers: ["+userContainer("init", limitOf("a"), showInterfaces)+", "+sidecar+"], "+
				"containers: ["+reporter("main", "limits: {rdma/a: 1, rdma/b: 1}")+"]"),
			podWithClaim("host", "a", "hostNetwork: true, "))
		c.ready("many", "host")
		const all = ofA + " rdma2=198.18.16.4/22"
		h.Equal(c.t, "in the init container", ofA, c.firstInterfaces("many", "-c", "init"))
		h.Equal(c.t, "in the sidecar", all, c.firstInterfaces("many", "-c", "sidecar"))
		h.Equal(c.t, "in the main container", all, c.firstInterfaces("many", "-c", "main"))
		c.restartContainer("many")
		h.Equal(c.t, "after a restart", all, c.firstInterfaces("many", "-c", "main"))
		h.Equal(c.t, "with hostNetwork", "", c.firstInterfaces("host"))
		deleteAll(c, "many", "host")
	})
	c.step("a full block", func(c cluster) {
		pods := []string{"p0", "p1", "p2", "p3"}
		var manifests, got, want []string
		for _, name := range pods {
			manifests = append(manifests, podWithClaim(name, "a", ""))
		}
		c.create(manifests...)
		c.ready(pods...)
		for i, name := range pods {
			got = append(got, strings.Fields(c.firstInterfaces(name))...)
			want = append(want, fmt.Sprintf("rdma0=198.18.8.%d/22", 4+i), fmt.Sprintf("rdma1=198.18.12.%d/22", 4+i))
		}
		h.Equal(c.t, "the addresses", slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got)))

		const full = "all addresses of the node's block are in use"
		c.create(podWithClaim("late", "a", ""), podWithClaim("crun", "a", "runtimeClassName: crun, restartPolicy: Never, "))
		c.waitForKubectl("no interface for rxe0 on ib0: "+full, "describe", "pod", "late")
		c.waitForRDMA(full, "why crun")
		freed := c.firstInterfaces("p0")
		c.deletePods("p0", "crun")
		c.ready("late")
		h.Equal(c.t, "the addresses of the late pod", freed, c.firstInterfaces("late"))
		deleteAll(c, "p1", "p2", "p3", "late")
	})
	c.step("a parent is gone", func(c cluster) {
		c.guest("ip address delete 192.168.10.1/24 dev ib0")
		c.waitFor("leaves out rxe0", func() (string, error) { return c.inDriver(draSet, "rdma-probe", "/status") })
		c.waitForKubectl("unhealthy", "get", "resourceslices", "-o", "jsonpath={.items[*].spec.devices[*].taints}")
		c.create(podWithClaim("rest", "a", ""), claimOf("both", "both.rdma"), podWithClaim("kept-off", "both", ""))
		c.pending("kept-off")
		h.Equal(c.t, "the rail that is left", "rdma0=198.18.12.4/22", c.firstInterfaces("rest"))
		c.has("rest", verbs, "rxe1")
		c.deletePods("rest")
		c.guest("ip address add 192.168.10.1/24 dev ib0")
		h.Contains(c.t, c.firstInterfaces("kept-off"), "rdma0=198.18.8.4/22 rdma1=198.18.12.")
		deleteAll(c, "kept-off")
	})
	c.step("a parent is down", func(c cluster) {
		c.guest("ip link set ib0 down")
		c.waitFor("gives new pods no rxe0, since its parent ib0 is down", func() (string, error) { return c.inDriver(draSet, "rdma-probe", "/status") })
		c.create(podWithClaim("rest", "a", ""))
		h.Equal(c.t, "the rail that is left", "rdma0=198.18.12.4/22", c.firstInterfaces("rest"))
		c.has("rest", verbs, "rxe1")
		c.guest("ip link set ib0 up")
		c.waitFor("--parent=ib0", func() (string, error) { return c.HookCommand("a") })
		c.restartContainer("rest")
		h.Equal(c.t, "after the repair and a restart", "rdma0=198.18.12.4/22 rdma1=198.18.8.4/22", c.firstInterfaces("rest"))
		c.deletePods("rest")
	})
	c.step("the driver is replaced", func(c cluster) {
		c.must(c.Install(append(pools, "--set", "podAnnotations.round=two")...))
		rolledOut := make(chan error, 1)
		go func() { rolledOut <- c.WaitForDriver() }()
		for started := 0; started == 0 || len(rolledOut) == 0; started++ {
			name := fmt.Sprint("during-", started)
			c.create(podWithClaim(name, "a", ""))
			h.Equal(c.t, "the rails of "+name, 2, strings.Count(c.firstInterfaces(name), "rdma"))
			h.Equal(c.t, "the restarts of "+name, 0, int(c.pod(name).Status.ContainerStatuses[0].RestartCount))
			c.deletePods(name)
		}
		h.Must(c.t, <-rolledOut)
	})
	c.step("the driver is killed", func(c cluster) {
		gate := userContainer("gate", "", "echo waiting; until [ -e /dev/shm/open ]; do sleep 1; done")
		c.create(podWithClaim("gated", "a", "initContainers: ["+gate+"], "))
		c.waitForKubectl("waiting", "logs", "gated", "-c", "gate")
		c.killContainer(c.driverStatus("containerID"))
		c.must(c.Install("--reuse-values", "--set", "nodeSelector.no=node"))
		c.waitFor("<>", c.driverReadiness)
		c.must(c.Exec("gated/gate", "touch /dev/shm/open"))
		h.Equal(c.t, "with no driver", ofA, c.firstInterfaces("gated", "-c", "main"))
		c.install(pools...)
		c.deletePods("gated")
	})
	c.step("a reboot", func(c cluster) {
		c.create(podWithClaim("rebooted", "a", ""))
		c.ready("rebooted")
		before := c.containers("rebooted")
		h.Must(c.t, c.Reboot())
		c.wait("a new container", func() error {
			if status := c.pod("rebooted").Status.ContainerStatuses[0]; status.ContainerID == before[0] || status.State.Running == nil {
				return fmt.Errorf("%+v", status.State)
			}
			return nil
		})
		h.Equal(c.t, "after the reboot", ofA, c.firstInterfaces("rebooted"))
		h.Equal(c.t, "what all its containers found", "<"+ofA+">", c.guest("cut -d' ' -f4- /var/log/pods/default_rebooted_*/main/*.log | sort -u"))
	})
}
