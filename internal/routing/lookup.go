package routing

import (
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdma-shared/rdma-shared-driver/pkg/blocks"
)

// lookUp asks as the kernel's RDMA code does, with the source and the netdev. It returns the zero Route if there is none.
func (r Rail) lookUp(address netip.Addr) (route blocks.Route, isUnicast bool, err error) {
	options := netlink.RouteGetOptions{SrcAddr: r.Source.AsSlice(), OifIndex: r.Link}
	path, err := r.get(address, options)
	if err == nil && r.leadsElsewhere(path) {
		// Given a source, IPv6 only prefers the netdev, and takes another rail's route if that has a lower metric.
		options.SrcAddr = nil
		path, err = r.get(address, options)
	}
	if err != nil || path == nil || r.leadsElsewhere(path) {
		return blocks.Route{}, false, err
	}
	// Only the entry of the table tells how far the route reaches. It need not tell the gateway, if it has a nexthop object.
	options.FIBMatch = true
	entry, err := r.get(address, options)
	if err != nil || entry == nil {
		return blocks.Route{}, false, err
	}
	return blocks.Route{To: Prefix(entry.Dst), Gateway: gatewayOf(path)}, entry.Type == unix.RTN_UNICAST, nil
}

// get returns nil for a destination with no route, and for one whose route refuses or drops packets.
func (r Rail) get(address netip.Addr, options netlink.RouteGetOptions) (*netlink.Route, error) {
	found, err := r.Node.RouteGetWithOptions(address.AsSlice(), &options)
	if slices.Contains([]error{unix.EHOSTUNREACH, unix.ENETUNREACH, unix.EACCES, unix.EINVAL}, err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return &found[0], nil
}

func (r Rail) leadsElsewhere(path *netlink.Route) bool {
	return path != nil && path.Type == unix.RTN_UNICAST && path.LinkIndex != r.Link
}

// gatewayOf returns the zero Addr for a neighbour.
func gatewayOf(path *netlink.Route) netip.Addr {
	ip := path.Gw
	// The next hop of another family has an attribute of its own.
	if via, isVia := path.Via.(*netlink.Via); isVia {
		ip = via.Addr
	}
	gateway, _ := netip.AddrFromSlice(ip)
	return gateway.Unmap()
}
