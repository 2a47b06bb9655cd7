package host

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
)

// Watch calls changed, until ctx ends, whenever a scan may give a new result. It calls current for the
// latest scan, which may be nil. InfiniBand ports change state without any event: see PortsChanged.
func Watch(ctx context.Context, root string, current func() *Host, changed func()) error {
	if err := watch.Dirs(ctx, watch.Entries, changed, newTree(root).locate(devDir)); err != nil {
		return err
	}
	updates, stop := subscribe(ctx)
	go func() {
		for updates != nil {
			for update := range updates {
				if matters(update, current()) {
					changed()
				}
			}
			// A subscription ends on any receive error, such as an overrun, and events are lost with it.
			stop()
			select {
			case <-ctx.Done():
				return
			case <-time.After(200 * time.Millisecond):
			}
			updates, stop = subscribe(ctx)
			changed()
		}
	}()
	return nil
}

// subscribe returns a nil channel where netlink cannot be used.
func subscribe(ctx context.Context) (<-chan netlink.LinkUpdate, context.CancelFunc) {
	ctx, stop := context.WithCancel(ctx)
	updates := make(chan netlink.LinkUpdate)
	// The large buffer lets a burst of veths pass without an overrun. It takes memory only while it is full.
	if err := netlink.LinkSubscribeWithOptions(updates, ctx.Done(), netlink.LinkSubscribeOptions{ReceiveBufferSize: 8 << 20}); err != nil {
		klog.FromContext(ctx).Error(err, "Cannot follow link events; changes of netdevs show at the next periodic update")
		stop()
		return nil, stop
	}
	return updates, stop
}

// matters reports whether a link event can concern an HCA. The links that pods make all day cannot.
func matters(update netlink.LinkUpdate, host *Host) bool {
	// A bridge reports on its ports in messages of its own family, in which a veth looks like hardware.
	if update.Family != unix.AF_UNSPEC || update.Type() == "bridge" {
		return false
	}
	if slices.Contains([]string{"device", "ipoib", "bond", "team", "vlan"}, update.Type()) {
		return true
	}
	return host != nil && slices.ContainsFunc(host.HCAs, func(hca HCA) bool {
		return slices.Contains(hca.NetdevNames(RoleOwn, RoleStacked), update.Attrs().Name)
	})
}

// SetLinkUp sets a netdev up. It does nothing for a copied tree, whose netdevs are not this machine's.
func SetLinkUp(root, name string) error {
	var stat unix.Statfs_t
	if unix.Statfs(newTree(root).locate("/sys"), &stat) != nil || stat.Type != unix.SYSFS_MAGIC {
		return nil
	}
	link, err := netlink.LinkByName(name)
	if err == nil && link.Attrs().RawFlags&unix.IFF_UP == 0 {
		err = netlink.LinkSetUp(link)
	}
	if err != nil {
		return fmt.Errorf("set %s up: %w", name, err)
	}
	return nil
}
