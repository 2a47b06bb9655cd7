package host

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdma-shared/rdma-shared-driver/internal/netlist"
	"github.com/rdma-shared/rdma-shared-driver/internal/routing"
	"github.com/rdma-shared/rdma-shared-driver/pkg/blocks"
)

const (
	// routeDir is where a copied tree has the routes of each address. Each is a file, such as 192.168.1.7/10.0.0.0_8,
	// that holds the gateway.
	routeDir = "/routes"
	// maxRoutes bounds each list of routes, since a node can hold the Internet's. The hook checks all of a rail's.
	maxRoutes = 4096
)

func (s *scanner) copiedRoutes(address Address) (routes []blocks.Route) {
	dir := routeDir + "/" + address.Prefix.Addr().String()
	for _, name := range s.list(dir, "") {
		if to, err := netip.ParsePrefix(strings.Replace(name, "_", "/", 1)); err == nil && to.Addr().Is4() == address.Prefix.Addr().Is4() {
			gateway, _ := netip.ParseAddr(s.read(dir + "/" + name))
			routes = append(routes, blocks.Route{To: to.Masked(), Gateway: gateway})
		}
	}
	slices.SortFunc(routes, func(a, b blocks.Route) int { return a.To.Compare(b.To) })
	return routes
}

// addRouteFiles adds what a capture holds of the routes, by the file's name.
func addRouteFiles(files map[string]string, h *Host) {
	for address, routes := range h.Routes {
		for _, route := range routes {
			gateway, _ := route.Gateway.MarshalText() // The zero Addr gives no text, and no error.
			name := strings.Replace(route.To.String(), "/", "_", 1)
			files[routeDir+"/"+address.Prefix.Addr().String()+"/"+name] = string(gateway) + "\n"
		}
	}
}

func (k *kernel) routes(address Address) []blocks.Route {
	listed := 0
	rail := routing.Rail{Node: k.handle, Link: k.indexes[address.Netdev], Source: address.Prefix.Addr()}
	routes, err := rail.Routes(func(netip.Prefix) bool { listed++; return listed <= maxRoutes }, 0)
	k.check(err)
	return routes
}

// otherRoutes returns the destinations of the main table that lie over no netdev of a RoCE HCA.
func (k *kernel) otherRoutes(family int) []netip.Prefix {
	isRail := map[int]bool{}
	for _, index := range k.indexes {
		isRail[index] = true
	}
	overRail := func(hop *netlink.NexthopInfo) bool { return isRail[hop.LinkIndex] }
	destinations, err := netlist.RetryInterrupted(func() (found []netip.Prefix, err error) {
		seen := 0
		err = k.handle.RouteListFilteredIter(family, &netlink.Route{}, 0, func(route netlink.Route) bool {
			// Each link of a pod has a route to the link-local addresses. A kernel without IPv6 answers with IPv4's routes.
			if route.Family != family || route.Dst.IP.To4() == nil && route.Dst.IP.IsLinkLocalUnicast() {
				return true
			}
			if route.Type == unix.RTN_UNICAST && !isRail[route.LinkIndex] && !slices.ContainsFunc(route.MultiPath, overRail) {
				found = append(found, routing.Prefix(route.Dst))
			}
			seen++
			return seen < maxRoutes
		})
		return found, err
	})
	k.check(err)
	return slices.Compact(destinations)
}
