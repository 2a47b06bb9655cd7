package pool_test

import (
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/pkg/config"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/shapes"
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
	return pool.Resolve(file.Config, host.Scan(h.Root), nil)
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
		if got := nodes(resolve(t, shapes.Named(t, test.host), test.keys).Pools[0]); got != test.want {
			t.Errorf("%s, %s: got %q, want %q", test.host, test.keys, got, test.want)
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
		h := shapes.Named(t, test.host)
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
