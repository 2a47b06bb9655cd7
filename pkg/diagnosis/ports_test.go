package diagnosis_test

import (
	"bytes"
	"fmt"
	"path"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/rdma-shared/rdma-shared-driver/internal/agent/reporting"
	"github.com/rdma-shared/rdma-shared-driver/pkg/config"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/shapes"
)

type (
	made = *fakehost.Host
	link = fakehost.Link
)

// addAt adds an ACTIVE HCA of a device ID, a link layer and a rate.
func addAt(h made, name, deviceID, linkLayer string, gigabits int) {
	h.Add(hca{Name: name, Function: function{Device: deviceID}, LinkLayer: linkLayer})
	h.SetRate(name, gigabits)
}

func rails(h made, linkLayer string, rates ...int) {
	for i, rate := range rates {
		addAt(h, fmt.Sprint("mlx5_", i), "1021", linkLayer, rate)
	}
}

// pfAndVFs adds mlx5_0 on pf0, and a VF in each state.
func pfAndVFs(h made, linkLayer, pfState string, vfStates ...string) {
	h.Add(hca{Name: "mlx5_0", Function: function{PCI: "0000:3b:00.0"}, LinkLayer: linkLayer, Netdevs: []string{"pf0"}, Ports: []string{pfState}})
	for i, state := range vfStates {
		vf := function{PCI: fmt.Sprint("0000:3b:00.", i+2), Device: "1018", VF: true}
		h.Add(hca{Name: fmt.Sprint("mlx5_", i+2), Function: vf, LinkLayer: linkLayer, Ports: []string{state}})
	}
}

func addNIC(h made, pci, vendor, driver, netdev string) {
	h.AddNetdev(h.AddFunction(function{PCI: pci, Vendor: vendor, Driver: driver}), netdev, 1)
}

func pensando(h made) {
	h.Add(hca{Name: "mlx5_0"})
	addNIC(h, "0000:c1:00.0", "1dd8", "ionic", "enp193s0")
}

// inSlot adds mlx5_0, which can do 32 GT/s x16, with a link as it is, below a port that can do so much.
func inSlot(current, slot link) func(made) {
	return func(h made) {
		device := h.Add(hca{Name: "mlx5_0"})
		h.SetPCIe(device, current, link{Speed: 32, Width: 16})
		if slot != (link{}) {
			h.SetPCIe(path.Dir(device), current, slot)
		}
	}
}

func withoutGIDs(netdevs ...string) func(made) {
	return func(h made) {
		h.Add(hca{Name: "mlx5_0", LinkLayer: "Ethernet", Netdevs: netdevs, GIDs: 256})
		h.SetPort("mlx5_0", "gids/0", fakehost.ZeroGID)
	}
}

func TestPortsAndMixedPools(t *testing.T) {
	const ib, ether = "InfiniBand", "Ethernet"
	const active, down = fakehost.Active, fakehost.Down
	gen5, gen4, narrow := link{Speed: 32, Width: 16}, link{Speed: 16, Width: 16}, link{Speed: 32, Width: 8}
	for _, test := range []struct {
		name string
		fill func(made)
		keys string
		want []string // a part of each problem, after its reason
	}{
		{"a rail beside two ports that are down", func(h made) {
			rails(h, ib, 100)
			h.Add(hca{Name: "mlx5_1", LinkLayer: ether, Ports: []string{down}})
			h.Add(hca{Name: "mlx5_2", LinkLayer: ether, Ports: []string{down}})
		}, "", []string{`RDMAMixedFabrics: add "linkTypes: [infiniband]"`, "RDMAPortDown: mlx5_1", "RDMAPortDown: mlx5_2"}},
		{"a RoCE rail beside two ports with no subnet manager", func(h made) {
			rails(h, ether, 100)
			h.Add(hca{Name: "mlx5_1", Ports: []string{fakehost.Init}})
			h.Add(hca{Name: "mlx5_2", Ports: []string{fakehost.Init}})
		}, "", []string{`RDMAMixedFabrics: add "linkTypes: [ether]"`, "RDMAPortDown: mlx5_1", "RDMAPortDown: mlx5_2"}},
		{"a rail beside two front-end ports", func(h made) {
			rails(h, ib, 400)
			addAt(h, "mlx5_1", "101f", ether, 25)
			addAt(h, "mlx5_2", "101f", ether, 25)
		}, "", []string{`RDMAMixedFabrics: add "linkTypes: [infiniband]"`}},
		{"a rail beside a faster port without GIDs", func(h made) {
			withoutGIDs()(h)
			addAt(h, "mlx4_0", "1003", ib, 56)
		}, "", []string{`RDMAMixedFabrics: add "linkTypes: [infiniband]"`, "RDMANoGID: mlx5_0"}},

		{"no netdev and no GID", withoutGIDs(), "", []string{"RDMANoGID: port 1 of mlx5_0 is ACTIVE, but has no netdev and its GIDs are all zero"}},
		{"a netdev and no GID", withoutGIDs("eth0"), "", []string{"RDMANoGID: give eth0 an address"}},
		{"a GID at a late index", func(h made) {
			withoutGIDs()(h)
			h.SetPort("mlx5_0", "gids/200", "0000:0000:0000:0000:0000:ffff:0a00:0001")
		}, "", nil},
		{"the empty GID files of an early capture", func(h made) {
			withoutGIDs()(h)
			h.SetPort("mlx5_0", "gids/0", "")
		}, "", nil},
		{"no GID, and down", func(h made) {
			withoutGIDs("eth0")(h)
			h.SetState("mlx5_0", down)
		}, "requireActive: none", []string{"RDMAPortDown: set its netdev up"}},

		{"a NIC by its driver", pensando, "selectors: {drivers: [ionic]}", []string{`RDMAPoolEmpty: has no RDMA device: 0000:c1:00.0 (ionic); run "modprobe ionic_rdma"`}},
		{"a NIC by its vendor", pensando, "selectors: {vendors: [1dd8]}", []string{"RDMAPoolEmpty: modprobe ionic_rdma"}},
		{"a NIC by its netdev", pensando, "devices: [enp193s0]", []string{"RDMAPoolEmpty: modprobe ionic_rdma"}},
		{"a NIC by its RDMA name", pensando, "selectors: {rdmaDevices: [ionic_*]}", []string{"RDMAPoolEmpty: modprobe ionic_rdma"}},
		{"a NIC and an excluded HCA", pensando, "exclude: {vendors: [15b3]}", []string{"RDMAPoolEmpty: exclude leaves out all HCAs that match"}},
		{"a NIC and an HCA", pensando, "selectors: {drivers: [ionic, mlx5_core]}", []string{"RDMAModuleMissing: modprobe ionic_rdma"}},
		{"a NIC that nobody asks for", pensando, "", nil},
		{"a NIC that does not match", pensando, "selectors: {drivers: [efa]}", []string{"RDMAPoolEmpty: drivers wants efa, found mlx5_core"}},
		{"only a NIC", func(h made) { addNIC(h, "0000:c1:00.0", "14e4", "bnxt_en", "eth0") }, "", []string{"RDMANoHCA: no device", "RDMAPoolEmpty: modprobe bnxt_re"}},
		{"a NIC whose module is loaded", func(h made) {
			pensando(h)
			h.Write("/sys/module/ionic_rdma/refcnt", "0")
		}, "selectors: {drivers: [ionic]}", []string{"RDMAPoolEmpty: ionic_rdma is loaded, so turn RDMA on"}},
		{"the second function of a LAG", shapes.Fill["LAG"], `selectors: {pciAddresses: ["3b:00.1"]}`, []string{"RDMAPoolEmpty: found 0000:3b:00.0"}},

		{"a VF that is down", func(h made) { pfAndVFs(h, ib, active, down, active) }, "selectors: {functionTypes: [vf]}",
			[]string{`RDMAPortDown: its PF mlx5_0 is ACTIVE: set the VF's link state with "ip link set pf0 vf N state auto", give it a node and a port GUID`}},
		{"a RoCE VF that is down", func(h made) { pfAndVFs(h, ether, active, down, active) }, "selectors: {functionTypes: [vf]}",
			[]string{"RDMAPortDown: is ACTIVE: set the VF's netdev up"}},
		{"a VF whose PF is down", func(h made) { pfAndVFs(h, ib, down, down) }, "requireActive: none, selectors: {functionTypes: [vf]}",
			[]string{"RDMAPortDown: its PF mlx5_0 is DOWN too, so start there: check the cable"}},
		{"a PF and its VFs", func(h made) { pfAndVFs(h, ib, active, active, active) }, "",
			[]string{`RDMAMixedFunctions: mlx5_2, mlx5_3 (of mlx5_0), and NCCL takes all that it finds; add "functionTypes: [pf]"`}},
		{"a PF and its subfunction", shapes.Fill["switchdev"], "selectors: {rdmaDevices: [mlx5_*]}", []string{"RDMAMixedFunctions: mlx5_2 (of mlx5_0)"}},
		{"a PF and another's VFs", func(h made) {
			pfAndVFs(h, ib, active, active)
			h.Add(hca{Name: "other"})
		}, "exclude: {rdmaDevices: [mlx5_0]}", nil},

		{"rails and a front-end NIC", func(h made) {
			rails(h, ether, 400, 400)
			addAt(h, "mlx5_2", "101f", ether, 25)
		}, "", []string{`RDMAMixedRates: beside its HCAs of 400 Gb/s it has mlx5_2 (25 Gb/s), and NCCL takes all that it finds; add deviceIDs: ["1021"]`}},
		{"rails and one faster NIC", func(h made) {
			rails(h, ether, 200, 200, 200)
			addAt(h, "mlx5_3", "a2dc", ether, 400)
		}, "", []string{"RDMAMixedRates: it has mlx5_3 (400 Gb/s)"}},
		{"a rail and a front-end NIC with many VFs", func(h made) {
			pfAndVFs(h, ether, active, active, active, active, active, active)
			addAt(h, "rail", "1021", ether, 400)
		}, "", []string{`RDMAMixedRates: add deviceIDs: ["1021"]`, "RDMAMixedFunctions: (of mlx5_0)"}},
		{"two models at one rate", func(h made) {
			rails(h, ib, 200)
			addAt(h, "mlx5_1", "101b", ib, 200)
		}, "", nil},

		{"a slow rail", func(h made) { rails(h, ib, 400, 200, 400) }, "", []string{"RDMAPortSlow: port 1 of mlx5_1 runs at 200 Gb/s, and another of the same device ID in pool rdma/a at 400"}},
		{"a slow one of the same model, perHCA", func(h made) { rails(h, ether, 400, 25) }, "perHCA: true", []string{"RDMAPortSlow: exclude: {rdmaDevices: [mlx5_1]}"}},
		{"a slow one outside the pool", func(h made) { rails(h, ib, 400, 200) }, "selectors: {rdmaDevices: [mlx5_1]}", nil},
		{"all below minRate", func(h made) { rails(h, ib, 200) }, "minRate: 400",
			[]string{"RDMAPoolUnhealthy: mlx5_0 port 1 runs at 200 Gb/s, below minRate", "RDMAPortSlow: the minRate of pool rdma/a is 400"}},
		{"the rate of a port that is down", func(h made) {
			rails(h, ib, 400, 10)
			h.SetState("mlx5_1", down)
		}, "minRate: 400", []string{"RDMAPortDown: mlx5_1"}},
		{"a rate that cannot be read", func(h made) {
			rails(h, ib, 400, 400)
			h.SetPort("mlx5_1", "rate", "NaN Gb/sec")
		}, "minRate: 400, requireActive: all", nil},

		{"a full PCIe link", inSlot(gen5, gen5), "", nil},
		{"a narrow one", inSlot(narrow, gen5), "", []string{"RDMAPCIeDegraded: the PCIe link of mlx5_0 runs at 32 GT/s x8, and both of its ends can do 32 GT/s x16"}},
		{"a slow one", inSlot(gen4, gen5), "", []string{"RDMAPCIeDegraded: runs at 16 GT/s x16"}},
		{"an older slot", inSlot(gen4, gen4), "", nil},
		{"a narrower slot", inSlot(narrow, narrow), "", nil},
		{"a slot that does not tell", inSlot(narrow, link{}), "", nil},
		{"a width that the kernel does not know", inSlot(narrow, link{Speed: 32, Width: 255}), "", nil},
		{"a narrow link above the card's own switch", func(h made) {
			const port = "/sys/devices/pci0000:00/0000:00:01.0"
			device := h.Add(hca{Name: "mlx5_0", Function: function{PCIeRoot: "pci0000:00/0000:00:01.0/0000:01:00.0"}})
			h.SetPCIe(device, gen5, gen5)
			h.SetPCIe(path.Dir(device), gen5, gen5)
			h.SetPCIe(port+"/0000:01:00.0", narrow, gen5)
			h.SetPCIe(port, narrow, gen5)
		}, "", []string{"RDMAPCIeDegraded: the PCIe link of the switch 0000:01:00.0, above mlx5_0, runs at 32 GT/s x8"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			h := fakehost.New(t)
			test.fill(h)
			problems := resolve(t, h, test.keys).Problems
			ok := len(problems) == len(test.want)
			for i := 0; ok && i < len(problems); i++ {
				reason, part, _ := strings.Cut(test.want[i], ": ")
				ok = problems[i].Reason == reason && strings.Contains(problems[i].String(), part)
			}
			if !ok {
				t.Errorf("got %q, want %q", problems, test.want)
			}
			if diff := cmp.Diff(problems, resolve(t, replayed(t, h), test.keys).Problems); diff != "" {
				t.Errorf("the problems of a capture differ:\n%s", diff)
			}
		})
	}
}

func replayed(t *testing.T, h made) made {
	var archive bytes.Buffer
	if err := host.Capture(h.Root, &archive); err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	if err := host.Replay(&archive, dir); err != nil {
		t.Fatal(err)
	}
	return &fakehost.Host{Root: dir}
}

// mlx5_0 is well. mlx5_1 has half its rate, and has gone down twice.
func TestMinRateAndMaxFlapsCountAPortAsNotActive(t *testing.T) {
	h := fakehost.New(t)
	rails(h, "InfiniBand", 400, 200)
	scanned := host.Scan(h.Root)
	scanned.HCAs[1].Ports[0].Flaps = 2
	for keys, want := range map[string]bool{
		"requireActive: all":               true,
		"requireActive: all, minRate: 200": true,
		"requireActive: all, minRate: 201": false,
		"requireActive: all, maxFlaps: 2":  true,
		"requireActive: all, maxFlaps: 1":  false,
		"minRate: 400, maxFlaps: 0":        true,
		"minRate: 401":                     false,
		"minActiveHCAs: 2, minRate: 400":   false,
		"minActiveHCAs: 2, maxFlaps: 0":    false,
		"perHCA: true, maxFlaps: 1":        false,
	} {
		file, err := config.Parse("c", []byte("configList: [{resourceName: a, rdmaHcaMax: 1, "+keys+"}]"))
		if err != nil {
			t.Fatal(err)
		}
		p := pool.Resolve(file.Config, scanned, nil).Pools[0]
		if p.Healthy() != want || len(p.HCAs) != 2 {
			t.Errorf("%s: healthy is %t, with the members %v", keys, p.Healthy(), p.HCANames())
		}
		if p.PerHCA && p.IsUnhealthyAlone(p.HCAs[0]) {
			t.Errorf("%s: the other HCA is unhealthy too", keys)
		}
	}
}

func TestTheReportHasTheFactsOfABugReport(t *testing.T) {
	h := fakehost.New(t)
	inSlot(link{Speed: 16, Width: 16}, link{Speed: 16, Width: 16})(h)
	h.Add(hca{Name: "mlx5_1", LinkLayer: "Ethernet", Netdevs: []string{"eth0"}})
	h.Write("/sys/class/infiniband/mlx5_0/fw_ver", "28.39.1002")
	h.Write("/sys/class/infiniband_verbs/uverbs0/abi_version", "1")
	h.Write("/sys/class/net/eth0/mtu", "9000")
	h.Write("/sys/module/nvidia_peermem/refcnt", "0")
	for index, key := range []string{"0x7fff", "0x0000", "0x8001", "0x0002", "0x8000", "0x80a0"} {
		h.SetPort("mlx5_0", fmt.Sprint("pkeys/", index), key)
	}
	for _, source := range []made{h, replayed(t, h)} {
		state := resolve(t, source, "")
		var text strings.Builder
		if err := reporting.Of(state, reporting.Offering(state, (*pool.Pool).Shares)).WriteText(&text); err != nil {
			t.Fatal(err)
		}
		const want = `
HCA     FIRMWARE    ABI  MTU   PKEY    PCIE         FLAPS
mlx5_0  28.39.1002  1    -     0x7fff  16 GT/s x16  -
mlx5_1  -           -    9000  -       -            -
Port 1 of mlx5_0 is a limited member with its key at index 0, 0x7fff, and two such ports cannot talk. Its full keys: 0x8001 at index 2, 0x80a0 at index 5.
nvidia_peermem is loaded.
`
		if !strings.Contains(text.String(), want) {
			t.Errorf("got\n%s\nwant in it%s", &text, want)
		}
	}
}

func TestTheReportSaysWhyAndWhenAnHCAWasCordoned(t *testing.T) {
	node := &pool.Node{
		Cordon:      "0000:11:00.0,ib0",
		CordonNotes: `[{"hca": "0000:11:00.0", "name": "mlx5_7", "reason": "new\u001b\ncable", "since": "2026-03-01T10:00:00+01:00"}]`,
	}
	state := diagnose(&config.File{}, host.Scan(fakehost.IB(t, 3).Root), node)
	var text strings.Builder
	if err := reporting.Of(state, reporting.Offering(state, (*pool.Pool).Shares)).WriteText(&text); err != nil {
		t.Fatal(err)
	}
	const want = `
mlx5_1 is cordoned since 2026-03-01T09:00:00Z: "new\x1b\ncable".
mlx5_0 is cordoned.
`
	if !strings.Contains(text.String(), want) {
		t.Errorf("got\n%s\nwant in it%s", &text, want)
	}
}
