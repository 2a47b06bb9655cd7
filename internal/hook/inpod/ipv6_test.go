package inpod

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/rdma-shared/rdma-shared-driver/internal/hook"
	"github.com/rdma-shared/rdma-shared-driver/pkg/blocks"
	"github.com/rdma-shared/rdma-shared-driver/pkg/hooktask"
)

const showIPv6Routes = `ip -6 route | awk '/rdma/ && !/^fe80/' | sed 's/ \(proto\|metric\) .*//'`

// ipv6Rail returns one in fd00::/16, whose made-up HCA has no GID yet.
func ipv6Rail(t *testing.T, parent, address string) hooktask.Rail {
	must(t, os.MkdirAll("/sys/class/infiniband", 0o755))
	hca, err := os.MkdirTemp("/sys/class/infiniband", "hca")
	must(t, err)
	entry := blocks.Range{Hosts: netip.MustParsePrefix("fd00::/16")}
	return hooktask.Rail{Parent: parent, Type: "macvlan", Address: netip.MustParsePrefix(address), Range: entry, HCAs: []string{filepath.Base(hca)}}
}

// startIPv6Pod gives each HCA a GID for each address that the pod gets, as the kernel would. A test cannot foresee them.
func (h host) startIPv6Pod(pod host, rails ...hooktask.Rail) host {
	h.t.Helper()
	namespace, err := netns.GetFromPid(pod.pid)
	must(h.t, err)
	defer unix.Close(int(namespace))
	links, err := netlink.NewHandleAt(namespace, unix.NETLINK_ROUTE)
	must(h.t, err)
	defer links.Close()
	updates := make(chan netlink.AddrUpdate)
	done := make(chan struct{})
	must(h.t, netlink.AddrSubscribeAt(namespace, updates, done))
	var kernel sync.WaitGroup
	// A late update still uses the handle, so the goroutine must end before that is closed.
	defer kernel.Wait()
	defer close(done)
	kernel.Go(func() {
		for update := range updates {
			if link, err := links.LinkByIndex(update.LinkIndex); err == nil && update.NewAddr {
				for _, rail := range rails {
					addGID(rail.HCAs[0], update.LinkAddress.IP, link.Attrs().Name)
				}
			}
		}
	})
	if status, out := h.runHook(pod, withRails(rails...)); status != 0 {
		h.t.Fatalf("the hook exits with %d: %s", status, out)
	}
	return pod
}

// addGID leaves its errors to the hook, which then finds no GID.
func addGID(hca string, address net.IP, netdev string) {
	port := "/sys/class/infiniband/" + hca + "/ports/1/"
	earlier, _ := os.ReadDir(port + "gids")
	for _, file := range [][2]string{{"gid_attrs/types", roceV2}, {"gid_attrs/ndevs", netdev}, {"gids", address.String()}} {
		_ = os.MkdirAll(port+file[0], 0o755)
		_ = os.WriteFile(fmt.Sprint(port, file[0], "/", len(earlier)), []byte(file[1]), 0o644)
	}
}

func (h host) globalAddress(netdev string) netip.Prefix {
	h.t.Helper()
	address, err := netip.ParsePrefix(h.run("ip -o -6 address show scope global dev " + netdev + " | awk '{ print $4 }'"))
	must(h.t, err)
	return address
}

// resolves has the kernel ask for a neighbour with no packet to send, as it does for RDMA.
func (h host) resolves(address, netdev string) {
	h.t.Helper()
	h.await(fmt.Sprintf("{ ip neighbour replace %[1]s dev %[2]s use; sleep 0.1; ip neighbour show %[1]s dev %[2]s; }", address, netdev), "lladdr")
}

// newIPv6Router has fe80::1 on each bridge, and fd00:N::/64 on the Nth.
func newIPv6Router(t *testing.T, bridges ...string) host {
	router := newSwitch(t, bridges...)
	router.run("echo 1 >/proc/sys/net/ipv6/conf/all/forwarding")
	for i, bridge := range bridges {
		router.run(fmt.Sprintf("ip address add fe80::1/64 dev %[1]s nodad; ip address add fd00:%[2]d::1/64 dev %[1]s nodad", bridge, i+1))
	}
	return router
}

func TestPodsMeetThroughARouterWithASubnetOnEachPort(t *testing.T) {
	needNamespaces(t)
	router := newIPv6Router(t, "one", "two")
	var pods []host
	for i, bridge := range []string{"one", "two"} {
		node := newHost(t)
		address := fmt.Sprintf("fd00:%d::7/64", i+1)
		node.plug("eth1", address+" nodad", router, bridge)
		node.run("ip route add default via fe80::1 dev eth1")
		pod := newHost(t)
		if bridge == "two" {
			// Some CNI plugins do this on a cluster without IPv6.
			pod.run("cd /proc/sys/net/ipv6/conf; echo 1 >all/disable_ipv6; echo 1 >default/disable_ipv6; echo 1 >all/accept_dad")
		}
		pods = append(pods, node.startIPv6Pod(pod, ipv6Rail(t, "eth1", address)))
		own := pod.globalAddress("rdma0")
		if own.Masked() != netip.MustParsePrefix(address).Masked() {
			t.Errorf("the pod of %s has %s", address, own)
		}
		pod.expect(showIPv6Routes, fmt.Sprintf("%s dev rdma0\nfd00::/16 via fe80::1 dev rdma0", own.Masked()))
		pod.expect("ip -6 route show default; ip -6 address show tentative", "")
		pod.expect("ip route get 2001:db8::1 from "+own.Addr().String()+" | awk '{ print $4, $5 }'", "via fe80::1")
		pod.resolves("fe80::1", "rdma0")
	}
	pods[0].reaches(pods[1], pods[1].globalAddress("rdma0").Addr().String(), "")
	pods[1].reaches(pods[0], pods[0].globalAddress("rdma0").Addr().String(), "")
}

func TestTheIPv6RoutesOfAPod(t *testing.T) {
	needNamespaces(t)
	const (
		own    = "fd00:1::/64 dev rdma0"
		allVia = own + "\nfd00::/16 via fe80::1 dev rdma0"
	)
	for name, test := range map[string]struct{ setUp, want string }{
		"a flat rail":            {"", own},
		"a route into hosts":     {"route add fd00:8::/32 via fe80::1 dev eth1", own + "\nfd00:8::/32 via fe80::1 dev rdma0"},
		"a route beside hosts":   {"route add 2001:db8::/32 via fe80::1 dev eth1", own},
		"a global gateway":       {"route add fd00::/8 via fd00:1::1", own + "\nfd00::/16 via fd00:1::1 dev rdma0"},
		"another netdev's route": {"route add default via fe80::2 dev eth2", own},
		"a lower metric on another rail": {
			"route add default via fe80::2 dev eth2 metric 100; route add default via fe80::1 dev eth1 metric 101", allVia},
		"several next hops": {"route add fd00::/16 nexthop via fe80::2 dev eth2 nexthop via fe80::1 dev eth1", allVia},
		"a group of nexthop objects": {
			"nexthop add id 1 via fe80::2 dev eth2; nexthop add id 2 via fe80::1 dev eth1; nexthop add id 3 group 1/2; route add fd00::/16 nhid 3", allVia},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node, router := newHost(t), newIPv6Router(t, "one", "two")
			node.plug("eth1", "fd00:1::7/64 nodad", router, "one")
			node.plug("eth2", "fd00:2::7/64 nodad", router, "two")
			// With this, the kernel's list of routes names a nexthop object and not its gateway.
			node.run("echo 0 >/proc/sys/net/ipv4/nexthop_compat_mode")
			node.run("echo '" + strings.ReplaceAll(test.setUp, "; ", "\n") + "' | ip -batch -")
			node.startIPv6Pod(newHost(t), ipv6Rail(t, "eth1", "fd00:1::7/64")).expect(showIPv6Routes, test.want)
		})
	}
}

// advertise sends a router advertisement that gives a default route, and addresses in a /64.
func (h host) advertise(bridge string, subnet netip.Prefix) {
	h.t.Helper()
	const hopLimit, lifetime, prefixOption, onLinkAndAutonomous = 64, 30, 3, 0xc0
	// The lifetimes are in units of 256 s here, since each is the second byte from the end of its field.
	body := []byte{hopLimit, 0, lifetime, 0, 0, 0, 0, 0, 0, 0, 0, 0}
	body = append(body, prefixOption, 4, byte(subnet.Bits()), onLinkAndAutonomous, 0, 0, lifetime, 0, 0, 0, lifetime, 0, 0, 0, 0, 0)
	body = append(body, subnet.Addr().AsSlice()...)
	packet, err := (&icmp.Message{Type: ipv6.ICMPTypeRouterAdvertisement, Body: &icmp.RawBody{Data: body}}).Marshal(nil)
	must(h.t, err)
	must(h.t, h.within(func() error {
		link, err := netlink.LinkByName(bridge)
		if err != nil {
			return err
		}
		conn, err := icmp.ListenPacket("ip6:ipv6-icmp", "::")
		if err != nil {
			return err
		}
		sender := &ipv6.ControlMessage{HopLimit: 255, Src: net.ParseIP("fe80::1"), IfIndex: link.Attrs().Index}
		_, err = conn.IPv6PacketConn().WriteTo(packet, sender, &net.IPAddr{IP: net.IPv6linklocalallnodes})
		return errors.Join(err, conn.Close())
	}))
}

func TestANodeThatTakesAllFromAdvertisementsAndAPodThatTakesNothing(t *testing.T) {
	needNamespaces(t)
	node, router := newHost(t), newIPv6Router(t, "one")
	node.plug("eth1", "fe80::7/64 nodad", router, "one")
	router.advertise("one", netip.MustParsePrefix("fd00:1::/64"))
	node.await("ip -6 address show dev eth1 -tentative", "scope global")
	pod := node.startIPv6Pod(newHost(t), ipv6Rail(t, "eth1", node.globalAddress("eth1").String()))
	const routes = "fd00:1::/64 dev rdma0\nfd00::/16 via fe80::1 dev rdma0"
	pod.expect(showIPv6Routes, routes)

	router.advertise("one", netip.MustParsePrefix("fd00:9::/64"))
	node.await("ip -6 address show dev eth1", "fd00:9:")
	// This makes sure that the pod has got the advertisement too.
	pod.reaches(router, "fd00:1::1", "")
	pod.expect(showIPv6Routes, routes)
	pod.expect("ip -o -6 address show dev rdma0 | wc -l", "2")
}

func TestTwoIPv6RailsInOneSubnetWithOneGateway(t *testing.T) {
	needNamespaces(t)
	node, router := newHost(t), newIPv6Router(t, "flat")
	node.plug("eth1", "fd00:1::7/64 nodad", router, "flat")
	node.plug("eth2", "fd00:1::8/64 nodad", router, "flat")
	node.run("ip route add fd00::/16 via fd00:1::1 dev eth1 metric 1; ip route add fd00::/16 via fd00:1::1 dev eth2 metric 2")
	pod := node.startIPv6Pod(newHost(t), ipv6Rail(t, "eth1", "fd00:1::7/64"), ipv6Rail(t, "eth2", "fd00:1::8/64"))
	for netdev, other := range map[string]string{"rdma0": "rdma1", "rdma1": "rdma0"} {
		pod.expect("ip route get fd00:5::5 from "+pod.globalAddress(netdev).Addr().String()+" | awk '{ print $5, $7 }'", "fd00:1::1 "+netdev)
		pod.resolves(pod.globalAddress(other).Addr().String(), netdev)
	}
}

func TestNoIPv6RouteCoversThePodsOwnNetwork(t *testing.T) {
	needNamespaces(t)
	node, router := newHost(t), newIPv6Router(t, "one")
	node.plug("eth1", "fd00:1::7/64 nodad", router, "one")
	node.run("ip route add default via fe80::1 dev eth1")
	pod := newHost(t)
	pod.run("ip link add eth0 type veth peer name far; ip address add fd00:10:244::5/64 dev eth0")
	node.refuses(pod, withRails(ipv6Rail(t, "eth1", "fd00:1::7/64")), hook.RouteCovers, "fd00::/16 overlaps fd00:10:244::5/128")
}

func TestAnIPv4RouteWithAnIPv6NextHop(t *testing.T) {
	needNamespaces(t)
	router := newIPv6Router(t, "one", "two")
	router.run("echo 1 >/proc/sys/net/ipv4/ip_forward; ip address add 198.18.0.1/32 dev lo")
	var pods []host
	for i, bridge := range []string{"one", "two"} {
		node := newHost(t)
		address := netip.MustParsePrefix(fmt.Sprintf("192.168.%d.7/24", i+1))
		node.plug("eth1", address.String(), router, bridge)
		node.run("ip route add 192.168.0.0/21 via inet6 fe80::1 dev eth1")
		router.run("ip route add " + elsewhere.Subnet(address).String() + " dev " + bridge)
		pods = append(pods, node.startPod(withRails(rail(t, "eth1", address.String(), elsewhere))))
	}
	pods[0].expect(showRoutes, "198.18.0.0/15 via inet6 fe80::1 dev rdma0\n198.18.64.0/18 dev rdma0")
	pods[0].resolves("fe80::1", "rdma0")
	pods[0].reaches(pods[1], "198.18.129.192", "")
}

func TestAParentWithALinkLocalIPv4Address(t *testing.T) {
	needNamespaces(t)
	node := newHost(t)
	node.plug("eth1", "169.254.7.7/16 scope link", newSwitch(t, "flat"), "flat")
	pod := node.startPod(withRails(rail(t, "eth1", "169.254.7.7/16", entry("169.254.0.0/21", "198.18.0.0/15"))))
	pod.expect(showAddresses, "rdma0 198.19.193.192/15")
}
