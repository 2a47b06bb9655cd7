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
	"github.com/rdma-shared/rdma-shared-driver/pkg/hooktask"
)

// nameTemplate has the kernel choose the lowest number that is free in the pod. A full name would be refused if
// the node had a netdev of that name.
const nameTemplate = "rdma%d"

// podInterface is the interface of one rail. The hook fills it in step by step.
type podInterface struct {
	*pod
	rail   hooktask.Rail
	parent netlink.Link
	link   netlink.Link
	// nodeRoutes are those that the node uses on the rail, and mainRoutes are what they become in the pod's main table.
	nodeRoutes, mainRoutes []blocks.Route
	// address is the one that is being tried, and in the end the interface's.
	address netip.Addr
	// ports are those that have a GID of the interface.
	ports []port
}

func (i *podInterface) fail(failure hook.Failure, detail error) error {
	return &railError{rail: i.rail, failure: failure, detail: detail}
}

// isStackedOutside reports whether a link of a pod is stacked on a netdev of another namespace.
func isStackedOutside(link netlink.Link) bool {
	return slices.Contains([]string{"macvlan", "ipvlan", "macvtap", "ipvtap"}, link.Type()) && link.Attrs().NetNsID >= 0
}

func (i *podInterface) isOnParent(link netlink.Link) bool {
	return isStackedOutside(link) && link.Attrs().ParentIndex == i.parent.Attrs().Index
}

func (i *podInterface) isIPvlan() bool { return i.rail.Type == "ipvlan" }

// checkParent is given all addresses of the node. The CDI file can be stale, above all while the driver is away.
func (i *podInterface) checkParent(addresses []netlink.Addr) error {
	// The block belongs to whichever node has the address.
	isOurs := func(a netlink.Addr) bool {
		return a.LinkIndex == i.parent.Attrs().Index && routing.Prefix(a.IPNet) == i.rail.Address
	}
	if !slices.ContainsFunc(addresses, isOurs) {
		return i.fail(hook.ParentGone, fmt.Errorf("it had %s", i.rail.Address))
	}
	// A netdev that is down has lost its routes, and cannot ask who has an address. The pod would keep half a rail for life.
	if i.parent.Attrs().RawFlags&unix.IFF_RUNNING == 0 {
		return i.fail(hook.ParentDown, fmt.Errorf("its state is %s", i.parent.Attrs().OperState))
	}
	return nil
}

func (i *podInterface) create() error {
	switch err := i.addLink(); {
	case errors.Is(err, unix.EBUSY):
		return i.fail(hook.ParentBusy, err)
	case errors.Is(err, unix.EOPNOTSUPP):
		return i.fail(hook.TypeUnknown, fmt.Errorf("%s: %w", i.rail.Type, err))
	case err != nil:
		return i.fail(hook.Unexpected, err)
	default:
		return nil
	}
}

// addLink makes the link directly in the pod, where it ends with the namespace. It gets the parent's MTU from the kernel.
func (i *podInterface) addLink() error {
	attributes := netlink.NewLinkAttrs()
	attributes.Name = nameTemplate
	attributes.ParentIndex = i.parent.Attrs().Index
	attributes.Namespace = netlink.NsFd(i.namespace)
	attributes.Group = unfinished
	var link netlink.Link = &netlink.Macvlan{LinkAttrs: attributes, Mode: netlink.MACVLAN_MODE_BRIDGE}
	if i.isIPvlan() {
		link = &netlink.IPVlan{LinkAttrs: attributes, Mode: netlink.IPVLAN_MODE_L2}
	}
	if err := i.node.LinkAdd(link); err != nil {
		return err
	}
	links, err := netlist.RetryInterrupted(i.podLinks.LinkList)
	if err != nil {
		return err
	}
	made := slices.IndexFunc(links, i.isOnParent)
	if made < 0 {
		return errors.New("the new link is gone")
	}
	i.link = links[made]
	return i.configure()
}
