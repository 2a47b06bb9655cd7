//go:build lab

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
	"github.com/rdma-shared/rdma-shared-driver/test/job"
	"github.com/rdma-shared/rdma-shared-driver/test/lab"
)

func script(t *testing.T, name string) string {
	text, err := os.ReadFile("testdata/" + name)
	h.Must(t, err)
	return string(text)
}

// valuesFile returns Helm's arguments for some values.
func valuesFile(t *testing.T, text string) []string {
	file := t.TempDir() + "/values.yaml"
	h.Must(t, os.WriteFile(file, []byte(text), 0o600))
	return []string{"-f", file}
}

// inspectSays waits for some words in a node's report. The exit status only says whether there are problems.
func (c cluster) inspectSays(node, want string) {
	c.t.Helper()
	c.waitFor(want, func() (string, error) { report, _ := c.rdma("inspect " + node); return report, nil })
}

// suggestion returns what "addresses --suggest" prints to its standard output, indented for a pool of a values file.
func (c cluster) suggestion(pool, pods string) string {
	c.t.Helper()
	out, err := c.pluginCommand("addresses " + pool + " --suggest " + pods).Output()
	h.Must(c.t, err)
	c.t.Logf("%s", out)
	return strings.ReplaceAll("\n"+strings.TrimSpace(string(out)), "\n", "\n      ") + "\n"
}

func TestRailsWithOnlyIPv6(t *testing.T) {
	c := startWith(t, lab.Options{TwoNodes: true})
	c.onBothNodes(script(t, "ipv6-rails.sh"))
	h.Must(t, job.Import(c.Lab, job.LibrariesImage))
	c.createRuntimeClassesAndClaims()
	c.kubectl("label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
	const pool = "check: {image: " + toolsImage + "}\nconfig:\n  configList:\n    - resourceName: own\n      rdmaHcaMax: 16\n      devices: [ib0, ib1]"

	c.step("macvlan", func(c cluster) {
		c.install(valuesFile(c.t, pool+"\n      network: {addresses: [{hosts: fd00::/16}]}")...)
		j := c.startPair("macvlan", "own.rdma", "own")
		c.usesOwnGIDs(j, job.Rails, "")
		c.deletePods(j.Server.Name, j.Client.Name)
	})
	c.step("check", func(c cluster) {
		c.checkSays("rdma/own", 0, "4 of 4 ports passed")
		c.must(c.OnNode("node-2", "tc filter add dev ib1 ingress prio 1 protocol ipv6 flower ip_proto udp dst_port 4791 action drop"))
		c.checkSays("rdma/own", 2, "rxe1 suspect no message passes", "2 of 4 ports passed")
		c.must(c.OnNode("node-2", noFilter))
	})
	c.step("ipvlan from a suggestion", func(c cluster) {
		c.install(valuesFile(c.t, pool+strings.Replace(c.suggestion("rdma/own", "fd00::/8"), "macvlan", "ipvlan", 1))...)
		for _, node := range []string{"node-1", "node-2"} {
			c.inspectSays(node, "pods get one ipvlan each on ib1")
		}
		c.usesOwnGIDs(c.startPair("ipvlan", "own.rdma", "own"), job.Rails, "")
	})
	c.step("check, where the pods' ordinary network is IPv6 too", func(c cluster) {
		c.onBothNodes(script(c.t, "ipv6-pod-network.sh") + "ctr -n k8s.io images import --local /lab/rdma-check.tar")
		c.create(libraryPod("sample", "node-1", "runc", "own"))
		c.ready("sample")
		h.Contains(c.t, c.pod("sample").Status.PodIP, "fd77:1::")
		c.checkSays("rdma/own --image "+lab.CheckImage, 0, "4 of 4 ports passed")
	})
}

func TestPointToPointRails(t *testing.T) {
	c := startWith(t, lab.Options{TwoNodes: true})
	c.onBothNodes(script(t, "routed-rails.sh"))
	const pool = "config:\n  configList:\n    - resourceName: routed\n      rdmaHcaMax: 16\n      devices: [p2p]"
	c.install(valuesFile(t, pool)...)
	suggested := c.suggestion("rdma/routed", "198.19.0.0/16")

	c.step("macvlan", func(c cluster) {
		c.install(valuesFile(c.t, pool+strings.Replace(suggested, "ipvlan", "macvlan", 1))...)
		c.inspectSays("node-1", "is empty: a macvlan would get no traffic on a point-to-point rail (172.24.0.3/31 on p2p)")
		c.waitForKubectl("<>", "get", "resourceslices", "-o", "jsonpath=<{.items[*].spec.devices[*].name}>")
	})
	c.step("ipvlan as suggested", func(c cluster) {
		c.install(valuesFile(c.t, pool+suggested)...)
		c.create(podOn("first", "node-1", "rdma/routed: 1"), podOn("second", "node-2", "rdma/routed: 1"))
		c.ready("first", "second")
		address := c.must(c.Exec("second", `ip -o -4 address show rdma0 | sed 's|.* inet \([0-9.]*\)/.*|\1|'`))
		h.Contains(c.t, c.must(c.rdma("addresses rdma/routed --of "+address)), "node-2 rxe3 p2p")
		c.must(c.Exec("second", "nc -ll -p 7000 -e echo met </dev/null >/dev/null 2>&1 &"))
		meet := "nc -w 10 " + address + " 7000 </dev/null 2>&1 || true"

		var printed struct{ Routes []struct{ To, Via string } }
		out, err := c.pluginCommand("addresses rdma/routed -o json").Output()
		h.Must(c.t, err)
		h.Must(c.t, json.Unmarshal(out, &printed))
		h.Equal(c.t, "the number of routes", 2, len(printed.Routes))
		for _, route := range printed.Routes {
			h.Equal(c.t, "whether the pods meet without "+route.To, false, c.must(c.Exec("first", meet)) == "met")
			c.guest(fmt.Sprintf("ip -n router route add %s via %s", route.To, route.Via))
		}
		h.Equal(c.t, "the answer", "met", c.must(c.Exec("first", meet)))
	})
}

// The driver finds the parents among the netdevs of testdata/bgp.sh. Its hook then runs on bare network namespaces.
func TestRoutesFromBGPAndInAVRF(t *testing.T) {
	c := start(t)
	h.Equal(t, "the errors of FRR", "", c.guest(script(t, "bgp.sh")))
	c.waitFor("172.25.0.0/16 nhid", func() (string, error) { return c.Guest("ip route") })
	c.waitFor("fd00:90::/28 nhid", func() (string, error) { return c.Guest("ip -6 route") })
	const (
		ipv4 = `"type": "ipvlan", "addresses": [{"hosts": "172.25.0.0/22", "pods": "198.18.0.0/20"}]`
		ipv6 = `"addresses": [{"hosts": "fd00::/16"}]`
	)
	rails := []struct{ name, network, onLeaf, route, farAway string }{
		{"bgp6", ipv6, "", "fd00:90::/28 via fe80::", "fd00:99::1"},
		{"vrf6", ipv6, "", "fd00::/16 via fe80::1", "fd00:99::1"},
		{"bgp4", ipv4, "198.18.0.28/30 via 172.25.0.7 dev bgp4 onlink", "198.18.0.0/20 via inet6 fe80::", "198.18.15.1"},
		{"vrf4", ipv4, "198.18.4.0/22 dev vrf4", "198.18.0.0/20 via 172.25.1.1", "198.18.15.1"},
	}
	var pools []string
	for _, rail := range rails {
		pools = append(pools, fmt.Sprintf(`{"resourceName": %q, "rdmaHcaMax": 4, "devices": [%[1]q], "network": {%s}}`, rail.name, rail.network))
	}
	c.install("--set-json", "config.configList=["+strings.Join(pools, ", ")+"]")
	for _, rail := range rails {
		c.subtest(rail.name, func(c cluster) {
			if rail.onLeaf != "" {
				c.guest("ip -n leaf route add " + rail.onLeaf)
			}
			c.guest(c.must(c.HookCommand(rail.name)) + " <" + c.must(c.AddNamespace(rail.name)))
			h.Contains(c.t, c.guest("ip -n "+rail.name+" route; ip -n "+rail.name+" -6 route"), rail.route)
			c.guest("ip netns exec " + rail.name + " ping -c 1 -W 10 " + rail.farAway)
		})
	}
}
