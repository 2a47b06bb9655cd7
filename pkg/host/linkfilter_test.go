package host

import (
	"testing"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// linkEvent returns an event of a link. Hardware has no kind.
func linkEvent(family int, kind string) []byte {
	event := nl.NewNetlinkRequest(unix.RTM_NEWLINK, 0)
	event.AddData(nl.NewIfInfomsg(family))
	if kind != "" {
		info := nl.NewRtAttr(unix.IFLA_LINKINFO, nil)
		info.AddRtAttr(unix.IFLA_INFO_KIND, nl.ZeroTerminated(kind))
		event.AddData(info)
	}
	return event.Serialize()
}

func addressEvent(family int, scope uint8) []byte {
	event := nl.NewNetlinkRequest(unix.RTM_NEWADDR, 0)
	message := nl.NewIfAddrmsg(family)
	message.Scope = scope
	event.AddData(message)
	return event.Serialize()
}

// The kernel runs a filter on any socket, so this needs no privilege and no real link.
func TestTheKernelDropsTheEventsOfPodLinks(t *testing.T) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(pair[0])
	defer unix.Close(pair[1])
	program, err := bpf.Assemble(dropPodLinks())
	if err != nil {
		t.Fatal(err)
	}
	var code []unix.SockFilter
	for _, i := range program {
		code = append(code, unix.SockFilter{Code: i.Op, Jt: i.Jt, Jf: i.Jf, K: i.K})
	}
	if err := unix.SetsockoptSockFprog(pair[1], unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]}); err != nil {
		t.Fatal(err)
	}
	for name, test := range map[string]struct {
		event []byte
		kept  bool
	}{
		"hardware":           {linkEvent(unix.AF_UNSPEC, ""), true},
		"a bond":             {linkEvent(unix.AF_UNSPEC, "bond"), true},
		"a veth":             {linkEvent(unix.AF_UNSPEC, "veth"), false},
		"a bridge":           {linkEvent(unix.AF_UNSPEC, "bridge"), false},
		"a port of a bridge": {linkEvent(unix.AF_BRIDGE, ""), false},

		"IPv4 of scope link": {addressEvent(unix.AF_INET, unix.RT_SCOPE_LINK), true},
		"global IPv6":        {addressEvent(unix.AF_INET6, unix.RT_SCOPE_UNIVERSE), true},
		"link-local IPv6":    {addressEvent(unix.AF_INET6, unix.RT_SCOPE_LINK), false},
	} {
		if _, err := unix.Write(pair[0], test.event); err != nil {
			t.Fatal(err)
		}
		n, err := unix.Read(pair[1], make([]byte, 256))
		if kept := n == len(test.event); kept != test.kept {
			t.Errorf("%s: read %d of %d bytes: %v", name, n, len(test.event), err)
		}
	}
}
