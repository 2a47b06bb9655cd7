package host

import (
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// nodeClass has the entries of one kind, such as umad, by the name of their device.
type nodeClass struct {
	listed map[string]bool
	// nodes has those entries that also exist under /dev.
	nodes map[string][]Node
	// abi has the entries' abi_version. Only uverbs has one for each device.
	abi map[string]string
}

// readNodeClasses reads each class directory once, where rdmamap.GetRdmaCharDevices would read them all again
// for every HCA.
func (s *scanner) readNodeClasses() {
	s.uverbs = s.readNodeClass("/sys/class/infiniband_verbs", "uverbs", api.AccessVerbs)
	s.umad = s.readNodeClass("/sys/class/infiniband_mad", "umad", api.AccessMAD)
	s.issm = s.readNodeClass("/sys/class/infiniband_mad", "issm", api.AccessFull)
}

// readNodeClass goes by ibdev, since the number of a node does not say whose it is.
func (s *scanner) readNodeClass(dir, kind string, access api.Access) nodeClass {
	class := nodeClass{listed: map[string]bool{}, nodes: map[string][]Node{}, abi: map[string]string{}}
	for _, name := range s.list(dir, kind) {
		entry := dir + "/" + name
		device := s.read(entry + "/ibdev")
		class.listed[device] = true
		if kind == "uverbs" {
			class.abi[device] = s.read(entry + "/abi_version")
		}
		if node := s.node(devDir+"/"+name, entry, access); node != nil {
			class.nodes[device] = append(class.nodes[device], node...)
		}
	}
	return class
}

// mergeSubnetManagement makes a device with umad and no uverbs a part of the HCA on its PCI function. A multi-plane
// ConnectX-8 has such a device, smi0, with a port for each plane.
func (s *scanner) mergeSubnetManagement() {
	// Subfunctions and virtual devices share a function with an HCA too, but are devices of their own.
	isFunction := func(hca *HCA) bool {
		return hca.PCIAddress != "" && (hca.FunctionType == physical || hca.FunctionType == virtualFn)
	}
	owners := map[string]*HCA{}
	for i := range s.host.HCAs {
		if hca := &s.host.HCAs[i]; isFunction(hca) && s.uverbs.listed[hca.Name] {
			owners[hca.PCIAddress] = hca
		}
	}
	merged := map[string]bool{}
	for i := range s.host.HCAs {
		device := &s.host.HCAs[i]
		owner := owners[device.PCIAddress]
		if owner != nil && isFunction(device) && s.umad.listed[device.Name] && !s.uverbs.listed[device.Name] {
			owner.SubnetManagement = append(owner.SubnetManagement, device.Name)
			merged[device.Name] = true
		}
	}
	s.host.HCAs = slices.DeleteFunc(s.host.HCAs, func(hca HCA) bool { return merged[hca.Name] })
}

// addNodes gives each HCA its device nodes.
func (s *scanner) addNodes() {
	cm := s.node(devDir+"/rdma_cm", "/sys/class/misc/rdma_cm", api.AccessVerbs)
	for i := range s.host.HCAs {
		hca := &s.host.HCAs[i]
		uverbs := s.uverbs.nodes[hca.Name]
		if len(uverbs) == 0 {
			s.problem(problem.NoUverbs, fmt.Sprintf("HCA %s has no uverbs node in %s, so it cannot be shared", hca.Name, devDir),
				`run "modprobe ib_uverbs"; if that is loaded, see that the host's /dev is mounted below --host-root`)
			continue
		}
		var umad, issm []Node
		for _, device := range append([]string{hca.Name}, hca.SubnetManagement...) {
			umad = append(umad, s.umad.nodes[device]...)
			issm = append(issm, s.issm.nodes[device]...)
		}
		hca.Nodes = slices.Concat(uverbs, umad, issm, s.omniPathNode(hca), cm)
	}
	if len(cm) == 0 && len(s.uverbs.nodes) > 0 {
		s.problem(problem.ModuleMissing, devDir+"/rdma_cm does not exist, so pods cannot use librdmacm", `run "modprobe rdma_ucm"`)
	}
}

// node returns the node at path as a list of one, or nothing if it does not exist.
func (s *scanner) node(path, classEntry string, access api.Access) []Node {
	info, err := s.stat(path)
	if err != nil || !info.Mode().IsRegular() && info.Mode()&fs.ModeCharDevice == 0 {
		return nil
	}
	node := Node{Path: path, Access: access, Mode: info.Mode().Perm()}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && !info.Mode().IsRegular() {
		node.Major = unix.Major(stat.Rdev)
		node.Minor = unix.Minor(stat.Rdev)
		node.UID = stat.Uid
		node.GID = stat.Gid
		// In a capture the node is a plain file, so a replay needs this attribute for the numbers.
		s.keep(classEntry + "/dev")
	} else {
		_, _ = fmt.Sscanf(s.read(classEntry+"/dev"), "%d:%d", &node.Major, &node.Minor)
	}
	return []Node{node}
}

// omniPathNode returns /dev/hfi1_N, which PSM2 opens. N is in the HCA's name, and nowhere else in sysfs.
func (s *scanner) omniPathNode(hca *HCA) []Node {
	if hca.Driver != "hfi1" || hca.FunctionType == software {
		return nil
	}
	name := hca.Name
	if !strings.HasPrefix(name, "hfi1_") {
		units := slices.DeleteFunc(s.list("/dev", "hfi1_"), func(n string) bool { return strings.Trim(n[len("hfi1_"):], "0123456789") != "" })
		if len(units) != 1 {
			s.problem(problem.RenamedOmniPath, fmt.Sprintf("HCA %s was renamed, so its /dev/hfi1_N is unknown and pods do not get it", name),
				"keep the kernel's names for hfi1 devices in udev's rules")
			return nil
		}
		name = units[0]
	}
	return s.node("/dev/"+name, "/sys/class/hfi1_user/"+name, api.AccessVerbs)
}
