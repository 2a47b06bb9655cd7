package inpod

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdma-shared/rdma-shared-driver/internal/hook"
	"github.com/rdma-shared/rdma-shared-driver/internal/netlist"
	"github.com/rdma-shared/rdma-shared-driver/internal/routing"
	"github.com/rdma-shared/rdma-shared-driver/pkg/blocks"
)

const (
	// firstTable keeps clear of the low numbers that CNI plugins use. A link's table, the priority of its rule and the
	// metric of its routes are this plus its index, which no other link of the pod ever has.
	firstTable = 7000
	// mostOtherRoutes bounds the routes beside the fabric that a rail's own table gets. A parent with more has a router's table.
	mostOtherRoutes = 256
)

func tableOf(link netlink.Link) int { return firstTable + link.Attrs().Index }

// clusterAddresses returns the pod's addresses in the cluster's own network, which the driver may not know.
func (p *pod) clusterAddresses() (found []netip.Addr, err error) {
	links, err := netlist.RetryInterrupted(p.podLinks.LinkList)
	if err != nil {
		return nil, err
	}
	for _, link := range slices.DeleteFunc(links, isStackedOutside) {
		addresses, err := listAddresses(p.podLinks, link, netlink.FAMILY_ALL)
		if err != nil {
			return nil, err
		}
		for _, a := range addresses {
			found = append(found, routing.Prefix(a.IPNet).Addr())
		}
	}
	return found, nil
}

// planRoutes fails if a route would take traffic that is not the fabric's. The driver withholds such a pool, but the
// node's routes can have changed since it looked.
func (i *podInterface) planRoutes(ofCluster []netip.Addr) (err error) {
	ranges := i.task.Ranges()
	leadsToNodes := func(to netip.Prefix) bool {
		return slices.ContainsFunc(ranges, func(r blocks.Range) bool { return r.Hosts.Overlaps(to) })
	}
	onNode := routing.Rail{Node: i.node, Link: i.parent.Attrs().Index, Source: i.rail.Address.Addr()}
	if i.nodeRoutes, err = onNode.Routes(leadsToNodes, mostOtherRoutes); err != nil {
		return i.fail(hook.Unexpected, err)
	}
	i.mainRoutes = i.rail.FabricRoutes(i.rail.Address, i.nodeRoutes, ranges)

	avoid := slices.Clone(i.task.Avoid)
	for _, address := range ofCluster {
		if slices.ContainsFunc(ranges, func(r blocks.Range) bool { return r.AllPods().Contains(address) }) {
			avoid = append(avoid, blocks.Single(address))
		}
	}
	for _, route := range i.mainRoutes {
		if covered := slices.IndexFunc(avoid, route.To.Overlaps); covered >= 0 {
			return i.fail(hook.RouteCovers, fmt.Errorf("%s overlaps %s", route.To, avoid[covered]))
		}
	}
	return nil
}

// addRoutes fills the main table, for programs that bind to no address, and a table of the rail's own. That has what
// is sent from the interface's address leave through it, also where rails share a subnet.
func (i *podInterface) addRoutes() error {
	own := []blocks.Route{{To: i.rail.Subnet(i.rail.Address)}}
	own = append(own, i.mainRoutes...)
	if i.rail.SharesSubnet(i.rail.Address) {
		// Whoever can answer the node can answer the pod.
		own = append(own, i.nodeRoutes...)
	}
	seen := map[netip.Addr]bool{}
	for _, route := range i.mainRoutes {
		// rp_filter would drop the ARP of a gateway to which the pod has no route, and not every pod has a default one.
		if gateway := route.Gateway; gateway.Is4() && !seen[gateway] {
			seen[gateway] = true
			own = append(own, blocks.Route{To: blocks.Single(gateway)})
		}
	}
	for table, routes := range map[int][]blocks.Route{unix.RT_TABLE_MAIN: i.mainRoutes, tableOf(i.link): own} {
		for _, route := range routes {
			if err := i.addRoute(route, table); err != nil {
				return err
			}
		}
	}
	rule := ruleOf(i.link, routing.Family(i.address))
	rule.Src = routing.IPNet(blocks.Single(i.address))
	if err := i.podLinks.RuleAdd(rule); err != nil {
		return fmt.Errorf("add the rule for %s: %w", i.address, err)
	}
	return nil
}

func (i *podInterface) addRoute(r blocks.Route, table int) error {
	added := &netlink.Route{LinkIndex: i.link.Attrs().Index, Dst: routing.IPNet(r.To), Table: table, Priority: tableOf(i.link), Scope: netlink.SCOPE_LINK}
	if r.Gateway.IsValid() {
		i.setGateway(added, r)
	}
	// Several routes can lead to one destination, and the first counts.
	if err := i.podLinks.RouteAdd(added); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("add the route to %s: %w", r.To, err)
	}
	return nil
}

func (i *podInterface) setGateway(route *netlink.Route, r blocks.Route) {
	route.Scope = netlink.SCOPE_UNIVERSE
	if r.To.Addr().Is4() && r.Gateway.Is6() {
		route.Via = &netlink.Via{AddrFamily: netlink.FAMILY_V6, Addr: r.Gateway.AsSlice()}
	} else {
		route.Gw = r.Gateway.AsSlice()
	}
	// The gateway is a neighbour of the node, and need not lie in the pod's subnet. IPv6 refuses that flag for a
	// gateway that another rail reaches too, so it gets the flag only where nothing else would do.
	isKnownNeighbour := r.Gateway.Is6() && (r.Gateway.IsLinkLocalUnicast() || i.rail.Address.Contains(r.Gateway))
	if !isKnownNeighbour {
		route.Flags = int(netlink.FLAG_ONLINK)
	}
}

func ruleOf(link netlink.Link, family int) *netlink.Rule {
	rule := netlink.NewRule()
	rule.Family = family
	rule.Priority = tableOf(link)
	rule.Table = tableOf(link)
	return rule
}

// removeRule removes the one thing that does not go with a link.
func (p *pod) removeRule(link netlink.Link) error {
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		// A kernel without IPv6 knows no rule of that family.
		err := p.podLinks.RuleDel(ruleOf(link, family))
		if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EAFNOSUPPORT) {
			return err
		}
	}
	return nil
}
