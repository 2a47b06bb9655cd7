package host

import (
	"path"
	"regexp"
	"strconv"
	"strings"
)

// This file works out which device an HCA belongs to, and what kind of device that is.

const (
	physical    = "pf"
	virtualFn   = "vf"
	subfunction = "sf"
	software    = "virtual"

	siwDescription = "Software iWARP stack"
)

var (
	pciDirName = regexp.MustCompile(`^[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$`)
	sfDirName  = regexp.MustCompile(`\.sf\.\d+$`)
	// belowPCIeRoot is the rule by which Kubernetes finds the attribute pcieRoot. A root that is itself below
	// another bus, as under Azure's VMBus, does not count.
	belowPCIeRoot = regexp.MustCompile(`^/sys/devices/(pci[^/]+)/`)
)

// deviceOf returns the directory of the device that an HCA belongs to, or "".
func (s *scanner) deviceOf(dir string) string {
	if device := s.follow(dir + "/device"); device != "" {
		return device
	}
	// A copy that was made with links followed has the device's files in place of the link.
	if s.isDir(dir + "/device") {
		return dir + "/device"
	}
	parent := path.Dir(dir)
	if path.Base(parent) == "infiniband" && parent != classDir {
		return path.Dir(parent)
	}
	return ""
}

// isSoftware tells rxe and siw from hardware. The device alone does not, because on older kernels both claim
// the PCI function of their netdev. There, rxe has a parent attribute, and siw describes itself.
func (s *scanner) isSoftware(dir, device string) bool {
	if device == "" || strings.HasPrefix(device+"/", "/sys/devices/virtual/") {
		return true
	}
	return s.read(dir+"/parent") != "" || s.read(dir+"/node_desc") == siwDescription
}

// attachedNetdevs returns the netdev of the first GID of each port that is not InfiniBand, or "" where that
// cannot be read. It is the port's own netdev, which need not be on the HCA's function (erdma, siw).
func (s *scanner) attachedNetdevs(hca *HCA) (names []string) {
	for _, port := range hca.Ports {
		if port.LinkLayer != "InfiniBand" {
			names = append(names, s.read(portDir(hca.Name, port.Number)+"/gid_attrs/ndevs/0"))
		}
	}
	return names
}

func (s *scanner) describeSoftware(hca *HCA, dir, device string) {
	attached := s.attachedNetdevs(hca)
	if parent := s.read(dir + "/parent"); parent != "" {
		attached = []string{parent}
	}
	// The claimed device may have other netdevs too, so it is asked only if nothing names the right one.
	unknown := len(attached) == 0 || attached[0] == ""
	hca.FunctionType = software
	hca.Netdevs = s.netdevs(device, attached, unknown)
	hca.Function = s.functionUnder(hca.NetdevNames(RoleOwn))
}

func (s *scanner) describeHardware(hca *HCA, device string) {
	function := enclosing(device, pciDirName)
	sf := enclosing(device, sfDirName)
	if function == "" {
		// The device stands in for the function. It is a platform device, such as hns, or a copy whose path says nothing.
		function = device
		if s.exists(device + "/sfnum") {
			sf = device
		}
	}
	withNetdevs := function
	switch {
	case sf != "":
		hca.FunctionType = subfunction
		hca.ID = s.read(sf + "/sfnum")
		withNetdevs = sf
	case s.exists(function + "/physfn"):
		hca.FunctionType = virtualFn
		hca.PhysicalFunction = s.function(s.resolve(function + "/physfn")).PCIAddress
	default:
		hca.FunctionType = physical
	}
	s.functionDirs[hca.Name] = function
	hca.Function = s.function(function)
	hca.PCIe = s.pcieLinks(function)
	hca.Netdevs = s.netdevs(withNetdevs, s.attachedNetdevs(hca), true)
}

// enclosing returns dir or its nearest parent with a matching name, or "".
func enclosing(dir string, name *regexp.Regexp) string {
	for ; len(dir) > 1; dir = path.Dir(dir) {
		if name.MatchString(path.Base(dir)) {
			return dir
		}
	}
	return ""
}

func (s *scanner) function(dir string) (f Function) {
	if pciDirName.MatchString(path.Base(dir)) {
		f.PCIAddress = path.Base(dir)
	} else {
		f.PCIAddress = s.uevent(dir, "PCI_SLOT_NAME")
	}
	if match := belowPCIeRoot.FindStringSubmatch(dir); match != nil {
		f.PCIeRoot = match[1]
	}
	f.VendorID = strings.TrimPrefix(s.read(dir+"/vendor"), "0x")
	f.DeviceID = strings.TrimPrefix(s.read(dir+"/device"), "0x")
	if driver := s.follow(dir + "/driver"); driver != "" {
		f.Driver = path.Base(driver)
	} else {
		f.Driver = s.uevent(dir, "DRIVER")
	}
	if node, err := strconv.Atoi(s.read(dir + "/numa_node")); err == nil && node >= 0 {
		f.NUMANode = &node
	}
	return f
}

// uevent returns one variable of a device's uevent file. That file still has the names that are lost when a copy
// follows links.
func (s *scanner) uevent(dir, variable string) string {
	for line := range strings.Lines(s.read(dir + "/uevent")) {
		if value, found := strings.CutPrefix(line, variable+"="); found {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
