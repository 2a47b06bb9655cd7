package cli

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
	"github.com/rdma-shared/rdma-shared-driver/pkg/blocks"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakefleet"
)

// fleetWithAddresses has three nodes of two rails. pattern has places for the rail's number and the node's. Without
// hosts, the pool has no network.
func fleetWithAddresses(t *testing.T, pattern, hosts, pods string) *fakeapi.Server {
	var entry blocks.Range
	entry.Hosts, _ = netip.ParsePrefix(hosts)
	entry.Pods, _ = netip.ParsePrefix(pods)
	describe := func(node int, r *report.Report) {
		r.Pools[0].RdmaHcaMax = 63
		network := &report.Network{Type: api.Macvlan, Addresses: []report.Range{report.Range(entry)}}
		for rail := range r.HCAs {
			parent := report.Address{Netdev: fmt.Sprint("eth", rail), Prefix: netip.MustParsePrefix(fmt.Sprintf(pattern, rail, 2*node+1))}
			r.HCAs[rail].Addresses = []report.Address{parent}
			if entry.IsValid() {
				block := entry.Block(parent.Prefix.Addr())
				network.Rails = append(network.Rails, report.Rail{HCA: r.HCAs[rail].Name, Parent: parent.Netdev, Address: parent.Prefix.String(), Block: block.String()})
				r.Pools[0].Network = network
			}
		}
	}
	return fakefleet.Start(t, fakefleet.Options{Nodes: 3, Rails: 2, Report: describe}).Server
}

func TestTheRoutesThatAFabricNeeds(t *testing.T) {
	subnets := fleetWithAddresses(t, "192.168.%d.%d/24", "192.168.0.0/21", "198.18.0.0/15")
	prints(t, subnets, "addresses rdma/roce", "node-1 mlx5_1 eth1 192.168.1.3/24 198.18.64.0/18 198.18.64.192/26",
		"NEXT HOP 198.18.0.0/18 192.168.0.0/24 on-link 198.18.64.0/18 192.168.1.0/24 on-link")
	prints(t, subnets, "addresses rdma/roce -o json", `"routes": [ { "to": "198.18.0.0/18", "link": "192.168.0.0/24" }, {`)

	links := fleetWithAddresses(t, "192.168.%d.%d/31", "192.168.0.0/21", "198.18.0.0/15")
	prints(t, links, "addresses rdma/roce", "198.18.0.64/26 192.168.0.0/31 192.168.0.1 198.18.0.192/26 192.168.0.2/31 192.168.0.3", "!on-link")

	prints(t, fleetWithAddresses(t, "fd00:%d:%d::7/64", "fd00::/16", ""), "addresses rdma/roce", "fd00:1:3::7/64 fd00:1:3::/64", "needs no further route")
	prints(t, fleetWithAddresses(t, "10.%d.0.%d/16", "", ""), "addresses rdma/roce", "has no network", "--suggest RANGE")
	prints(t, subnets, "addresses rdma/rocf", "did you mean rdma/roce")
}

func TestWhoseAnAddressIs(t *testing.T) {
	ipv4 := fleetWithAddresses(t, "192.168.%d.%d/24", "192.168.0.0/21", "198.18.0.0/15")
	for _, test := range []struct {
		server        *fakeapi.Server
		address, want string
		rows, status  int
	}{
		{ipv4, "198.18.64.200", "node-1 mlx5_1", 1, 0},
		{ipv4, "0000:0000:0000:0000:0000:ffff:c612:40c8", "node-1 mlx5_1", 1, 0},
		{ipv4, "192.168.0.5", "node-2 mlx5_0", 1, 0},
		{ipv4, "198.19.0.1", "no node gives 198.19.0.1 to pods", 0, 1},
		{ipv4, "gpu-7", "is not an address", 0, 1},
		{fleetWithAddresses(t, "fd00:%d:%d::7/64", "fd00::/16", ""), "fd00:1:3::abcd", "node-1 mlx5_1", 1, 0},
		{fleetWithAddresses(t, "fd00:%d::%d/64", "fd00::/16", ""), "fd00:1::abcd", "does not tell which it is", 3, 1},
	} {
		out, err := rdma(t, test.server, "addresses rdma/roce --of "+test.address)
		if !strings.Contains(strings.Join(strings.Fields(out), " "), test.want) || strings.Count(out, "mlx5_") != test.rows || ExitStatus(err) != test.status {
			t.Errorf("%s: %v\n%s", test.address, err, out)
		}
	}
}

func TestASuggestionIsConfig(t *testing.T) {
	prints(t, fleetWithAddresses(t, "10.%d.0.%d/24", "", ""), "addresses rdma/roce --suggest 198.18.0.0/15",
		"63 shares on each of 512 addresses. The nodes have 6 now",
		"network: type: macvlan addresses: - {hosts: 10.0.0.0/24, pods: 198.18.0.0/18} - {hosts: 10.1.0.0/24, pods: 198.18.64.0/18}")
	prints(t, fleetWithAddresses(t, "10.0.%d.%d/31", "10.0.0.0/23", "198.18.0.0/16"), "addresses rdma/roce --suggest 198.18.0.0/15",
		"type: ipvlan", "running pods may have addresses that this gives to other nodes")

	ipv6 := fleetWithAddresses(t, "fd00:%d:%d::7/64", "", "")
	prints(t, ipv6, "addresses rdma/roce --suggest fd00::/8", `- {hosts: "fd00::/24"}`)
	prints(t, ipv6, "addresses rdma/roce --suggest 198.18.0.0/15", "no RoCE HCA of the pool has an address of that range's family")
	prints(t, fleetWithAddresses(t, "10.%d.0.%d/24", "", ""), "addresses rdma/roce --suggest 127.0.0.0/8", "overlaps the reserved range")
	prints(t, ipv6, "addresses rdma/roce --suggest 198.18.0.1/15", "give 198.18.0.0/15")
}
