//go:build lab

package e2e

import (
	"fmt"
	"strings"
	"testing"

	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

// The driver finds the parents among the netdevs of testdata/fabric.sh. Its hook then runs on bare network namespaces.
func TestTheHookInNetworkNamespaces(t *testing.T) {
	c := start(t)
	c.guest(script(t, "fabric.sh"))
	var pools []string
	for _, name := range []string{"bond", "vlan", "routed", "flat"} {
		pools = append(pools, fmt.Sprintf(`{"resourceName": %q, "rdmaHcaMax": 4, "selectors": {"rdmaDevices": ["t_%s*"]}, "network": {"addresses": [
			{"hosts": "172.20.0.0/22", "pods": "10.128.0.0/20"}, {"hosts": "172.22.0.0/24", "pods": "172.22.4.0/22"}]}}`, name, name))
	}
	c.install("--set-json", "config.configList=["+strings.Join(pools, ", ")+"]")

	// The subtests do not depend on one another. Each has a namespace, and the command that runs a pool's hook on it.
	run := func(name, pool string, test func(c cluster, hook string, inPod func(script string) string)) {
		c.subtest(name, func(c cluster) {
			hook := c.must(c.HookCommand(pool)) + " <" + c.must(c.AddNamespace(name))
			test(c, hook, func(script string) string {
				c.t.Helper()
				return c.guest("ip netns exec " + name + " sh -ec '" + script + "'")
			})
		})
	}
	const (
		addresses = `echo $(ip -brief address | grep rdma | tr @ " " | tr -s " " | cut -d" " -f1,4-)`
		ping      = "ping -c 1 -W 10 "
	)
	run("bond", "bond", func(c cluster, hook string, inPod func(string) string) {
		c.guest(hook)
		h.Equal(c.t, "one interface for both HCAs", "rdma0 10.128.0.4/22", inPod(addresses))
		inPod(ping + "10.128.0.9")
	})
	run("vlan", "vlan", func(c cluster, hook string, inPod func(string) string) {
		c.guest(hook)
		h.Equal(c.t, "the interface", "rdma0 10.128.4.4/22", inPod(addresses))
		h.Contains(c.t, inPod("ip link show rdma0"), "mtu 1400", "group default", "02:72:0a:80:04:04")
		inPod(ping + "10.128.4.9")
	})
	run("routed", "routed", func(c cluster, hook string, inPod func(string) string) {
		c.guest(hook)
		h.Equal(c.t, "the interface", "rdma0 10.128.8.20/22", inPod(addresses))
		h.Contains(c.t, inPod("ip route"), "10.128.12.0/22 via 172.20.2.1 dev rdma0", "onlink")
		inPod(ping + "10.128.12.9")
	})
	run("flat", "flat", func(c cluster, hook string, inPod func(string) string) {
		c.guest(hook)
		h.Equal(c.t, "the interfaces", "rdma0 172.22.4.4/16 rdma1 172.22.4.8/16", inPod(addresses))
		h.Equal(c.t, "the default route", "", inPod("ip route show default"))
		h.Contains(c.t, inPod("ip route get 172.23.0.1 from 172.22.4.4"), "via 172.22.0.254 dev rdma0")
		h.Equal(c.t, "the settings", "1\n2\n2", inPod("cd /proc/sys/net/ipv4/conf/rdma1; cat arp_ignore arp_announce rp_filter"))
		for i, last := range []int{4, 8} {
			address := fmt.Sprint("172.22.4.", last)
			h.Contains(c.t, inPod("ip route get 172.22.0.254 from "+address), fmt.Sprint("dev rdma", i))
			c.guest("ip netns exec switch " + ping + address)
			h.Contains(c.t, c.guest("ip -n switch neighbour show "+address), fmt.Sprintf("02:72:ac:16:04:%02x", last))
		}
	})
	run("half-made", "flat", func(c cluster, hook string, inPod func(string) string) {
		c.guest(fmt.Sprintf("ip link add link flat2 name rdma1 netns half-made group %d type macvlan mode bridge", 0x72646d61))
		c.guest(fmt.Sprintf("%[1]s & first=$!; %[1]s & second=$!; %[1]s; wait $first; wait $second", hook))
		h.Equal(c.t, "after three hooks at once", 2, strings.Count(inPod("ip link"), "@"))
		h.Equal(c.t, "addresses", 2, strings.Count(inPod(addresses), "/16"))
		h.Equal(c.t, "rules", 2, strings.Count(inPod("ip rule"), "from 172.22.4."))
	})
	run("failures", "flat", func(c cluster, hook string, inPod func(string) string) {
		for _, test := range []struct{ old, replacement, want string }{
			{"--address=172.22.0.2", "--address=172.22.0.3", "for t_flat2 on flat2: the parent netdev or its address is gone (it had 172.22.0.3/16)"},
			{"--parent=flat2", "--parent=gone", "status 11"},
			{"--hca=t_flat2", "--hca=t_flat1", "status 15"},
		} {
			h.Contains(c.t, c.guest(strings.Replace(hook, test.old, test.replacement, 1)+` 2>&1 || echo "status $?"`), test.want)
			h.Equal(c.t, "what a failure leaves", "", inPod(`ip link | grep @ || true; ip rule | grep "from 172" || true`))
		}
	})
	run("other-type", "vlan", func(c cluster, hook string, _ func(string) string) {
		c.guest("ip link add link vlan7 name by-hand type macvlan")
		h.Contains(c.t, c.guest(strings.Replace(hook, "macvlan", "ipvlan", 1)+` 2>&1 || echo "status $?"`), "another type of interface", "status 13")
	})
}
