package host

import (
	"encoding/binary"
	"math"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// A filter returns how many bytes of the message to pass on.
var (
	keepEvent = bpf.RetConstant{Val: math.MaxUint32}
	dropEvent = bpf.RetConstant{Val: 0}
)

// filter is a classic BPF program.
type filter []bpf.Instruction

func (f *filter) do(instructions ...bpf.Instruction) { *f = append(*f, instructions...) }

// decide ends the program with a verdict if register A passes a test.
func (f *filter) decide(verdict bpf.RetConstant, test bpf.JumpTest, value uint32) {
	f.do(bpf.JumpIf{Cond: test, Val: value, SkipFalse: 1}, verdict)
}

// dropPodLinks has the kernel drop the events of veths and bridges, a burst of which would overrun the socket.
func dropPodLinks() []bpf.Instruction {
	var f filter

	// The family is the first byte after the netlink header. Only the events of addresses have AF_INET or AF_INET6.
	f.do(bpf.LoadAbsolute{Off: unix.SizeofNlMsghdr, Size: 1})
	f.decide(keepEvent, bpf.JumpEqual, unix.AF_INET)
	// Each link of a pod gets a link-local address. The scope is the fourth byte after the header.
	ofIPv6 := filter{bpf.LoadAbsolute{Off: unix.SizeofNlMsghdr + 3, Size: 1}}
	ofIPv6.decide(dropEvent, bpf.JumpEqual, unix.RT_SCOPE_LINK)
	ofIPv6.do(keepEvent)
	f.do(bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.AF_INET6, SkipFalse: uint8(len(ofIPv6))})
	f.do(ofIPv6...)
	// A bridge reports on its ports in messages of its own family, in which a veth looks like hardware.
	f.decide(dropEvent, bpf.JumpNotEqual, unix.AF_UNSPEC)

	// This extension looks for the attribute of type X from the offset A on. It puts the attribute's offset in A,
	// or 0 if there is none. Hardware has no IFLA_LINKINFO.
	f.do(
		bpf.LoadConstant{Dst: bpf.RegA, Val: unix.SizeofNlMsghdr + unix.SizeofIfInfomsg},
		bpf.LoadConstant{Dst: bpf.RegX, Val: unix.IFLA_LINKINFO},
		bpf.LoadExtension{Num: bpf.ExtNetlinkAttr},
	)
	f.decide(keepEvent, bpf.JumpEqual, 0)

	// This one looks inside the attribute at A, for the name of the link's kind.
	f.do(
		bpf.LoadConstant{Dst: bpf.RegX, Val: unix.IFLA_INFO_KIND},
		bpf.LoadExtension{Num: bpf.ExtNetlinkAttrNested},
	)
	f.decide(keepEvent, bpf.JumpEqual, 0)

	// A register holds four bytes, which are enough to tell these two names from all other kinds.
	f.do(
		bpf.TAX{},
		bpf.LoadIndirect{Off: unix.SizeofNlAttr, Size: 4},
	)
	f.decide(dropEvent, bpf.JumpEqual, binary.BigEndian.Uint32([]byte("veth")))
	f.decide(dropEvent, bpf.JumpEqual, binary.BigEndian.Uint32([]byte("brid")))
	return append(f, keepEvent)
}
