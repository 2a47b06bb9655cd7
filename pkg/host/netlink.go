package host

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
)

// Watch calls changed, until ctx ends, whenever a scan may give a new result. It calls current for the
// latest scan, which may be nil. InfiniBand ports change state without any event: see PortsChanged.
func Watch(ctx context.Context, root string, current func() *Host, changed func()) error {
	if err := watch.Dirs(ctx, watch.Entries, changed, filepath.Join(root, devDir)); err != nil {
		return err
	}
	socket, err := subscribe()
	if err != nil {
		klog.FromContext(ctx).Error(err, "Cannot follow link events; changes of netdevs show at the next periodic update")
		return nil
	}
	context.AfterFunc(ctx, socket.Close)
	go func() {
		for ctx.Err() == nil {
			messages, _, err := socket.Receive()
			if err != nil {
				// The socket has overrun. It goes on working, but events were lost, so a scan is due.
				time.Sleep(200 * time.Millisecond)
			}
			if err != nil || slices.ContainsFunc(messages, func(m syscall.NetlinkMessage) bool { return matters(m, current()) }) {
				changed()
			}
		}
	}()
	return nil
}

func subscribe() (*nl.NetlinkSocket, error) {
	program, err := bpf.Assemble(dropPodLinks())
	if err != nil {
		return nil, err
	}
	var filter []unix.SockFilter
	for _, i := range program {
		filter = append(filter, unix.SockFilter{Code: i.Op, Jt: i.Jt, Jf: i.Jf, K: i.K})
	}
	socket, err := nl.Subscribe(unix.NETLINK_ROUTE, unix.RTNLGRP_LINK, unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV6_IFADDR)
	if err != nil {
		return nil, err
	}
	// The kernel clips this to net.core.rmem_max. It takes memory only while it is full.
	err = errors.Join(socket.SetReceiveBufferSize(8<<20, false),
		unix.SetsockoptSockFprog(socket.GetFd(), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}))
	if err != nil {
		socket.Close()
		return nil, err
	}
	return socket, nil
}

// matters reports whether an event can concern an HCA. The links that pods make all day cannot, nor can the addresses of Services.
func matters(message syscall.NetlinkMessage, host *Host) bool {
	if message.Header.Type == unix.RTM_NEWADDR || message.Header.Type == unix.RTM_DELADDR {
		link, err := netlink.LinkByIndex(int(nl.DeserializeIfAddrmsg(message.Data).Index))
		// A link that is gone raises an event of its own.
		return err == nil && hasNetdev(host, link.Attrs().Name)
	}
	link, err := netlink.LinkDeserialize((*unix.NlMsghdr)(&message.Header), message.Data)
	if err != nil || slices.Contains([]string{"device", "ipoib", "bond", "team", "vlan"}, link.Type()) {
		return true
	}
	return hasNetdev(host, link.Attrs().Name)
}

func hasNetdev(host *Host, name string) bool {
	return host != nil && slices.ContainsFunc(host.HCAs, func(hca HCA) bool {
		return slices.Contains(hca.NetdevNames(RoleOwn, RoleStacked), name)
	})
}

// SetLinkUp sets a netdev up. It does nothing for a copied tree, whose netdevs are not this machine's.
func SetLinkUp(root, name string) error {
	if !isThisMachine(root) {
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

// isThisMachine reports whether root has a real sysfs, and not a copy.
func isThisMachine(root string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(filepath.Join(root, "sys"), &stat) == nil && stat.Type == unix.SYSFS_MAGIC
}
