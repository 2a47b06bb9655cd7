package diagnosis_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/pkg/config"
	"github.com/rdma-shared/rdma-shared-driver/pkg/diagnosis"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/shapes"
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
	return diagnose(file, host.Scan(h.Root), nil)
}

func diagnose(file *config.File, h *host.Host, node *pool.Node) *pool.State {
	state := pool.Resolve(file.Config, h, node)
	state.Problems = slices.Concat(file.Warnings, diagnosis.Problems(state))
	return state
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
		h := shapes.Named(t, test.host)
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
