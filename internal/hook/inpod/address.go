package inpod

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdma-shared/rdma-shared-driver/internal/hook"
	"github.com/rdma-shared/rdma-shared-driver/internal/routing"
)

const (
	// addressTimeout is for the address of a deleted pod, whose namespace takes a moment to go.
	addressTimeout = 5 * time.Second
	addressPause   = 250 * time.Millisecond
)

// takeAddresses gives each interface its address, and sets it up. The rails of a pool are of one family.
func (p *pod) takeAddresses(interfaces []*podInterface) error {
	if !interfaces[0].rail.IsIPv6() {
		return p.takeFromBlocks(interfaces)
	}
	for _, i := range interfaces {
		if err := i.takeRandomAddress(); err != nil {
			return i.fail(hook.Unexpected, fmt.Errorf("take %s: %w", i.address, err))
		}
	}
	return nil
}

// takeFromBlocks gives each interface the first address of its block that nobody has.
func (p *pod) takeFromBlocks(waiting []*podInterface) error {
	prober, err := p.newProber(waiting)
	if err != nil {
		return fmt.Errorf("open a socket for ARP: %w", err)
	}
	deadline := time.Now().Add(addressTimeout)
	for {
		onNode, err := p.addressesOfOtherPods(waiting)
		if err != nil {
			return fmt.Errorf("list the addresses of the node's other pods: %w", err)
		}
		waiting, err = searchBlocks(waiting, onNode, prober, deadline)
		if err != nil || len(waiting) == 0 {
			return err
		}
		if time.Now().After(deadline) {
			return waiting[0].blockFull(prober)
		}
		time.Sleep(addressPause)
	}
}

// searchBlocks goes through the blocks once, on all rails at the same time. It returns the interfaces that got no address.
func searchBlocks(searching []*podInterface, onNode map[netip.Addr]bool, prober *prober, deadline time.Time) (without []*podInterface, err error) {
	for _, i := range searching {
		i.address = i.block().Addr().Prev()
	}
	for len(searching) > 0 {
		var trying []*podInterface
		for _, i := range searching {
			switch err := i.reserveNext(onNode); {
			case errors.Is(err, unix.EADDRINUSE):
				without = append(without, i)
			case err != nil:
				return nil, i.fail(hook.Unexpected, fmt.Errorf("reserve %s: %w", i.address, err))
			default:
				trying = append(trying, i)
			}
		}
		if searching, err = tryAddresses(trying, prober); err != nil {
			return nil, err
		}
		if time.Now().After(deadline) {
			break
		}
	}
	return append(without, searching...), nil
}

// tryAddresses puts the reserved addresses into use. It returns the interfaces whose address another host has.
func tryAddresses(trying []*podInterface, prober *prober) (refused []*podInterface, err error) {
	if err := prober.probe(trying); err != nil {
		return nil, err
	}
	for _, i := range trying {
		if prober.isClaimed(i) {
			continue
		}
		if err := i.activate(); err != nil {
			return nil, i.fail(hook.Unexpected, fmt.Errorf("take %s: %w", i.address, err))
		}
	}
	// From now on the kernel answers probes. One that came a moment earlier is from a host that has got no answer.
	if err := prober.listen(trying, 0); err != nil {
		return nil, err
	}
	for _, i := range trying {
		if !prober.isClaimed(i) {
			continue
		}
		if err := i.release(); err != nil {
			return nil, i.fail(hook.Unexpected, fmt.Errorf("give up %s: %w", i.address, err))
		}
		refused = append(refused, i)
	}
	return refused, nil
}

func (i *podInterface) block() netip.Prefix { return i.rail.Block(i.rail.Address.Addr()) }

func (i *podInterface) blockFull(prober *prober) error {
	detail := i.block().String()
	for address, mac := range prober.claims {
		if i.block().Contains(address) {
			detail += fmt.Sprintf(", of which another host has %s at %s", address, mac)
			break
		}
	}
	return i.fail(hook.BlockFull, errors.New(detail))
}

// reserveNext moves on to the next address that is free on this node. It fails with EADDRINUSE at the end of the block.
func (i *podInterface) reserveNext(onNode map[netip.Addr]bool) error {
	reserved := i.rail.Reserved(i.rail.Address, i.nodeRoutes)
	for i.address = i.address.Next(); i.block().Contains(i.address); i.address = i.address.Next() {
		if onNode[i.address] || slices.Contains(reserved, i.address) {
			continue
		}
		if err := i.reserve(); !errors.Is(err, unix.EADDRINUSE) {
			return err
		}
	}
	return unix.EADDRINUSE
}

// reserve keeps the hooks of other pods from the address, and sends nothing yet. On one parent, the kernel refuses to
// set a second macvlan with one MAC address up, and to give a second ipvlan one IP address.
func (i *podInterface) reserve() error {
	if i.isIPvlan() {
		return i.podLinks.AddrAdd(i.link, i.netlinkAddress())
	}
	if err := i.podLinks.LinkSetHardwareAddr(i.link, macOf(i.address)); err != nil {
		return err
	}
	return i.podLinks.LinkSetUp(i.link)
}

// activate does the step that reserve has left out.
func (i *podInterface) activate() error {
	if i.isIPvlan() {
		return i.podLinks.LinkSetUp(i.link)
	}
	return i.podLinks.AddrAdd(i.link, i.netlinkAddress())
}

// release undoes reserve, and activate if that has run.
func (i *podInterface) release() error {
	if err := i.podLinks.AddrDel(i.link, i.netlinkAddress()); err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) {
		return err
	}
	return i.podLinks.LinkSetDown(i.link)
}

// netlinkAddress comes without the kernel's route to the subnet, which may hold more than the fabric.
func (i *podInterface) netlinkAddress() *netlink.Addr {
	prefix := i.rail.PodAddress(i.address, i.rail.Address)
	return &netlink.Addr{IPNet: routing.IPNet(prefix), Flags: unix.IFA_F_NOPREFIXROUTE}
}

// macOf returns the MAC address of the macvlan that has an address. Its first byte says that no vendor has given it out.
func macOf(address netip.Addr) net.HardwareAddr {
	return append(net.HardwareAddr{0x02, 'r'}, address.AsSlice()...)
}
