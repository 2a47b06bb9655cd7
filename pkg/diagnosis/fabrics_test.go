package diagnosis_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/internal/hook"
	"github.com/rdma-shared/rdma-shared-driver/pkg/config"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/shapes"
)

const (
	ipv4Entry = "addresses: [{hosts: 192.168.0.0/21, pods: 198.18.0.0/15}]"
	onIPv4    = "network: {" + ipv4Entry + "}"
	onIPv6    = "network: {addresses: [{hosts: fd00::/16}]}"
	arpIgnore = "/proc/sys/net/ipv4/conf/%s/arp_ignore"
)

// roceRails adds a RoCE HCA on ethN for each list of addresses.
func roceRails(addresses ...string) func(*fakehost.Host) {
	return func(h *fakehost.Host) {
		for i, list := range addresses {
			netdev := fmt.Sprint("eth", i)
			h.Add(hca{Name: fmt.Sprint("mlx5_", i), LinkLayer: "Ethernet", GIDs: 255, Netdevs: []string{netdev}})
			h.SetAddresses(netdev, strings.Fields(list)...)
		}
	}
}

// withFiles takes names and values in turn.
func withFiles(build func(*fakehost.Host), files ...string) func(*fakehost.Host) {
	return func(h *fakehost.Host) {
		build(h)
		for file := range slices.Chunk(files, 2) {
			h.Write(file[0], file[1])
		}
	}
}

func hardwareLAG(h *fakehost.Host) {
	h.Add(hca{Name: "mlx5_bond_1", Function: function{PCI: "0000:3b:00.0"}, LinkLayer: "Ethernet", Netdevs: []string{"eth0"}})
	h.AddNetdev(h.AddFunction(function{PCI: "0000:3b:00.1"}), "eth1", 1)
	h.Stack("bond1", "eth0", "eth1")
}

func softRoCEOnABond(h *fakehost.Host) {
	h.AddNetdev("/sys/devices/virtual", "eth0", 1)
	h.AddNetdev("/sys/devices/virtual", "eth1", 1)
	h.Stack("bond0", "eth0", "eth1")
	h.Write("/sys/class/net/bond0/bonding/mode", "802.3ad 4")
	h.Add(hca{Name: "rxe0", Parent: "bond0"})
}

// besideAFrontEnd has two rails of unknown rate, and an mlx5 NIC.
func besideAFrontEnd(vendor, driver string, frontEndHasRate bool) func(*fakehost.Host) {
	return func(h *fakehost.Host) {
		for _, name := range []string{"rail_0", "rail_1"} {
			h.Add(hca{Name: name, Function: function{Vendor: vendor, Device: "1002", Driver: driver}, LinkLayer: "Ethernet"})
			h.SetPort(name, "rate", "")
		}
		h.Add(shapes.RoCE("mlx5_0", "", "eth0"))
		if !frontEndHasRate {
			h.SetPort("mlx5_0", "rate", "")
		}
	}
}

func TestFabricsAndHostsAlsoFromACapture(t *testing.T) {
	oneSubnet := roceRails("10.0.0.1/24", "10.0.0.2/24")
	const class = "/sys/class/infiniband/mlx5_0/tc/1/traffic_class"
	for name, test := range map[string]struct {
		build  func(*fakehost.Host)
		keys   string
		shares int
		// want has a part of each problem.
		want []string
	}{
		"/31 with macvlan": {roceRails("192.168.0.1/31", "192.168.1.1/24"), onIPv4, 0,
			[]string{"rail (192.168.0.1/31 on eth0), where the switch sends only to the node's MAC address; set type: ipvlan"}},
		"/32 with macvlan": {roceRails("192.168.0.1/32"), onIPv4, 0, []string{"or take network out"}},
		"/31 with ipvlan":  {roceRails("192.168.0.1/31", "192.168.1.0/32"), "rdmaHcaMax: 64, network: {type: ipvlan, " + ipv4Entry + "}", 64, nil},

		"IPv6":                    {roceRails("fe80::1/64 fd00:1::7/64", "fd00:2::1/128 fd00:2::7/64"), "rdmaHcaMax: 62, " + onIPv6, 62, nil},
		"IPv6 takes more GIDs":    {roceRails("fd00:1::7/64"), onIPv6, 63, []string{"hold the addresses of at most 62 pods"}},
		"IPv6 with a long prefix": {roceRails("fd00:1::7/127"), onIPv6, 0, []string{"is empty", "a /64 or larger, and the HCA has fd00:1::7/127 on eth0"}},
		"IPv6 and IPv4 hosts":     {roceRails("fd00:1::7/64"), onIPv4, 0, []string{"is empty", "the HCA has fd00:1::7/64 on eth0"}},
		"link-local IPv4":         {roceRails("169.254.7.7/16"), "network: {addresses: [{hosts: 169.254.0.0/21, pods: 198.18.0.0/15}]}", 63, nil},

		"one subnet": {withFiles(oneSubnet, fmt.Sprintf(arpIgnore, "all"), "0", fmt.Sprintf(arpIgnore, "eth0"), "1"), "", 63,
			[]string{"rails eth0, eth1 in one subnet, 10.0.0.0/24, and they answer ARP for each other"}},
		"one subnet, set right":  {withFiles(oneSubnet, fmt.Sprintf(arpIgnore, "all"), "1", fmt.Sprintf(arpIgnore, "eth0"), "0"), "", 63, nil},
		"one subnet, filtered":   {withFiles(oneSubnet, fmt.Sprintf(arpIgnore, "all"), "0", "/proc/sys/net/ipv4/conf/all/arp_filter", "1"), "", 63, nil},
		"one subnet, not known":  {oneSubnet, "", 63, nil},
		"a subnet for each rail": {withFiles(roceRails("10.0.0.1/24", "10.0.1.1/24"), fmt.Sprintf(arpIgnore, "all"), "0"), "", 63, nil},

		"a sound bond":            {hardwareLAG, "", 63, nil},
		"a bond with a link down": {withFiles(hardwareLAG, "/sys/class/net/eth1/operstate", "down"), "", 63, []string{"mlx5_bond_1 is ACTIVE, but the link eth1 of its bond bond1 is down"}},
		"a link that its bond has given up": {withFiles(softRoCEOnABond, "/sys/class/net/eth0/bonding_slave/mii_status", "down"), "devices: [bond0]", 63,
			[]string{"the link eth0 of its bond bond0 is down"}},

		"ionic and mlx5": {besideAFrontEnd("1dd8", "ionic", false), "", 63, []string{`beside rail_0, rail_1 (ionic) it has mlx5_0 (mlx5_core), and NCCL takes all that it finds; add vendors: ["1dd8"]`}},
		"bnxt and mlx5":  {besideAFrontEnd("14e4", "bnxt_en", true), "", 63, []string{`add vendors: ["14e4"]`}},
		"only the rails": {besideAFrontEnd("1dd8", "ionic", true), `selectors: {vendors: ["1dd8"]}`, 63, nil},

		"Slingshot": {withFiles(roceRails(), "/dev/cxi0", ""), "", 0,
			[]string{"HPE Slingshot adapters are of a kind that this driver does not serve", "are not served; use the device plugin"}},
		"Slingshot in sysfs": {withFiles(roceRails(), "/sys/class/cxi/cxi0/dev", "234:0"), "", 0, []string{"does not serve", "are not served"}},

		"a class, and no dscp":    {withFiles(roceRails(""), class, "Global tclass=236"), "", 63, nil},
		"a class of that dscp":    {withFiles(roceRails(""), class, "Global tclass=104"), "dscp: 26", 63, nil},
		"a class for some":        {withFiles(roceRails(""), class, "dst_ip=10.0.0.1,tclass=16"), "dscp: 26", 63, nil},
		"a class of another dscp": {withFiles(roceRails(""), class, "Global tclass=236\ndst_ip=10.0.0.1,tclass=16"), "dscp: 26", 63, []string{"traffic class 236, which is DSCP 59; set dscp: 59"}},
	} {
		t.Run(name, func(t *testing.T) {
			original := fakehost.New(t)
			test.build(original)
			for _, h := range []*fakehost.Host{original, replayed(t, original)} {
				state := resolve(t, h, test.keys)
				if got := state.Pools[0].Shares(); got != test.shares || len(state.Problems) != len(test.want) {
					t.Fatalf("%d shares, and the problems %q", got, state.Problems)
				}
				for i, want := range test.want {
					if !strings.Contains(state.Problems[i].String(), want) {
						t.Errorf("%q is not in %q", want, state.Problems[i])
					}
				}
			}
		})
	}
}

func TestAPortsOwnTrafficClassIsShown(t *testing.T) {
	h := fakehost.New(t)
	withFiles(roceRails(""), "/sys/class/infiniband/mlx5_0/tc/1/traffic_class", "Global tclass=236")(h)
	checkReport(t, resolve(t, h, ""), "Port 1 of mlx5_0 sends all RoCE in the traffic class 236, which is DSCP 59")
}

func TestWhatAShareOfAnIPv6PoolGives(t *testing.T) {
	h := fakehost.New(t)
	roceRails("192.168.0.7/24 fd00:1::7/64")(h)
	state := resolve(t, h, "memlock: inherit, network: {addresses: [{hosts: fd00::/16}, {hosts: fd01::/16}]}")
	checkReport(t, state, `NCCL_IB_ADDR_FAMILY="AF_INET6"`, `NVSHMEM_IB_ADDR_FAMILY="AF_INET6"`, "(fd00:1::7/64), with an address of fd00:1::/64")
	task := state.Pools[0].Grant(state.Pools[0].Access).Task
	args := hook.Args(task)
	const want = "rdma-hook --memlock=0 --range=fd01::/16 --parent=eth0 --type=macvlan --address=fd00:1::7/64 --hosts=fd00::/16 --hca=mlx5_0"
	if read := hook.Parse(args); strings.Join(args, " ") != want || !read.Rails[0].Complete() || !slices.Equal(read.Ranges(), task.Ranges()) {
		t.Errorf("%q is read as %+v", args, read)
	}
}

func TestWhatAnIPv6RouteMayNotCover(t *testing.T) {
	file, err := config.Parse("c", []byte("configList: [{resourceName: a, rdmaHcaMax: 8, devices: [eth0], "+onIPv6+"}]"))
	if err != nil {
		t.Fatal(err)
	}
	h := fakehost.New(t)
	roceRails("fd00:1::7/64", "fd00:2::7/64")(h)
	h.SetRoute("fd00:1::7/64", "::/0", "fe80::1")
	prefix := netip.MustParsePrefix
	for want, change := range map[string]func(*host.Host, *pool.Node){
		"": func(h *host.Host, _ *pool.Node) {
			h.Addresses = []host.Address{{Netdev: "eth1", Prefix: prefix("fd00:2::7/64")}, {Netdev: "lo", Prefix: prefix("fd00:ff::7/128")}}
		},
		"the cluster's Services fd00:10:96::/112": func(_ *host.Host, n *pool.Node) { n.Services = []netip.Prefix{prefix("fd00:10:96::/112")} },
		"the node's fd00:9::7/64 on mgmt": func(h *host.Host, _ *pool.Node) {
			h.Addresses = []host.Address{{Netdev: "mgmt", Prefix: prefix("fd00:9::7/64")}}
		},
		"the node's route to fd00:10:244::/64": func(h *host.Host, _ *pool.Node) { h.OtherRoutes = []netip.Prefix{prefix("fd00:10:244::/64")} },
	} {
		scanned, node := host.Scan(h.Root), &pool.Node{}
		change(scanned, node)
		got := fmt.Sprint(diagnose(file, scanned, node).Problems)
		if want == "" && got != "[]" || want != "" && !strings.Contains(got, "would cut it off from "+want+"; narrow hosts") {
			t.Errorf("got %s, want %q", got, want)
		}
	}
}
