package host

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdma-shared/rdma-shared-driver/internal/netlist"
	"github.com/rdma-shared/rdma-shared-driver/internal/routing"
	"github.com/rdma-shared/rdma-shared-driver/pkg/blocks"
)

const (
	// addressDir is where a copied tree has a file with the addresses of each netdev, since sysfs has none.
	addressDir = "/addresses"
	// maxAddresses is how many of a netdev's addresses of each family count. So many fit in one read of such a file.
	maxAddresses = 12
)

// addNetwork gives each RoCE HCA its addresses, and the host what a pod's routes could collide with.
func (s *scanner) addNetwork() {
	if !slices.ContainsFunc(s.host.HCAs, func(hca HCA) bool { return hca.IsRoCE() }) {
		return
	}
	// The kubelet sets this variable in every pod, so it tells of one Service also to a driver without a token.
	s.host.APIServer, _ = netip.ParseAddr(os.Getenv("KUBERNETES_SERVICE_HOST"))
	if !isThisMachine(s.root + "/") {
		s.addRails(s.copiedAddresses, s.copiedRoutes)
		s.addARP(s.root, nil)
		return
	}
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	s.check(err)
	if err != nil {
		return
	}
	defer handle.Close()
	k := &kernel{tree: s.tree, handle: handle, indexes: map[string]int{}, enslaved: map[string]bool{}}
	k.all, err = netlist.RetryInterrupted(func() ([]netlink.Addr, error) { return handle.AddrList(nil, netlink.FAMILY_ALL) })
	s.check(err)
	s.addRails(k.addresses, k.routes)
	// Any /proc shows the settings of the reader's own network namespace, which is the node's.
	s.addARP("/", k.enslaved)
	s.host.Addresses = k.allAddresses()
	s.host.OtherRoutes = slices.Concat(k.otherRoutes(netlink.FAMILY_V4), k.otherRoutes(netlink.FAMILY_V6))
}

func (s *scanner) addRails(addressesOf func(Netdev) []netip.Prefix, routesOf func(Address) []blocks.Route) {
	routes := map[Address][]blocks.Route{}
	for i := range s.host.HCAs {
		hca := &s.host.HCAs[i]
		for _, netdev := range hca.Netdevs {
			if !hca.IsRoCE() || netdev.Role == RoleRepresentor {
				continue
			}
			for _, prefix := range firstOfEachFamily(addressesOf(netdev)) {
				address := Address{Netdev: netdev.Name, Prefix: prefix, Down: s.isDown(netdev.Name)}
				hca.Addresses = append(hca.Addresses, address)
				routes[address] = routesOf(address)
			}
		}
	}
	if len(routes) > 0 {
		s.host.Routes = routes
	}
}

// firstOfEachFamily sorts those of IPv6, since the kernel lists the newest first, and a rail is to keep its parent.
func firstOfEachFamily(prefixes []netip.Prefix) []netip.Prefix {
	ipv4 := slices.DeleteFunc(slices.Clone(prefixes), func(p netip.Prefix) bool { return p.Addr().Is6() })
	ipv6 := slices.DeleteFunc(prefixes, func(p netip.Prefix) bool { return p.Addr().Is4() || p.Addr().IsLinkLocalUnicast() })
	slices.SortFunc(ipv6, func(a, b netip.Prefix) int { return a.Addr().Compare(b.Addr()) })
	return slices.Concat(ipv4[:min(len(ipv4), maxAddresses)], ipv6[:min(len(ipv6), maxAddresses)])
}

// isDown is false for a driver that does not tell, and for a copied tree without the file.
func (s *scanner) isDown(netdev string) bool {
	return !slices.Contains([]string{"up", "unknown", ""}, s.read(netDir+"/"+netdev+"/operstate"))
}

func (s *scanner) copiedAddresses(netdev Netdev) (prefixes []netip.Prefix) {
	for _, text := range strings.Fields(s.read(addressDir + "/" + netdev.Name)) {
		if prefix, err := netip.ParsePrefix(text); err == nil {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}

// kernel reads this machine's network, for one scan.
type kernel struct {
	*tree
	handle *netlink.Handle
	all    []netlink.Addr
	// indexes are those of the RoCE HCAs' netdevs, by name.
	indexes map[string]int
	// enslaved has those of them that have a master. With an address of its own, such a netdev is in a VRF.
	enslaved map[string]bool
}

func (k *kernel) addresses(netdev Netdev) (prefixes []netip.Prefix) {
	link, err := k.handle.LinkByName(netdev.Name)
	k.check(err)
	if err != nil || netdev.Role == RoleStacked && !slices.Contains([]string{"bond", "team", "vlan"}, link.Type()) {
		return nil
	}
	k.indexes[netdev.Name] = link.Attrs().Index
	k.enslaved[netdev.Name] = link.Attrs().MasterIndex != 0
	for _, a := range k.all {
		if a.LinkIndex == link.Attrs().Index && isLasting(a) {
			prefixes = append(prefixes, routing.Prefix(a.IPNet))
		}
	}
	return prefixes
}

// isLasting reports whether an address can stand for its node on a rail. A second one in an IPv4 subnet often moves
// between nodes, and its block would move with it. On IPv6 the same flag marks a temporary address.
func isLasting(a netlink.Addr) bool {
	const passing = unix.IFA_F_SECONDARY | unix.IFA_F_TENTATIVE | unix.IFA_F_DADFAILED
	isOnItsWayOut := a.IP.To4() == nil && a.Flags&unix.IFA_F_DEPRECATED != 0
	return a.Scope != unix.RT_SCOPE_HOST && a.Flags&passing == 0 && !isOnItsWayOut
}

// allAddresses has each address once, though some CNI plugins put the same on every pod's link. It has only the first
// few of a netdev, since kube-proxy can put that of every Service on one.
func (k *kernel) allAddresses() (addresses []Address) {
	seen := map[netip.Prefix]bool{}
	counts := map[int]int{}
	for _, a := range k.all {
		prefix := routing.Prefix(a.IPNet)
		isLinkLocal := prefix.Addr().Is6() && prefix.Addr().IsLinkLocalUnicast()
		if a.Scope == unix.RT_SCOPE_HOST || isLinkLocal || seen[prefix] || counts[a.LinkIndex] == maxAddresses {
			continue
		}
		seen[prefix] = true
		counts[a.LinkIndex]++
		addresses = append(addresses, Address{Netdev: k.netdevOf(a), Prefix: prefix})
	}
	return addresses
}

// netdevOf asks the kernel for an IPv6 address, which has no label.
func (k *kernel) netdevOf(a netlink.Addr) string {
	if a.Label != "" {
		return a.Label
	}
	link, err := k.handle.LinkByIndex(a.LinkIndex)
	k.check(err)
	if err != nil {
		return "a netdev that has gone"
	}
	return link.Attrs().Name
}

// networkFiles returns what a capture holds of the RoCE netdevs' addresses, routes and ARP, by the file's name.
func networkFiles(h *Host) map[string]string {
	files := map[string]string{}
	// The HCAs below one bond have the same addresses.
	seen := map[Address]bool{}
	for _, hca := range h.HCAs {
		for _, address := range hca.Addresses {
			if !seen[address] {
				seen[address] = true
				files[addressDir+"/"+address.Netdev] += fmt.Sprintln(address.Prefix)
			}
		}
	}
	addRouteFiles(files, h)
	addARPFiles(files, h)
	return files
}
