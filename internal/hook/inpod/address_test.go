package inpod

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/internal/hook"
	"github.com/rdma-shared/rdma-shared-driver/pkg/hooktask"
)

// twoNodes are 192.168.1.N and 192.168.2.N, on two rails that do not meet.
func twoNodes(t *testing.T) (first, second, fabric host) {
	fabric = newSwitch(t, "one", "two")
	var nodes []host
	for n := 1; n <= 2; n++ {
		node := newHost(t)
		node.plug("eth1", fmt.Sprintf("192.168.1.%d/24", n), fabric, "one")
		node.plug("eth2", fmt.Sprintf("192.168.2.%d/24", n), fabric, "two")
		nodes = append(nodes, node)
	}
	return nodes[0], nodes[1], fabric
}

func TestPodsOfTwoNodesMeetAndKeepTheirAddresses(t *testing.T) {
	needNamespaces(t)
	first, second, _ := twoNodes(t)
	task := withRails(rail(t, "eth1", "192.168.1.1/24", elsewhere), rail(t, "eth2", "192.168.2.1/24", elsewhere))
	pod := first.startPod(task)
	other := second.startPod(withRails(rail(t, "eth2", "192.168.2.2/24", elsewhere)))
	other.reaches(pod, "198.18.128.64", "rdma0")

	// A container restarts, also while a parent is down.
	first.run("ip link set eth2 down")
	if status, out := first.runHook(pod, task); status != 0 {
		t.Error(out)
	}
	pod.expect(showAddresses, "rdma0 198.18.64.64/18\nrdma1 198.18.128.64/18")
}

func TestPodsThatStartAtOnceGetAddressesOfTheirOwn(t *testing.T) {
	needNamespaces(t)
	node := nodeWithTwoNetdevs(t)
	task := withRails(rail(t, "eth1", "192.168.1.7/24", elsewhere), rail(t, "eth2", "192.168.2.7/24", elsewhere))
	var pods []host
	for range 6 {
		pods = append(pods, newHost(t))
	}
	var hooks sync.WaitGroup
	// Each pod has two containers.
	for _, pod := range slices.Concat(pods, pods) {
		hooks.Go(func() {
			if status, out := node.runHook(pod, task); status != 0 {
				t.Error(out)
			}
		})
	}
	hooks.Wait()
	var all []string
	for _, pod := range pods {
		all = append(all, strings.Split(pod.run(showAddresses), "\n")...)
	}
	if slices.Sort(all); len(all) != 12 || len(slices.Compact(all)) != 12 {
		t.Errorf("six pods have %q", all)
	}
}

func TestARangeThatGrowsUnderRunningPods(t *testing.T) {
	needNamespaces(t)
	first, second, _ := twoNodes(t)
	// The second node's block is 198.18.0.16/29, and then the first node's is 198.18.0.16/28.
	before := withRails(rail(t, "eth1", "192.168.1.2/24", entry("192.168.1.0/24", "198.18.0.0/21")))
	old := second.startPod(before)
	second.startPod(before).expect(showAddresses, "rdma0 198.18.0.17/21")

	pod := first.startPod(withRails(rail(t, "eth1", "192.168.1.1/24", entry("192.168.1.0/24", "198.18.0.0/20"))))
	pod.expect(showAddresses, "rdma0 198.18.0.18/20")
	pod.reaches(old, "198.18.0.16", "")
}

func TestABlockThatMovesToAnotherRail(t *testing.T) {
	needNamespaces(t)
	first, second, _ := twoNodes(t)
	// This block is on the second rail of the second node, and then on the first rail of the first.
	second.startPod(withRails(rail(t, "eth2", "192.168.2.2/24", entry("192.168.0.0/22", "198.18.0.0/19")))).expect(showAddresses, "rdma0 198.18.16.16/21")
	grown := entry("192.168.0.0/22", "198.18.0.0/18")
	pod := first.startPod(withRails(rail(t, "eth1", "192.168.1.1/24", grown), rail(t, "eth2", "192.168.2.1/24", grown)))
	pod.expect(showAddresses, "rdma0 198.18.16.17/20\nrdma1 198.18.32.16/20")
}

func TestANodesAddressThatMoves(t *testing.T) {
	needNamespaces(t)
	first, second, _ := twoNodes(t)
	first.startPod(withRails(rail(t, "eth1", "192.168.1.1/24", elsewhere))).expect(showAddresses, "rdma0 198.18.64.64/18")

	// No probe from eth2 reaches the pod that has stayed on eth1.
	first.run("ip address delete 192.168.1.1/24 dev eth1; ip address add 192.168.1.1/24 dev eth2")
	first.startPod(withRails(rail(t, "eth2", "192.168.1.1/24", elsewhere))).expect(showAddresses, "rdma0 198.18.64.65/18")

	first.run("ip address delete 192.168.1.1/24 dev eth2")
	second.run("ip address delete 192.168.1.2/24 dev eth1; ip address add 192.168.1.1/24 dev eth1")
	second.startPod(withRails(rail(t, "eth1", "192.168.1.1/24", elsewhere))).expect(showAddresses, "rdma0 198.18.64.65/18")
}

func TestWhoseClaimToAnAddressCounts(t *testing.T) {
	needNamespaces(t)
	node, _, fabric := twoNodes(t)
	// The switch answers for one address on the rail. For another it answers only on the other rail, as a proxy would.
	fabric.run(`echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore
		ip address add 198.18.64.64/32 dev one; ip address add 198.18.64.65/32 dev two`)
	newHost(t).run("ip link add own type veth peer name far; ip link add link own name rdma0 type macvlan; ip address add 198.18.64.65/18 dev rdma0")
	pod := node.startPod(withRails(rail(t, "eth1", "192.168.1.1/24", elsewhere), rail(t, "eth2", "192.168.2.1/24", elsewhere)))
	pod.expect(showAddresses, "rdma0 198.18.64.65/18\nrdma1 198.18.128.64/18")
}

func TestABlockWithAGatewayInIt(t *testing.T) {
	needNamespaces(t)
	node, fabric := newHost(t), newSwitch(t, "one")
	node.plug("eth1", "172.17.1.15/24", fabric, "one")
	// The gateway does not answer, so only the route tells of it. Another host has the first address.
	node.run("ip route add default via 172.17.1.254")
	fabric.run("ip address add 172.17.1.248/24 dev one")
	task := withRails(rail(t, "eth1", "172.17.1.15/24", entry("172.17.1.0/28", "172.17.1.128/25")))
	var last host
	for n := 249; n <= 253; n++ {
		last = node.startPod(task)
		last.expect(showAddresses, fmt.Sprintf("rdma0 172.17.1.%d/24", n))
	}
	node.refuses(newHost(t), task, hook.BlockFull, "172.17.1.248/29, of which another host has 172.17.1.248 at ")
	last.end()
	node.startPod(task).expect(showAddresses, "rdma0 172.17.1.253/24")
}

func TestAPodGetsAllItsRailsOrNone(t *testing.T) {
	needNamespaces(t)
	for name, test := range map[string]struct {
		// onNode and onSwitch break the second rail, and change its arguments.
		onNode, onSwitch string
		change           func(*hooktask.Rail)
		failure          hook.Failure
		words            string
	}{
		"no parent":    {onNode: "ip link delete eth2", failure: hook.ParentGone, words: "on eth2: the parent netdev or its address is gone"},
		"no address":   {onNode: "ip address flush eth2", failure: hook.ParentGone, words: "it had 192.168.2.1/24"},
		"set down":     {onNode: "ip link set eth2 down", failure: hook.ParentDown, words: "on eth2: the parent netdev is down"},
		"no carrier":   {onSwitch: "for port in $(ip -o link | grep -o 'eth2-[0-9]*'); do ip link set $port down; done", failure: hook.ParentDown, words: "no carrier"},
		"in a bridge":  {onNode: "ip link add br0 type bridge; ip link set eth2 master br0", failure: hook.ParentBusy, words: "port of a bridge"},
		"no GID comes": {change: func(r *hooktask.Rail) { r.HCAs = []string{"gone"} }, failure: hook.NoGID, words: "198.18.128.64"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node, _, fabric := twoNodes(t)
			task := withRails(rail(t, "eth1", "192.168.1.1/24", elsewhere), rail(t, "eth2", "192.168.2.1/24", elsewhere))
			node.run(test.onNode)
			if test.onSwitch != "" {
				fabric.run(test.onSwitch)
				node.await("ip link show eth2", "NO-CARRIER")
			}
			if test.change != nil {
				test.change(&task.Rails[1])
			}
			node.refuses(newHost(t), task, test.failure, test.words)
		})
	}
}

func TestWhatAKilledHookHasLeftIsMadeAgain(t *testing.T) {
	needNamespaces(t)
	node := nodeWithTwoNetdevs(t)
	pod := newHost(t)
	node.run(fmt.Sprintf("ip link add link eth1 name rdma0 netns %d group %d type macvlan mode bridge", pod.pid, unfinished))
	if status, out := node.runHook(pod, withRails(rail(t, "eth1", "192.168.1.7/24", elsewhere))); status != 0 {
		t.Fatal(out)
	}
	pod.expect(showAddresses, "rdma0 198.18.65.192/18")
	pod.expect("ip -o link show group default | grep -c rdma0", "1")
}
