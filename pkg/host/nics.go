package host

import (
	"path"
	"slices"
)

const pciDevicesDir = "/sys/bus/pci/devices"

// rdmaModule gives a NIC its RDMA device.
type rdmaModule struct{ name, firstDevice string }

// rdmaModules are by the driver of the PCI function. The other RDMA modules, such as efa, are that driver themselves.
var rdmaModules = map[string]rdmaModule{
	"be2net":    {"ocrdma", "ocrdma0"},
	"bnxt_en":   {"bnxt_re", "bnxt_re0"},
	"cxgb4":     {"iw_cxgb4", "cxgb4_0"},
	"hns3":      {"hns_roce_hw_v2", "hns_0"},
	"i40e":      {"irdma", "irdma0"},
	"ice":       {"irdma", "irdma0"},
	"idpf":      {"irdma", "irdma0"},
	"ionic":     {"ionic_rdma", "ionic_0"},
	"mana":      {"mana_ib", "mana_0"},
	"mlx4_core": {"mlx4_ib", "mlx4_0"},
	"mlx5_core": {"mlx5_ib", "mlx5_0"},
	"qede":      {"qedr", "qedr0"},
}

// NIC is a PCI function whose driver can have an RDMA device, and that has none.
type NIC struct {
	Function
	FunctionType string // pf or vf
	Netdevs      []Netdev
	// Module is the kernel module that would make the RDMA device, and LikelyName what it calls its first.
	Module, LikelyName string
	ModuleLoaded       bool
}

// addNICs comes after the HCAs are known.
func (s *scanner) addNICs() {
	withHCA := map[string]bool{}
	ofAnHCA := map[string]bool{}
	for _, hca := range s.host.HCAs {
		withHCA[hca.PCIAddress] = true
		for _, name := range hca.NetdevNames(RoleOwn) {
			ofAnHCA[name] = true
		}
	}
	// A capture keeps all that is read through s, and the host's other PCI devices do not belong in it.
	uncaptured := newTree(s.root)
	for _, address := range uncaptured.list(pciDevicesDir, "") {
		if withHCA[address] {
			continue
		}
		entry := pciDevicesDir + "/" + address
		// Only the last name of the link's target is used, so it does not matter that entry is a link too.
		module, known := rdmaModules[path.Base(uncaptured.follow(entry+"/driver"))]
		if !known {
			continue
		}
		nic := s.nic(s.resolve(entry), module)
		// In a hardware LAG, the HCA of the card's first function serves the others.
		if !slices.ContainsFunc(nic.Netdevs, func(n Netdev) bool { return ofAnHCA[n.Name] }) {
			s.host.NICs = append(s.host.NICs, nic)
		}
	}
	s.check(uncaptured.shortage)
}

func (s *scanner) nic(dir string, module rdmaModule) NIC {
	nic := NIC{
		Function:     s.function(dir),
		FunctionType: physical,
		Netdevs:      s.netdevs(dir, nil, true),
		Module:       module.name,
		LikelyName:   module.firstDevice,
	}
	if s.exists(dir + "/physfn") {
		nic.FunctionType = virtualFn
	}
	// A module that is built into the kernel may have no directory, but then an HCA of its driver shows that it is there.
	nic.ModuleLoaded = s.exists("/sys/module/"+module.name) || slices.ContainsFunc(s.host.HCAs, func(hca HCA) bool {
		return hca.Driver == nic.Driver && hca.FunctionType != software
	})
	return nic
}
