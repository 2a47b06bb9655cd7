package inpod

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdma-shared/rdma-shared-driver/internal/routing"
	"github.com/rdma-shared/rdma-shared-driver/pkg/blocks"
)

var linkLocal = netip.MustParsePrefix("fe80::/64")

// randomIn returns an address of a /64. The runtime seeds the generator from the kernel, anew in each process.
func randomIn(subnet netip.Prefix) netip.Addr { return blocks.WithInterfaceID(subnet, rand.Uint64()) }

// needsIPv6 is also true on an IPv4 rail whose gateway is an IPv6 address.
func (i *podInterface) needsIPv6() bool {
	return i.rail.IsIPv6() || slices.ContainsFunc(i.mainRoutes, func(route blocks.Route) bool { return route.Gateway.Is6() })
}

func (i *podInterface) takeRandomAddress() error {
	i.address = randomIn(i.block())
	if err := i.podLinks.LinkSetUp(i.link); err != nil {
		return err
	}
	address := i.netlinkAddress()
	address.Flags |= unix.IFA_F_NODAD
	return i.podLinks.AddrAdd(i.link, address)
}

// addLinkLocal gives the address from which the kernel asks for a neighbour when it has no packet to send, as RDMA
// has it do. Without one, TCP works and RDMA does not.
func (i *podInterface) addLinkLocal() error {
	if !i.needsIPv6() {
		return nil
	}
	address := netip.PrefixFrom(randomIn(linkLocal), linkLocal.Bits())
	if err := i.podLinks.AddrAdd(i.link, &netlink.Addr{IPNet: routing.IPNet(address), Flags: unix.IFA_F_NODAD}); err != nil {
		return fmt.Errorf("add the link-local address: %w", err)
	}
	return nil
}
