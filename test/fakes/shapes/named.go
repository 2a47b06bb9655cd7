package shapes

import (
	"fmt"
	"slices"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
)

type (
	hca      = fakehost.HCA
	function = fakehost.Function
)

// RoCE returns an HCA on Ethernet.
func RoCE(name, pci string, netdevs ...string) fakehost.HCA {
	return hca{Name: name, Function: function{PCI: pci}, LinkLayer: "Ethernet", Netdevs: netdevs, NoIssm: true}
}

// Fill has what fills each made-up host, by its name.
var Fill = map[string]func(h *fakehost.Host){
	"none": func(*fakehost.Host) {},
	"three IB": func(h *fakehost.Host) {
		for i := range 3 {
			h.Add(hca{Name: fmt.Sprint("mlx5_", i), Netdevs: []string{fmt.Sprint("ib", i)}})
		}
	},
	"RoCE": func(h *fakehost.Host) {
		port := RoCE("mlx5_0", "0000:3b:00.0", "ens1f0")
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
		h.Add(RoCE("mlx5_bond_0", "0000:3b:00.0", "ens1f0"))
		h.AddNetdev(h.AddFunction(function{PCI: "0000:3b:00.1"}), "ens1f1", 1)
		h.Stack("bond0", "ens1f0", "ens1f1")
		h.Stack("bond0.7", "bond0")
		h.Stack("bond0.7.9", "bond0.7")
		h.Write("/sys/class/infiniband/mlx5_bond_0/ports/1/gid_attrs/ndevs/0", "bond0")
	},
	"bond of two cards": func(h *fakehost.Host) {
		h.Add(RoCE("mlx5_0", "0000:3b:00.0", "eth0"))
		h.Add(RoCE("mlx5_1", "0000:5e:00.0", "eth1"))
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
		device := h.Add(RoCE("mlx5_0", "0000:3b:00.0", "p0"))
		h.Write(device+"/net/p0/phys_port_name", "p0")
		h.Write(h.AddNetdev(device, "eth5", 1)+"/phys_port_name", "pf0sf2")
		sf := RoCE("mlx5_2", "0000:3b:00.0", "enp59s0f0s2")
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
	"B200":             HGXB200,
	"ConnectX-8":       ConnectX8,
	"EFA and ConnectX": EFABesideConnectX,
	"rails and an uplink": func(h *fakehost.Host) {
		h.Add(hca{Name: "mlx5_0"})
		h.Add(hca{Name: "mlx5_1"})
		h.Add(RoCE("mlx5_2", "0000:3b:00.0", "em0"))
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

// Named makes one of those hosts.
func Named(t testing.TB, name string) *fakehost.Host {
	h := fakehost.New(t)
	if name == "switchdev PF" {
		Switchdev(t, h)
		return h
	}
	Fill[name](h)
	return h
}
