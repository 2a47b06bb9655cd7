package inpod

import (
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rdma-shared/rdma-shared-driver/internal/hook"
	"github.com/rdma-shared/rdma-shared-driver/pkg/blocks"
	"github.com/rdma-shared/rdma-shared-driver/pkg/hooktask"
)

var (
	// The node is 192.168.1.7/24 in both. Its block is 198.18.65.192/26 in the first, and 192.168.1.184/29 in the second.
	elsewhere = entry("192.168.0.0/21", "198.18.0.0/15")
	inSubnet  = entry("192.168.1.0/28", "192.168.1.128/25")
)

// nodeWithTwoNetdevs has the rail eth1, and eth2 beside it.
func nodeWithTwoNetdevs(t *testing.T) host {
	node, fabric := newHost(t), newSwitch(t, "one", "two")
	node.plug("eth1", "192.168.1.7/24", fabric, "one")
	node.plug("eth2", "192.168.2.7/24", fabric, "two")
	return node
}

func TestTheMainTableOfAPod(t *testing.T) {
	needNamespaces(t)
	const (
		own      = "198.18.64.0/18 dev rdma0"
		allVia   = "198.18.0.0/15 via 192.168.1.254 dev rdma0\n" + own
		toThird  = own + "\n198.18.192.0/18 via 192.168.1.254 dev rdma0"
		ownAlone = "192.168.1.0/28 dev rdma0\n192.168.1.128/25 dev rdma0"
	)
	for name, test := range map[string]struct {
		blocks.Range
		// setUp has the node's commands for ip, with semicolons between them.
		setUp, want string
	}{
		"a flat rail":              {elsewhere, "", own},
		"a route to a subnet":      {elsewhere, "route add 192.168.3.0/24 via 192.168.1.254", toThird},
		"a default route":          {elsewhere, "route add default via 192.168.1.254", allVia},
		"a route beside a default": {elsewhere, "route add default via 192.168.1.1; route add 192.168.0.0/16 via 192.168.1.254", allVia},
		"two metrics":              {elsewhere, "route add default via 192.168.1.1 metric 9; route add default via 192.168.1.254 metric 5", allVia},
		"another netdev's route":   {elsewhere, "route add 192.168.3.0/24 via 192.168.2.1", own},
		"several next hops":        {elsewhere, "route add 192.168.3.0/24 nexthop via 192.168.2.1 nexthop via 192.168.1.254", toThird},
		"a nexthop object":         {elsewhere, "nexthop add id 5 via 192.168.1.254 dev eth1; route add 192.168.3.0/24 nhid 5", toThird},
		"a blackhole within":       {elsewhere, "route add 192.168.3.0/24 via 192.168.1.254; route add blackhole 192.168.3.0/26", toThird},
		"a table without a rule":   {elsewhere, "route add 192.168.3.0/24 via 192.168.1.254 table 100", own},
		"another source's table":   {elsewhere, "route add 192.168.3.0/24 via 192.168.1.254 table 100; rule add from 192.168.2.7 table 100", own},
		"a table before main": {elsewhere,
			"route add 192.168.3.0/24 via 192.168.1.1; route add default via 192.168.1.254 table 1000; rule add from 192.168.1.7 table 1000", allVia},
		"a rule for a destination": {elsewhere, "route add default via 192.168.1.254 table 100; rule add to 192.168.3.0/24 table 100", toThird},
		"a narrower route first": {elsewhere, "route add 192.168.4.0/22 via 192.168.1.254; route add 192.168.4.0/24 via 192.168.1.1",
			own + "\n198.19.0.0/18 via 192.168.1.1 dev rdma0\n198.19.0.0/16 via 192.168.1.254 dev rdma0"},

		"pods in the parent's subnet": {inSubnet, "", ownAlone},
		"and routes to other networks": {inSubnet,
			"route add 10.0.0.0/8 via 192.168.1.1; route add 10.244.1.0/24 via 192.168.1.8; route add default via 192.168.1.1", ownAlone},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node := nodeWithTwoNetdevs(t)
			node.run("echo '" + strings.ReplaceAll(test.setUp, "; ", "\n") + "' | ip -batch -")
			pod := node.startPod(withRails(rail(t, "eth1", "192.168.1.7/24", test.Range)))
			pod.expect(showRoutes, test.want)
		})
	}
}

func TestWhatIsSentFromTheRailsAddressGoesAsTheNodesWould(t *testing.T) {
	needNamespaces(t)
	node := nodeWithTwoNetdevs(t)
	node.run("ip route add default via 192.168.1.1; ip route add 10.0.0.0/8 via 192.168.1.2")
	pod := node.startPod(withRails(rail(t, "eth1", "192.168.1.7/24", inSubnet)))
	for to, want := range map[string]string{"192.168.1.99": "dev rdma0", "10.1.2.3": "via 192.168.1.2", "172.16.0.1": "via 192.168.1.1"} {
		pod.expect("ip route get "+to+" from 192.168.1.184 | awk 'NR == 1 { print $4, $5 }'", want)
	}
}

func TestNoRouteCoversAnotherNetwork(t *testing.T) {
	needNamespaces(t)
	node := nodeWithTwoNetdevs(t)
	task := withRails(rail(t, "eth1", "192.168.1.7/24", entry("192.168.0.0/16", "10.64.0.0/10")))
	task.Avoid = []netip.Prefix{netip.MustParsePrefix("10.96.0.0/12")}
	node.startPod(task).expect(showRoutes, "10.64.64.0/18 dev rdma0")

	node.run("ip route add default via 192.168.1.1")
	node.refuses(newHost(t), task, hook.RouteCovers, "10.64.0.0/10 overlaps 10.96.0.0/12")

	// The driver need not know the pod network.
	task.Avoid = nil
	pod := newHost(t)
	pod.run("ip link add eth0 type veth peer name far; ip address add 10.88.0.5/16 dev eth0")
	node.refuses(pod, task, hook.RouteCovers, "10.64.0.0/10 overlaps 10.88.0.5/32")
}

// reaches checks that a TCP connection comes about from one host to an address of another. It leaves over device, if that is not "".
func (h host) reaches(other host, address, device string) {
	h.t.Helper()
	var listener net.Listener
	must(h.t, other.within(func() (err error) {
		listener, err = net.Listen("tcp", net.JoinHostPort(address, "0"))
		return err
	}))
	defer listener.Close()
	dialer := net.Dialer{Timeout: 20 * time.Second, Control: func(_, _ string, conn syscall.RawConn) (err error) {
		_ = conn.Control(func(fd uintptr) { err = syscall.BindToDevice(int(fd), device) })
		return err
	}}
	must(h.t, h.within(func() error {
		conn, err := dialer.Dial("tcp", listener.Addr().String())
		if err == nil {
			conn.Close()
		}
		return err
	}))
}

func TestPodsOfTwoEntriesMeetThroughARouter(t *testing.T) {
	needNamespaces(t)
	router := newSwitch(t, "one", "two")
	router.run(`echo 1 >/proc/sys/net/ipv4/ip_forward
		ip address add 192.168.1.1/24 dev one; ip address add 192.168.2.1/24 dev two`)
	entries := []blocks.Range{entry("192.168.1.0/24", "198.18.0.0/20"), entry("192.168.2.0/24", "198.19.0.0/20")}
	podOn := func(bridge, subnet string, own, other blocks.Range) host {
		node := newHost(t)
		node.plug("eth1", subnet+".7/24", router, bridge)
		node.run("ip route add 192.168.0.0/16 via " + subnet + ".1")
		router.run("ip route add " + own.Pods.String() + " dev " + bridge)
		return node.startPod(hooktask.Task{Rails: []hooktask.Rail{rail(t, "eth1", subnet+".7/24", own)}, OtherRanges: []blocks.Range{other}})
	}
	first := podOn("one", "192.168.1", entries[0], entries[1])
	second := podOn("two", "192.168.2", entries[1], entries[0])
	first.reaches(second, "198.19.0.112", "")
}

func TestTwoRailsOfAPodInOneSubnetResolveEachOther(t *testing.T) {
	needNamespaces(t)
	node, fabric := newHost(t), newSwitch(t, "flat")
	node.plug("eth1", "192.168.1.7/24", fabric, "flat")
	node.plug("eth2", "192.168.1.8/24", fabric, "flat")
	pod := node.startPod(withRails(rail(t, "eth1", "192.168.1.7/24", elsewhere), rail(t, "eth2", "192.168.1.8/24", elsewhere)))
	pod.expect(showAddresses, "rdma0 198.18.65.192/18\nrdma1 198.18.66.0/18")
	// "use" has the kernel resolve the address on that link, as it does for RDMA.
	pod.run("ip neighbour replace 198.18.66.0 dev rdma0 use; ip neighbour replace 198.18.65.192 dev rdma1 use")
	pod.await("ip neighbour show dev rdma0", "198.18.66.0 lladdr 02:72:c6:12:42:00")
	pod.await("ip neighbour show dev rdma1", "198.18.65.192 lladdr 02:72:c6:12:41:c0")
}
