package diagnosis_test

import (
	"strings"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/pkg/config"
	"github.com/rdma-shared/rdma-shared-driver/pkg/diagnosis"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/shapes"
)

// verdicts words all that a state says of its pools.
func verdicts(state *pool.State) string {
	var lines []string
	for _, p := range state.Pools {
		line := p.Name() + ": " + strings.Join(p.HCANames(), " ")
		if !p.Healthy() {
			line += " (unhealthy)"
		}
		lines = append(lines, line)
	}
	for _, skipped := range state.Skipped {
		lines = append(lines, skipped.Name+": "+diagnosis.WhySkipped(state, skipped))
	}
	for _, p := range state.Problems {
		lines = append(lines, p.Reason+": "+p.Message)
	}
	return strings.Join(lines, "\n")
}

func TestPoolsOfAFleet(t *testing.T) {
	const groups = `{resourceName: a, rdmaHcaMax: 1, nodeSelector: {fabric: ib, size: big}, devices: [ib0]},
		{resourceName: a, rdmaHcaMax: 1, nodeSelector: {fabric: ib}, devices: [ib1]},
		{resourceName: a, rdmaHcaMax: 1, nodeSelector: {spare: ""}, devices: [ib2]}`
	one := func(keys string) string { return "{resourceName: a, rdmaHcaMax: 1, " + keys + "}" }
	labelled := func(labels map[string]string) *pool.Node { return &pool.Node{Labels: labels} }
	cordon := func(names string) *pool.Node { return &pool.Node{Cordon: names} }
	remove := func(name string) func(*fakehost.Host) { return func(h *fakehost.Host) { h.Delete(name) } }
	down := func(h *fakehost.Host) { h.SetState("mlx5_1", fakehost.Down) }
	for _, test := range []struct {
		host, pools string
		node        *pool.Node
		spoil       func(*fakehost.Host)
		want        string
	}{
		{"three IB", groups, labelled(map[string]string{"fabric": "ib", "size": "big", "spare": ""}), nil, "rdma/a: mlx5_0"},
		{"three IB", groups, labelled(map[string]string{"fabric": "ib"}), nil, "rdma/a: mlx5_1"},
		{"three IB", groups, labelled(map[string]string{"spare": ""}), nil, "rdma/a: mlx5_2"},
		{"three IB", groups + "," + one("devices: [ib0, ib1]"), labelled(nil), nil, "rdma/a: mlx5_0 mlx5_1"},
		{"none", groups, labelled(map[string]string{"fabric": "roce"}), remove("/sys/class/infiniband"),
			`rdma/a: nodeSelector wants fabric=ib (found "roce"), fabric=ib (found "roce"), spare= (found no such label)`},
		{"three IB", groups + ", {resourceName: b, rdmaHcaMax: 1, devices: [ib0]}", nil, nil,
			"rdma/b: mlx5_0\nRDMALabelsUnknown: the node's labels are not known, and they decide on rdma/a"},

		{"none", one("optional: true"), nil, nil, "rdma/a: it is optional, and the host has no HCA"},
		{"EFA", one("optional: true, selectors: {vendors: [15b3]}"), nil, nil, "rdma/a: it is optional, and vendors wants 15b3, found 1d0f (on rdmap0s6)"},
		{"EFA", one("optional: true"), nil, nil, "rdma/a: rdmap0s6"},
		{"EFA", one("optional: true"), nil, remove("/dev/infiniband/uverbs0"), "rdma/a:  (unhealthy)\nRDMANoUverbs: "},
		{"EFA", one("optional: true"), nil, remove("/sys"), "rdma/a:  (unhealthy)\nRDMANoSysfs: "},
		{"EFA", one("optional: true"), cordon("rdmap0s6"), nil, "rdma/a:  (unhealthy)\nRDMAPoolEmpty: pool rdma/a is empty: all its HCAs are cordoned"},

		{"three IB", one(`exclude: {rdmaDevices: [mlx5_0], pciAddresses: ["12:00.0"], vendors: [8086]}`), nil, nil, "rdma/a: mlx5_1"},
		{"three IB", one(`devices: [ib0, ib1], exclude: {ifNames: "ib[1-9]"}`), nil, nil, "rdma/a: mlx5_0"},
		{"three IB", one("exclude: {linkTypes: IB}"), nil, nil,
			"rdma/a:  (unhealthy)\nRDMAPoolEmpty: pool rdma/a is empty: exclude leaves out all HCAs that match: mlx5_0, mlx5_1, mlx5_2"},

		{"three IB", one("minActiveHCAs: 3"), nil, nil, "rdma/a: mlx5_0 mlx5_1 mlx5_2"},
		{"three IB", one("minActiveHCAs: 3, requireActive: none"), nil, down, "rdma/a: mlx5_0 mlx5_1 mlx5_2 (unhealthy)\n" +
			"RDMAPoolUnhealthy: pool rdma/a is unhealthy: minActiveHCAs is 3, and the HCAs with an ACTIVE port are 2: mlx5_1 port 1 is DOWN\nRDMAPortDown: "},
		{"three IB", one("minActiveHCAs: 4, perHCA: true"), nil, nil, "rdma/a: mlx5_0 mlx5_1 mlx5_2 (unhealthy)\n" +
			"RDMAPoolUnhealthy: pool rdma/a is unhealthy: minActiveHCAs is 4, and the HCAs with an ACTIVE port are 3: the pool matches only 3"},
		{"three IB", one("minActiveHCAs: 3, perHCA: true"), nil, nil, "rdma/a: mlx5_0 mlx5_1 mlx5_2"},
		{"three IB", one("minActiveHCAs: 3"), cordon("ib1"), nil, "rdma/a: mlx5_0 mlx5_2 (unhealthy)\n" +
			"RDMAPoolUnhealthy: pool rdma/a is unhealthy: minActiveHCAs is 3, and the HCAs with an ACTIVE port are 2: mlx5_1 is cordoned"},

		{"three IB", one("requireActive: all"), cordon(" mlx5_0, 11:00.0,"), down, "rdma/a: mlx5_2"},
		{"LAG", one("perHCA: true"), cordon("bond0"), nil, "rdma/a:  (unhealthy)\nRDMAPoolUnhealthy: pool rdma/a is unhealthy: all its HCAs are cordoned"},
		{"three IB", one(""), cordon("mlx5_0,mlx5_1:1,mlx5_9"), nil,
			"rdma/a: mlx5_1 mlx5_2\n" + `RDMACordonUnmatched: the Node's annotation shared.dra.rdma/cordon names "mlx5_1:1", "mlx5_9", which matches no HCA`},
	} {
		h := shapes.Named(t, test.host)
		if test.spoil != nil {
			test.spoil(h)
		}
		file, err := config.Parse("c", []byte("configList: ["+test.pools+"]"))
		if err != nil {
			t.Fatal(err)
		}
		got := verdicts(diagnose(file, host.Scan(h.Root), test.node))
		// A want that ends in a reason stands for all that may follow.
		if got != test.want && (!strings.HasSuffix(test.want, ": ") || !strings.HasPrefix(got, test.want)) {
			t.Errorf("%s on %s with %+v:\ngot  %s\nwant %s", test.pools, test.host, test.node, got, test.want)
		}
	}
}

func TestNoHintNamesAnotherDevice(t *testing.T) {
	h := fakehost.IB(t, 12)
	for _, name := range []string{"mlx5_13", "mlx5_1x3", "mlx4_1", "mlx5_bond_1"} {
		state := resolve(t, h, `selectors: {rdmaDevices: ["`+name+`"]}`)
		if got := state.Problems[0].Remedy; got != "put one of the values found in rdmaDevices" {
			t.Errorf("%s: %s", name, got)
		}
	}
}
