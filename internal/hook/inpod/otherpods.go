package inpod

import (
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/rdma-shared/rdma-shared-driver/internal/routing"
)

// addressesOfOtherPods returns the addresses of the interfaces' blocks that other pods of the node have.
//
// The kernel keeps addresses apart only on one parent. A block moves to another when the node's address does, or when
// the ranges change. Its pods stay behind, where no probe need reach them.
func (p *pod) addressesOfOtherPods(interfaces []*podInterface) (map[netip.Addr]bool, error) {
	namespaces, err := p.otherNamespaces()
	if err != nil {
		return nil, err
	}
	taken := map[netip.Addr]bool{}
	for _, path := range namespaces {
		for _, address := range p.railAddressesIn(path, interfaces) {
			taken[address] = true
		}
	}
	return taken, nil
}

// otherNamespaces returns a path for each network namespace that has a process, but for the node's and the pod's.
func (p *pod) otherNamespaces() (paths []string, err error) {
	seen := map[uint64]bool{}
	var stat unix.Stat_t
	for _, own := range []netns.NsHandle{p.nodeNamespace, p.namespace} {
		if err := unix.Fstat(int(own), &stat); err != nil {
			return nil, err
		}
		seen[stat.Ino] = true
	}
	processes, err := os.ReadDir("/proc")
	for _, process := range processes {
		path := "/proc/" + process.Name() + "/ns/net"
		if unix.Stat(path, &stat) == nil && !seen[stat.Ino] {
			seen[stat.Ino] = true
			paths = append(paths, path)
		}
	}
	return paths, err
}

// railAddressesIn returns nothing for a namespace that cannot be read. Pods end at any time, and the kernel and the
// probe still guard the address.
func (p *pod) railAddressesIn(path string, interfaces []*podInterface) (found []netip.Addr) {
	namespace, err := netns.GetFromPath(path)
	if err != nil {
		return nil
	}
	defer unix.Close(int(namespace))
	other, err := netlink.NewHandleAt(namespace, unix.NETLINK_ROUTE)
	if err != nil {
		return nil
	}
	defer other.Close()
	addresses, _ := listAddresses(other, nil, netlink.FAMILY_V4)
	for _, a := range addresses {
		address := routing.Prefix(a.IPNet).Addr()
		inBlock := slices.ContainsFunc(interfaces, func(i *podInterface) bool { return i.block().Contains(address) })
		if inBlock && p.isStackedOnNode(other, a.LinkIndex) {
			found = append(found, address)
		}
	}
	return found
}

// isStackedOnNode tells a rail from a link that a pod has made for itself, with which it could take any address.
func (p *pod) isStackedOnNode(other *netlink.Handle, index int) bool {
	link, err := other.LinkByIndex(index)
	if err != nil || !isStackedOutside(link) {
		return false
	}
	nodeID, err := other.GetNetNsIdByFd(int(p.nodeNamespace))
	return err == nil && nodeID == link.Attrs().NetNsID
}
