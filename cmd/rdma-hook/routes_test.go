package main

import (
	"fmt"
	"net"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/rdma-shared/rdma-shared-driver/internal/blocks"
	"github.com/rdma-shared/rdma-shared-driver/internal/hook"
)

func TestTheRoutesOfAPod(t *testing.T) {
	const parent = 5
	prefix := netip.MustParsePrefix
	via := func(to, gateway string, link int) netlink.Route {
		return netlink.Route{Dst: toIPNet(prefix(to)), Gw: net.ParseIP(gateway), LinkIndex: link}
	}
	overTwo := via("192.168.12.0/24", "", 0)
	overTwo.MultiPath = []*netlink.NexthopInfo{{LinkIndex: 6, Gw: net.ParseIP("192.168.11.1")}, {LinkIndex: parent, Gw: net.ParseIP("192.168.10.2")}}
	ofNode := []netlink.Route{
		via("192.168.20.0/24", "192.168.10.1", parent),
		via("192.168.21.0/24", "192.168.11.1", 6),
		via("172.16.0.0/12", "192.168.10.1", parent),
		via("0.0.0.0/0", "192.168.10.1", parent),
		overTwo,
	}
	for name, test := range map[string]struct{ hosts, pods, want string }{
		"elsewhere": {"192.168.0.0/16", "10.64.0.0/10",
			"10.66.128.0/18 <nil>, 10.69.0.0/18 192.168.10.1, 10.64.0.0/10 192.168.10.1, 10.67.0.0/18 192.168.10.2, "},
		"within the parent's subnet": {"192.168.10.0/28", "192.168.10.128/25",
			"192.168.10.0/24 <nil>, 192.168.20.0/24 192.168.10.1, 172.16.0.0/12 192.168.10.1, 0.0.0.0/0 192.168.10.1, 192.168.12.0/24 192.168.10.2, "},
	} {
		rail := hook.Rail{Address: prefix("192.168.10.7/24"), Range: blocks.Range{Hosts: prefix(test.hosts), Pods: prefix(test.pods)}}
		got := ""
		for _, r := range routesFor(rail, parent, ofNode) {
			got += fmt.Sprintf("%s %s, ", r.to, r.gateway)
		}
		if got != test.want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}
