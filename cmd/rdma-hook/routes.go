package main

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdma-shared/rdma-shared-driver/internal/hook"
)

// firstTable keeps clear of the low numbers that CNI plugins use. A link's table, the priority of its rule and the
// metric of its routes are this plus its index, which no other link of the pod ever has.
const firstTable = 7000

func tableOf(link netlink.Link) int { return firstTable + link.Attrs().Index }

// route is one of a rail's routes in a pod.
type route struct {
	to      netip.Prefix
	gateway net.IP // nil for neighbours
}

// nodeRoutes lists all tables, since a node with several rails often keeps their routes in tables of their own.
func (p *pod) nodeRoutes() ([]netlink.Route, error) {
	wanted := &netlink.Route{Table: unix.RT_TABLE_UNSPEC, Type: unix.RTN_UNICAST}
	return p.node.RouteListFiltered(netlink.FAMILY_V4, wanted, netlink.RT_FILTER_TABLE|netlink.RT_FILTER_TYPE)
}

// routesFor returns a pod's routes on a rail: to its own subnet, and what follows from the node's routes over the parent.
func routesFor(rail hook.Rail, parent int, ofNode []netlink.Route) []route {
	routes := []route{{to: rail.Subnet(rail.Address)}}
	for _, r := range ofNode {
		gateway, overParent := gatewayOver(parent, r)
		to := toPrefix(r.Dst)
		switch {
		case !overParent:
		case rail.SharesSubnet(rail.Address):
			routes = append(routes, route{to, gateway})
		case to.Overlaps(rail.Hosts):
			routes = append(routes, route{rail.Scaled(to), gateway})
		}
	}
	return routes
}

// gatewayOver also finds a link among the next hops of a route with several.
func gatewayOver(link int, r netlink.Route) (gateway net.IP, found bool) {
	for _, hop := range r.MultiPath {
		if hop.LinkIndex == link {
			return hop.Gw, true
		}
	}
	return r.Gw, r.LinkIndex == link
}

// addRoutes has what is sent from the interface's address leave through it, also where rails share a subnet.
// The main table gets the routes too, for programs that bind to no address.
func (i *podInterface) addRoutes(ofNode []netlink.Route) error {
	table := tableOf(i.link)
	for _, r := range routesFor(i.rail, i.parent.Attrs().Index, ofNode) {
		if err := i.addRoute(r, table); err != nil {
			return err
		}
		// A default route would take the pod's other traffic, and the kernel has added the route to the subnet.
		if r.to.Bits() == 0 || r.to == i.address.Masked() {
			continue
		}
		if err := i.addRoute(r, unix.RT_TABLE_MAIN); err != nil {
			return err
		}
	}
	rule := ruleOf(i.link)
	rule.Src = toIPNet(netip.PrefixFrom(i.address.Addr(), i.address.Addr().BitLen()))
	if err := i.inside.RuleAdd(rule); err != nil {
		return fmt.Errorf("add the rule for %s: %w", i.address.Addr(), err)
	}
	return nil
}

func (i *podInterface) addRoute(r route, table int) error {
	added := &netlink.Route{LinkIndex: i.link.Attrs().Index, Dst: toIPNet(r.to), Table: table, Priority: tableOf(i.link), Scope: netlink.SCOPE_LINK}
	if r.gateway != nil {
		// The gateway is a neighbour of the node, and need not lie in the pod's subnet.
		added.Gw = r.gateway
		added.Scope = netlink.SCOPE_UNIVERSE
		added.Flags = int(netlink.FLAG_ONLINK)
	}
	// Several routes of the node can lead to one destination, and the first counts.
	if err := i.inside.RouteAdd(added); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("add the route to %s: %w", r.to, err)
	}
	return nil
}

func ruleOf(link netlink.Link) *netlink.Rule {
	rule := netlink.NewRule()
	rule.Family = netlink.FAMILY_V4
	rule.Priority = tableOf(link)
	rule.Table = tableOf(link)
	return rule
}

// removeRule removes the one thing that does not go with a link.
func (p *pod) removeRule(link netlink.Link) error {
	if err := p.inside.RuleDel(ruleOf(link)); err != nil && !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}
