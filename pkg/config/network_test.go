package config

import (
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/api"
)

func parseNetworks(networks ...string) (*File, error) {
	text := "configList:"
	for i, network := range networks {
		text += fmt.Sprintf("\n- {resourceName: p%d, rdmaHcaMax: 63, network: %s}", i, network)
	}
	return Parse("c", []byte(text))
}

func ranges(hosts, pods string) string {
	return fmt.Sprintf("{addresses: [{hosts: %q, pods: %q}]}", hosts, pods)
}

var usualNetwork = ranges("192.168.0.0/16", "10.64.0.0/10")

func TestANetworkAsPeopleTypeIt(t *testing.T) {
	want := &api.Network{Type: api.Macvlan, GIDView: true, Addresses: []api.AddressRange{
		{Hosts: netip.MustParsePrefix("192.168.0.0/16"), Pods: netip.MustParsePrefix("10.64.0.0/10")}}}
	for _, typed := range []string{
		usualNetwork,
		ranges(" 192.168.0.0/16 ", "10.64.0.0/10\t"),
		"{Type: MACVLAN, Addresses: {Hosts: 192.168.0.0/16, PODS: 10.64.0.0/10}}",
	} {
		// The second pool shows that identical entries may repeat.
		file, err := parseNetworks(typed, usualNetwork)
		if err != nil || !reflect.DeepEqual(file.Pools[0].Network, want) {
			t.Errorf("%s: %+v, %v", typed, file, err)
		}
	}
}

func TestIPv6AsPeopleTypeIt(t *testing.T) {
	want := []api.AddressRange{{Hosts: netip.MustParsePrefix("fd00::/16")}}
	for _, entry := range []string{`{hosts: "fd00::/16"}`, "{hosts: fd00::/16}", "{hosts: FD00:0000::/16}", "{hosts: fd00::/16, pods: null}"} {
		// Pools can differ in their family, and IPv6 entries can overlap.
		file, err := parseNetworks("{addresses: ["+entry+"]}", usualNetwork, "{addresses: [{hosts: fd00:1::/32}]}")
		if err != nil || !reflect.DeepEqual(file.Pools[0].Network.Addresses, want) {
			t.Errorf("%s: %+v, %v", entry, file, err)
		}
	}
}

func TestABadNetworkGetsItsLineAndARemedy(t *testing.T) {
	for network, want := range map[string]string{
		"":                                     "is not a map",
		"macvlan":                              "with the keys type, addresses",
		"{type: ipvlan}":                       "write addresses: [{hosts:",
		"{type: sriov, addresses: []}":         "write one of [macvlan ipvlan]",
		"{adresses: []}":                       "use type or addresses",
		"{addresses: [10.0.0.0/8]}":            "with the keys hosts, pods",
		"{addresses: [{hosts: 10.0.0.0/16}]}":  "needs both hosts and pods",
		ranges("172.16.0.1", "10.0.0.0/10"):    "and the length of its prefix",
		ranges("172.16.0.0/33", "10.0.0.0/10"): "is not a range of addresses",
		ranges("172.16.1.7/16", "10.0.0.0/10"): "write 172.16.0.0/16",
		ranges("172.16.0.0/16", "127.0.0.0/8"): "which is reserved",
		ranges("172.16.0.0/16", "10.0.0.0/12"): "make pods a /10 or larger, or hosts smaller, or lower rdmaHcaMax to 16",
		ranges("172.16.0.0/16", "10.0.0.0/24"): "has 0 addresses for each one",
		ranges("10.1.0.0/16", "10.0.0.0/10"):   "pods 10.0.0.0/10 overlaps hosts 10.1.0.0/16",

		ranges("fd00::/64", "fd01::/48"):           "pods: hosts fd00::/64 is IPv6, where a pod takes an address in its node's /64",
		ranges("fd00::/64", "10.0.0.0/10"):         "leave pods out",
		ranges("172.16.0.0/16", "fd01::/48"):       "fd01::/48 is IPv6, and hosts 172.16.0.0/16 is IPv4",
		"{addresses: [{pods: 10.0.0.0/10}]}":       "an entry needs hosts",
		"{addresses: [{hosts: fd00:1::/112}]}":     "write fd00:1::/64, or a shorter prefix",
		"{addresses: [{hosts: fd00:1::7/64}]}":     "write fd00:1::/64, or make the prefix longer",
		"{addresses: [{hosts: fe80::/64}]}":        "overlaps fe80::/10, which is reserved",
		"{addresses: [{hosts: '::/0'}]}":           "which is reserved",
		"{addresses: [{hosts: 'fd00::%eth0/16'}]}": "is not a range of addresses",

		"{addresses: [{hosts: fd00::/16}, {hosts: 172.16.0.0/24, pods: 10.0.0.0/18}]}": "addresses[1]: hosts 172.16.0.0/24 and the earlier hosts fd00::/16 mix IPv4 and IPv6",
		"{addresses: [{hosts: 172.16.0.0/24, pods: 10.0.0.0/18}, {hosts: fd00::/16}]}": "put the others in a pool of their own",

		ranges("172.16.0.0/16", "10.0.0.0/8"):     "overlaps pods 10.64.0.0/10 of configList[0].network.addresses[0]",
		ranges("172.16.0.0/24", "192.168.0.0/18"): "overlaps hosts 192.168.0.0/16 of configList[0]",
		ranges("10.65.0.0/24", "172.16.0.0/18"):   "hosts 10.65.0.0/24 overlaps pods 10.64.0.0/10",
	} {
		_, err := parseNetworks(usualNetwork, network)
		if got := fmt.Sprint(err); !strings.Contains(got, want) || !strings.HasPrefix(got, "c: line 3: configList[1].network") {
			t.Errorf("%s: got %s, want %s", network, got, want)
		}
	}
}

func TestTheNumberOfRangesIsLimited(t *testing.T) {
	var entries []string
	for i := range MaxRanges + 1 {
		entries = append(entries, fmt.Sprintf("{hosts: 172.16.0.0/30, pods: 10.%d.%d.0/24}", i/256, i%256))
	}
	_, err := parseNetworks("{addresses: [" + strings.Join(entries, ", ") + "]}")
	if got := fmt.Sprint(err); !strings.Contains(got, "addresses[1024]: there are more different entries than the limit of 1024") {
		t.Error(got)
	}
}
