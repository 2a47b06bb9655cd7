package host

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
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
	if err := watch.Dirs(ctx, watch.Entries, changed, newTree(root).locate(devDir)); err != nil {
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
			if err != nil { // An overrun. The socket goes on, but events were lost.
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
	program, err := bpf.Assemble(dropPodLinks)
	if err != nil {
		return nil, err
	}
	var filter []unix.SockFilter
	for _, i := range program {
		filter = append(filter, unix.SockFilter{Code: i.Op, Jt: i.Jt, Jf: i.Jf, K: i.K})
	}
	socket, err := nl.Subscribe(unix.NETLINK_ROUTE, unix.RTNLGRP_LINK)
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

// dropPodLinks has the kernel drop the events of veths and bridges, a burst of which would overrun the socket.
// A bridge also reports on its ports, in messages of its own family in which a veth looks like hardware.
var dropPodLinks = []bpf.Instruction{
	bpf.LoadAbsolute{Off: unix.SizeofNlMsghdr, Size: 1}, // ifi_family
	bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: unix.AF_UNSPEC, SkipTrue: 12},
	bpf.LoadConstant{Dst: bpf.RegA, Val: unix.SizeofNlMsghdr + unix.SizeofIfInfomsg},
	bpf.LoadConstant{Dst: bpf.RegX, Val: unix.IFLA_LINKINFO},
	bpf.LoadExtension{Num: bpf.ExtNetlinkAttr}, // Finds the attribute X from the offset A on, or gives 0.
	bpf.JumpIf{Cond: bpf.JumpEqual, Val: 0, SkipTrue: 7},
	bpf.LoadConstant{Dst: bpf.RegX, Val: unix.IFLA_INFO_KIND},
	bpf.LoadExtension{Num: bpf.ExtNetlinkAttrNested},
	bpf.JumpIf{Cond: bpf.JumpEqual, Val: 0, SkipTrue: 4},
	bpf.TAX{},
	bpf.LoadIndirect{Off: unix.SizeofNlAttr, Size: 4},
	bpf.JumpIf{Cond: bpf.JumpEqual, Val: binary.BigEndian.Uint32([]byte("veth")), SkipTrue: 2},
	bpf.JumpIf{Cond: bpf.JumpEqual, Val: binary.BigEndian.Uint32([]byte("bridge")), SkipTrue: 1},
	bpf.RetConstant{Val: math.MaxUint32}, // keep
	bpf.RetConstant{Val: 0},              // drop
}

// matters reports whether a link event can concern an HCA. The links that pods make all day cannot.
func matters(message syscall.NetlinkMessage, host *Host) bool {
	link, err := netlink.LinkDeserialize((*unix.NlMsghdr)(&message.Header), message.Data)
	if err != nil || slices.Contains([]string{"device", "ipoib", "bond", "team", "vlan"}, link.Type()) {
		return true
	}
	return host != nil && slices.ContainsFunc(host.HCAs, func(hca HCA) bool {
		return slices.Contains(hca.NetdevNames(RoleOwn, RoleStacked), link.Attrs().Name)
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
