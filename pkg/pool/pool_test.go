package pool_test

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/pkg/config"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/test/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/shapes"
)

type (
	hca      = fakehost.HCA
	function = fakehost.Function
)

func resolve(t *testing.T, h *fakehost.Host, keys string) *pool.State {
	t.Helper()
	if !strings.Contains(keys, "rdmaHcaMax") {
		keys = "rdmaHcaMax: 63, " + keys
	}
	file, err := config.ParseWithDefaultAccess("c", []byte("configList: [{resourceName: a, "+keys+"}]"), api.AccessFull)
	if err != nil {
		t.Fatal(err)
	}
	return pool.Resolve(file, host.Scan(h.Root))
}

func roce(name, pci string, netdevs ...string) hca {
	return hca{Name: name, Function: function{PCI: pci}, LinkLayer: "Ethernet", Netdevs: netdevs, NoIssm: true}
}

// hosts are made-up hosts by name.
var hosts = map[string]func(h *fakehost.Host){
	"none": func(*fakehost.Host) {},
	"three IB": func(h *fakehost.Host) {
		for i := range 3 {
			h.Add(hca{Name: fmt.Sprint("mlx5_", i), Netdevs: []string{fmt.Sprint("ib", i)}})
		}
	},
	"RoCE": func(h *fakehost.Host) {
		port := roce("mlx5_0", "0000:3b:00.0", "ens1f0")
		port.GIDs = 256
		h.Add(port)
		h.AddNetdev(h.AddFunction(function{PCI: "0000:01:00.0", Vendor: "8086", Driver: "igb"}), "eno1", 1)
	},
	"EFA": func(h *fakehost.Host) {
		h.Add(hca{Name: "rdmap0s6", Function: function{Vendor: "1d0f", Driver: "efa"}, LinkLayer: "Unknown", NoUmad: true})
	},
	"cloud VM": func(h *fakehost.Host) {
		h.Add(hca{Name: "mlx5_ib0", Function: function{PCI: "0101:00:00.1", VF: true}})
		h.Add(hca{Name: "mlx5_an0", Function: function{PCI: "a1b2:00:02.1", VF: true}, LinkLayer: "Ethernet", Netdevs: []string{"enP1s1"}})
		h.Stack("eth0", "enP1s1")
	},
	"LAG": func(h *fakehost.Host) {
		h.Add(roce("mlx5_bond_0", "0000:3b:00.0", "ens1f0"))
		h.AddNetdev(h.AddFunction(function{PCI: "0000:3b:00.1"}), "ens1f1", 1)
		h.Stack("bond0", "ens1f0", "ens1f1")
		h.Stack("bond0.7", "bond0")
		h.Stack("bond0.7.9", "bond0.7")
		h.Write("/sys/class/infiniband/mlx5_bond_0/ports/1/gid_attrs/ndevs/0", "bond0")
	},
	"bond of two cards": func(h *fakehost.Host) {
		h.Add(roce("mlx5_0", "0000:3b:00.0", "eth0"))
		h.Add(roce("mlx5_1", "0000:5e:00.0", "eth1"))
		h.Stack("eth1.7", "eth1")
		h.Stack("bond0", "eth0", "eth1.7")
	},
	"two ports": func(h *fakehost.Host) {
		device := h.Add(hca{Name: "mlx4_0", Ports: []string{fakehost.Active, fakehost.Init}, Netdevs: []string{"ib0", "ib1"}})
		h.Write(h.AddNetdev(device, "a-child", 32)+"/parent", "ib1")
	},
	"partitions": func(h *fakehost.Host) {
		for i := range 3 {
			h.Add(hca{Name: fmt.Sprint("mlx5_", i), Netdevs: []string{fmt.Sprint("ib", i)}})
		}
		h.Write(h.AddChild("ib0.8001", "ib0")+"/parent", "ib0")
		h.AddChild("storage", "ib1")
		h.AddChild("ib2.8002", "ib2")
		h.Stack("bond0", "storage", "ib2.8002")
	},
	"switchdev": func(h *fakehost.Host) {
		device := h.Add(roce("mlx5_0", "0000:3b:00.0", "p0"))
		h.Write(device+"/net/p0/phys_port_name", "p0")
		h.Write(h.AddNetdev(device, "eth5", 1)+"/phys_port_name", "pf0sf2")
		sf := roce("mlx5_2", "0000:3b:00.0", "enp59s0f0s2")
		sf.SF = 2
		h.Add(sf)
	},
	"qib": func(h *fakehost.Host) {
		h.Write(h.Add(hca{Name: "qib0", Function: function{Vendor: "1077", Driver: "ib_qib"}, Netdevs: []string{"ib0"}})+"/class", "0x0c0600")
	},
	"soft-RoCE": func(h *fakehost.Host) {
		h.AddNetdev(h.AddFunction(function{Vendor: "1af4", Driver: "virtio-pci"})+"/virtio1", "eth0", 1)
		h.Add(hca{Name: "rxe0", Parent: "eth0", NoUmad: true})
	},
	"siw": func(h *fakehost.Host) {
		h.Add(hca{Name: "siw0", LinkLayer: "Ethernet", Netdevs: []string{"eth0", "eth1"}, NoUmad: true, GIDs: 1})
		h.Write("/sys/class/infiniband/siw0/node_desc", "Software iWARP stack")
		h.Write("/sys/class/infiniband/siw0/ports/1/gid_attrs/ndevs/0", "eth1")
	},
	"erdma": func(h *fakehost.Host) {
		h.Add(hca{Name: "erdma_0", LinkLayer: "Ethernet", NoUmad: true})
		h.AddNetdev(h.AddFunction(function{PCI: "0000:00:05.0"})+"/virtio1", "eth0", 1)
		h.Write("/sys/class/infiniband/erdma_0/ports/1/gid_attrs/ndevs/0", "eth0")
	},
	"Omni-Path": func(h *fakehost.Host) {
		for _, name := range []string{"hfi1_0", "hfi1_1"} {
			h.Add(hca{Name: name, Function: function{Driver: "hfi1"}, NoUmad: true})
			h.Node("/dev/"+name, 0o666)
		}
	},
	"renamed Omni-Path": func(h *fakehost.Host) {
		h.Add(hca{Name: "opap24s0", Function: function{Driver: "hfi1"}, NoUmad: true})
		h.Node("/dev/hfi1_0", 0o666)
		h.Node("/dev/hfi1_diagpkt0", 0o600)
	},
	"twelve ports": func(h *fakehost.Host) {
		h.Add(hca{Name: "mlx5_0", NoUmad: true, Ports: slices.Repeat([]string{fakehost.Down, fakehost.Down, fakehost.Active}, 4)})
	},
	"B200":             shapes.HGXB200,
	"ConnectX-8":       shapes.ConnectX8,
	"EFA and ConnectX": shapes.EFABesideConnectX,
	"rails and an uplink": func(h *fakehost.Host) {
		h.Add(hca{Name: "mlx5_0"})
		h.Add(hca{Name: "mlx5_1"})
		h.Add(roce("mlx5_2", "0000:3b:00.0", "em0"))
	},
	"small tables": func(h *fakehost.Host) {
		h.Add(hca{Name: "mlx5_0", LinkLayer: "Ethernet", GIDs: 128})
		h.Add(hca{Name: "irdma0", LinkLayer: "Ethernet", GIDs: 32})
		h.Write("/sys/class/infiniband/irdma0/ports/1/gid_attrs/types/0", "RoCE v2")
	},
	"ice": func(h *fakehost.Host) {
		h.Add(hca{Name: "irdma0", Function: function{Vendor: "8086", Driver: "ice"}, LinkLayer: "Ethernet", Netdevs: []string{"eth0"}})
	},
}

func makeHost(t *testing.T, name string) *fakehost.Host {
	h := fakehost.New(t)
	if name == "switchdev PF" {
		shapes.Switchdev(t, h)
		return h
	}
	hosts[name](h)
	return h
}

func nodes(p pool.Pool) string {
	var names []string
	for _, node := range p.Grant(api.AccessFull).Nodes {
		names = append(names, path.Base(node.Path))
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func TestWhatAPodGets(t *testing.T) {
	for _, test := range []struct{ host, keys, want string }{
		{"three IB", "devices: [ib0, ib1]", "issm0 issm1 rdma_cm umad0 umad1 uverbs0 uverbs1"},
		{"three IB", `access: mad, selectors: {rdmaDevices: ["mlx5_[!01]"]}`, "rdma_cm umad2 uverbs2"},
		{"three IB", `access: verbs, selectors: {pciAddresses: ["11:00.0"], drivers: [mlx5-core]}`, "rdma_cm uverbs1"},
		{"three IB", "access: verbs", "rdma_cm uverbs0 uverbs1 uverbs2"},
		{"RoCE", "selectors: {vendors: [15b3]}", "rdma_cm umad0 uverbs0"},
		{"RoCE", `selectors: {vendors: ["0x15b3"], deviceIDs: [1017], linkTypes: [RoCE], ifNames: [ens1f*]}`, "rdma_cm umad0 uverbs0"},
		{"RoCE", "devices: [eno1]", ""},
		{"EFA", "selectors: {vendors: [1d0f]}", "rdma_cm uverbs0"},
		{"cloud VM", "selectors: {linkTypes: [IB], functionTypes: [vf]}", "issm0 rdma_cm umad0 uverbs0"},
		{"cloud VM", "devices: [eth0]", "issm1 rdma_cm umad1 uverbs1"},
		{"cloud VM", "selectors: {functionTypes: [pf]}", ""},
		{"LAG", "devices: [bond0]", "rdma_cm umad0 uverbs0"},
		{"LAG", "devices: [bond0.7.9]", "rdma_cm umad0 uverbs0"},
		{"LAG", "devices: [ens1f1]", "rdma_cm umad0 uverbs0"},
		{"bond of two cards", "devices: [bond0]", "rdma_cm umad0 umad1 uverbs0 uverbs1"},
		{"bond of two cards", "devices: [eth1]", "rdma_cm umad1 uverbs1"},
		{"two ports", "devices: [ib1]", "issm0 issm1 rdma_cm umad0 umad1 uverbs0"},
		{"two ports", "devices: [a-child], access: verbs", "rdma_cm uverbs0"},
		{"partitions", "devices: [ib0.8001], access: verbs", "rdma_cm uverbs0"},
		{"partitions", "devices: [storage@ib1], access: verbs", "rdma_cm uverbs1"},
		{"partitions", "devices: [bond0], access: verbs", "rdma_cm uverbs1 uverbs2"},
		{"switchdev", "devices: [enp59s0f0s2]", "rdma_cm umad1 uverbs1"},
		{"switchdev", "selectors: {functionTypes: [sf]}", "rdma_cm umad1 uverbs1"},
		{"switchdev", "selectors: {vendors: [15b3]}", "rdma_cm umad0 uverbs0"},
		{"switchdev", "", "rdma_cm umad0 uverbs0"},
		{"switchdev", "devices: [eth*]", ""},
		{"B200", "access: verbs", "rdma_cm uverbs0 uverbs1 uverbs2 uverbs3 uverbs4 uverbs5 uverbs6 uverbs7"},
		{"B200", "access: verbs, devices: [ib1*]", "rdma_cm uverbs1"},
		{"B200", "access: verbs, devices: [ib1, ib10]", "rdma_cm uverbs1 uverbs10"},
		{"B200", `access: verbs, selectors: {pciAddresses: ["05:00.0"]}`, "rdma_cm uverbs8"},
		{"ConnectX-8", "devices: [ib0]", "issm2 issm3 issm4 issm5 rdma_cm umad0 umad2 umad3 umad4 umad5 uverbs0"},
		{"ConnectX-8", "devices: [ib1], access: mad", "rdma_cm umad1 umad6 umad7 umad8 umad9 uverbs1"},
		{"ConnectX-8", "access: verbs", "rdma_cm uverbs0 uverbs1"},
		{"switchdev PF", "selectors: {vendors: [15b3]}", "rdma_cm umad0 uverbs1"},
		{"switchdev PF", "devices: [p0]", "rdma_cm uverbs0"},
		{"qib", "devices: [ib0]", "issm0 rdma_cm umad0 uverbs0"},
		{"soft-RoCE", "selectors: {ifNames: [eth0], vendors: [1af4], drivers: [virtio-pci]}", "rdma_cm uverbs0"},
		{"soft-RoCE", "", "rdma_cm uverbs0"},
		{"soft-RoCE", "selectors: {vendors: [1af4]}", ""},
		{"siw", "selectors: {ifNames: [eth1], functionTypes: [virtual]}", "rdma_cm uverbs0"},
		{"siw", "devices: [eth0]", ""},
		{"erdma", "devices: [eth0]", "rdma_cm uverbs0"},
		{"Omni-Path", "selectors: {drivers: [hfi1], rdmaDevices: [hfi1_1]}", "hfi1_1 rdma_cm uverbs1"},
		{"renamed Omni-Path", "selectors: {drivers: [hfi1]}", "hfi1_0 rdma_cm uverbs0"},
	} {
		if got := nodes(resolve(t, makeHost(t, test.host), test.keys).Pools[0]); got != test.want {
			t.Errorf("%s, %s: got %q, want %q", test.host, test.keys, got, test.want)
		}
	}
}

func TestProblems(t *testing.T) {
	remove := func(name string) func(*fakehost.Host) { return func(h *fakehost.Host) { h.Delete(name) } }
	for _, test := range []struct {
		host, keys string
		spoil      func(*fakehost.Host)
		shares     int
		want       []string // a part of each problem
	}{
		{"RoCE", "", nil, 63, nil},
		{"siw", "", nil, 63, nil},
		{"three IB", "devices: [ib0, ib7]", nil, 63, nil},
		{"RoCE", "rdmaHcaMax: 64", nil, 64, []string{"256 GIDs hold the addresses of at most 63 pods; lower rdmaHcaMax to 63"}},
		{"RoCE", "rdmaHcaMax: 0", nil, 0, []string{"rdmaHcaMax is absent or 0"}},
		{"RoCE", "devices: [ens1f0]", remove("/dev/infiniband/rdma_cm"), 63, []string{"modprobe rdma_ucm"}},
		{"three IB", "", remove("/sys/class/infiniband_mad"), 63, []string{`no umad node for mlx5_0, mlx5_1, mlx5_2, so pods cannot query the fabric; run "modprobe ib_umad"`}},
		{"three IB", "access: verbs", remove("/sys/class/infiniband_mad"), 63, nil},
		{"EFA", "", nil, 63, nil},
		{"RoCE", "", remove("/dev/infiniband/uverbs0"), 0, []string{"HCA mlx5_0 has no uverbs node", "modprobe ib_uverbs"}},
		{"RoCE", "", func(h *fakehost.Host) { h.Write("/sys/module/ib_core/parameters/netns_mode", "N") }, 0, []string{"netns_mode=1", "is empty: the RDMA namespace mode is exclusive"}},
		{"none", "", remove("/sys/class/infiniband"), 0, []string{"ib_core is not loaded", "the host has no HCA"}},
		{"none", "", remove("/sys"), 0, []string{"--host-root", "the host has no HCA"}},
		{"ice", "selectors: {vendors: [8086], drivers: [irdma]}", nil, 0, []string{"drivers wants irdma, found ice (on irdma0)"}},
		{"three IB", "devices: [mlx5_0]", nil, 0, []string{`ifNames wants mlx5_0, found ib0, ib1, ib2 (on mlx5_0, mlx5_1, mlx5_2); "mlx5_0" is an RDMA device, not a netdev: put it in selectors.rdmaDevices`}},
		{"three IB", "selectors: {rdmaDevices: [ib0]}", nil, 0, []string{"put it in selectors.ifNames"}},
		{"three IB", "devices: [ib0, bi1x, IB1]", nil, 63, []string{`did you mean "ib1" for "IB1"?`}},
		{"RoCE", "devices: [ens1fo]", nil, 0, []string{`did you mean "ens1f0"`}},
		{"EFA", "devices: [ib0]", nil, 0, []string{"have no netdev"}},
		{"switchdev", "devices: [eth5]", nil, 0, []string{"is a representor"}},
		{"soft-RoCE", "selectors: {vendors: [1af4]}", nil, 0, []string{"join only through ifNames"}},
		{"B200", "", nil, 63, nil},
		{"B200", "devices: [ib9*]", nil, 0, []string{"all that match reach no other host: mlx5_9 (an NVSwitch management function)"}},
		{"ConnectX-8", "devices: [ib0]", nil, 63, nil},
		{"switchdev PF", "devices: [p0], requireActive: all", nil, 63, nil},
		{"EFA and ConnectX", "", nil, 63, []string{`beside its EFA HCAs it has mlx5_0, mlx5_1 (InfiniBand), and NCCL takes all that it finds; add "drivers: [efa]"`}},
		{"rails and an uplink", "", nil, 63, []string{`it has mlx5_2 (Ethernet), and NCCL takes all that it finds; add "linkTypes: [infiniband]"`}},
		{"rails and an uplink", "devices: [ib0]", nil, 0, []string{"(mlx5_0, mlx5_1) have no netdev without IPoIB: select them with linkTypes"}},
		{"three IB", "selectors: {functionTypes: [vf]}", nil, 0, []string{"a VF inside a VM has none"}},
		{"small tables", "selectors: {rdmaDevices: [mlx5_0]}", nil, 63, []string{"128 GIDs hold the addresses of at most 31 pods"}},
		{"small tables", "", nil, 63, []string{"32 GIDs hold the addresses of at most 15 pods"}},
		{"three IB", `selectors: {rdmaDevices: ["mlx5_3:1"]}`, nil, 0, []string{`drop the port, and write "mlx5_3"`}},
		{"three IB", `selectors: {rdmaDevices: ["^mlx5_1"]}`, nil, 0, []string{`put "mlx5_1" in exclude.rdmaDevices`}},
		{"three IB", `selectors: {rdmaDevices: ["mlx5_*", "!mlx5_1:1"]}`, nil, 63, []string{`put "mlx5_1" in exclude.rdmaDevices`}},
		{"three IB", `selectors: {rdmaDevices: ["=mlx5_1"]}`, nil, 0, []string{`a name is exact already: write "mlx5_1"`}},
		{"three IB", `selectors: {rdmaDevices: [mlx5]}`, nil, 0, []string{`write "mlx5*"`}},
		{"three IB", `exclude: {rdmaDevices: ["mlx5_1:1"], ifNames: [mlx5_2]}`, nil, 63, []string{"put it in exclude.rdmaDevices", "drop the port"}},
		{"two ports", "", nil, 63, []string{"port 2 of mlx4_0 is INIT; the link is up, so check that a subnet manager"}},
		{"two ports", "requireActive: all", nil, 63, []string{"is unhealthy: requireActive is all, and mlx4_0 port 2 is INIT", "port 2"}},
	} {
		h := makeHost(t, test.host)
		if test.spoil != nil {
			test.spoil(h)
		}
		state := resolve(t, h, test.keys)
		ok := state.Pools[0].Shares() == test.shares && len(state.Problems) == len(test.want)
		for i := 0; ok && i < len(test.want); i++ {
			ok = strings.Contains(state.Problems[i].String(), test.want[i])
		}
		if !ok {
			t.Errorf("%s, %s: got %d shares and %q, want %d and %q", test.host, test.keys, state.Pools[0].Shares(), state.Problems, test.shares, test.want)
		}
	}
}

func TestHealth(t *testing.T) {
	for _, test := range []struct {
		host, keys, state string // of mlx5_0's first port
		want              bool
	}{
		{"twelve ports", "", fakehost.Down, true},
		{"twelve ports", "requireActive: all", fakehost.Active, false},
		{"RoCE", "", fakehost.Down, false},
		{"B200", "devices: [ib0, ib8*]", fakehost.Down, false},
		{"RoCE", "requireActive: none", fakehost.Down, true},
		{"RoCE", "requireActive: all", "", true},
		{"three IB", "", fakehost.Init, true},
		{"three IB", "perHCA: true", fakehost.Init, false},
	} {
		h := makeHost(t, test.host)
		h.SetState("mlx5_0", test.state)
		if got := resolve(t, h, test.keys).Pools[0].Healthy(); got != test.want {
			t.Errorf("%+v: got %t", test, got)
		}
	}
}

// Claims and checkpoints hold this name.
func TestIDIsStable(t *testing.T) {
	p := pool.Pool{Pool: api.Pool{ResourcePrefix: "mellanox", ResourceName: "hca_a"}}
	if got := p.ID(); got != "hca-a-da0e8297" {
		t.Error(got)
	}
}
