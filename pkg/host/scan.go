package host

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/rdma-shared/rdma-shared-driver/internal/naming"
	"github.com/rdma-shared/rdma-shared-driver/internal/problem"
)

const (
	physical    = "pf"
	virtualFn   = "vf"
	subfunction = "sf"
	software    = "virtual"

	maxGIDs        = 4096
	siwDescription = "Software iWARP stack"
)

var (
	pciDirName = regexp.MustCompile(`^[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$`)
	sfDirName  = regexp.MustCompile(`\.sf\.\d+$`)
)

// Scan reads the host whose /sys and /dev are below root, an absolute path. It cannot fail: what keeps an
// HCA from being shared is among the result's problems.
func Scan(root string) *Host { return scan(newTree(root)) }

type scanner struct {
	tree
	host *Host
	// children are the IPoIB children by their parent's name or ifindex. It is nil until it is needed.
	children map[string][]string
}

func (s *scanner) problem(reason, message, remedy string) {
	s.host.Problems = append(s.host.Problems, problem.Problem{Reason: reason, Message: message, Remedy: remedy})
}

func scan(t tree) *Host {
	s := &scanner{tree: t, host: &Host{}}
	for _, name := range s.hcaNames() {
		if dir := s.follow(classDir + "/" + name); dir != "" && s.exists(dir) {
			s.host.HCAs = append(s.host.HCAs, s.hca(name, dir))
		}
	}
	assignIDs(s.host.HCAs)
	s.addNodes()

	if len(s.host.HCAs) == 0 {
		s.explainNoHCA()
	}
	// This is the variable that "rdma system" shows and sets. Asking netlink instead would load ib_core,
	// and would describe the wrong machine for a copied tree.
	if s.read("/sys/module/ib_core/parameters/netns_mode") == "N" {
		s.host.Exclusive = true
		s.problem("RDMAExclusiveMode", "the RDMA namespace mode is exclusive, so only hostNetwork pods could use a shared HCA",
			`set "options ib_core netns_mode=1" in /etc/modprobe.d and reboot, or run "rdma system set netns shared" before any pod starts`)
	}
	return s.host
}

func (s *scanner) explainNoHCA() {
	switch {
	case s.exists(classDir):
		s.problem("RDMANoHCA", classDir+" has no device", "load the adapter's RDMA module, such as mlx5_ib, irdma, bnxt_re or efa")
	case s.exists("/sys/class"):
		s.problem(problem.ModuleMissing, classDir+" does not exist, so ib_core is not loaded", "load the adapter's RDMA module, such as mlx5_ib, irdma, bnxt_re or efa")
	default:
		s.problem("RDMANoSysfs", s.root+"/sys/class cannot be read", "point --host-root at the directory that holds the host's sys and dev")
	}
}

func (s *scanner) hca(name, dir string) HCA {
	hca := HCA{Name: name}
	var attached []string
	for _, number := range s.portNumbers(name) {
		port := s.port(name, number)
		hca.Ports = append(hca.Ports, port)
		// The first GID is that of the port's own netdev, which need not be on the HCA's function (erdma, siw).
		if port.LinkLayer != "InfiniBand" {
			attached = append(attached, s.read(portDir(name, number)+"/gid_attrs/ndevs/0"))
		}
	}

	device := s.follow(dir + "/device")
	if device == "" && path.Base(path.Dir(dir)) == "infiniband" {
		device = path.Dir(path.Dir(dir))
	}
	// On older kernels, rxe and siw claim the PCI function of their netdev as their device.
	parent := s.read(dir + "/parent")
	if parent != "" || device == "" || strings.HasPrefix(device+"/", "/sys/devices/virtual/") ||
		s.read(dir+"/node_desc") == siwDescription {
		hca.FunctionType = software
		if parent != "" {
			attached = []string{parent}
		}
		hca.Netdevs = s.netdevs(device, attached, len(attached) == 0 || attached[0] == "")
		hca.Function = s.functionUnder(hca.NetdevNames(RoleOwn))
		return hca
	}

	function := enclosing(device, pciDirName)
	switch sf := enclosing(device, sfDirName); {
	case sf != "":
		hca.FunctionType, device = subfunction, sf
		hca.ID = s.read(sf + "/sfnum")
	case function == "": // A platform device, such as hns.
		hca.FunctionType, function = physical, device
	case s.exists(function + "/physfn"):
		hca.FunctionType, device = virtualFn, function
	default:
		hca.FunctionType, device = physical, function
	}
	hca.Function = s.function(function)
	hca.Netdevs = s.netdevs(device, attached, true)
	return hca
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
	if dir == "" {
		return f
	}
	if pciDirName.MatchString(path.Base(dir)) {
		f.PCIAddress = path.Base(dir)
	}
	f.VendorID = strings.TrimPrefix(s.read(dir+"/vendor"), "0x")
	f.DeviceID = strings.TrimPrefix(s.read(dir+"/device"), "0x")
	if driver := s.follow(dir + "/driver"); driver != "" {
		f.Driver = path.Base(driver)
	}
	if node, err := strconv.Atoi(s.read(dir + "/numa_node")); err == nil && node >= 0 {
		f.NUMANode = &node
	}
	return f
}

func portDir(hca string, number int) string {
	return classDir + "/" + hca + "/ports/" + strconv.Itoa(number)
}

func (s *scanner) port(hca string, number int) Port {
	dir := portDir(hca, number)
	port := Port{
		Number:    number,
		State:     s.label(dir + "/state"),
		PhysState: s.label(dir + "/phys_state"),
		LinkLayer: s.read(dir + "/link_layer"),
		Rate:      s.read(dir + "/rate"),
	}
	if port.LinkLayer == "Ethernet" {
		port.GIDs = sort.Search(maxGIDs, func(i int) bool { return !s.exists(dir + "/gids/" + strconv.Itoa(i)) })
	}
	return port
}

// assignIDs gives each HCA its ID. Where HCAs share a PCI function, a physical one gets the plain address.
// A subfunction arrives with its sfnum in ID.
func assignIDs(hcas []HCA) {
	taken := map[string]bool{}
	for _, virtual := range []bool{false, true} {
		for i := range hcas {
			hca := &hcas[i]
			if virtual != (hca.FunctionType == software) {
				continue
			}
			id := naming.Label("pci-" + hca.PCIAddress)
			if hca.FunctionType == subfunction {
				id = naming.Label(fmt.Sprintf("%s-sf-%s", id, hca.ID))
			}
			if hca.PCIAddress == "" || taken[id] || hca.FunctionType == subfunction && hca.ID == "" {
				id = naming.Unique(hca.Name, hca.Name)
			}
			hca.ID, taken[id] = id, true
		}
	}
}

// Names returns the entries of /sys/class/infiniband, which is much cheaper than a scan.
func Names(root string) []string { return newTree(root).list(classDir, "") }

// PortsChanged reports whether a port of the HCA is no longer in the state that the scan found.
// It reads one file a port.
func PortsChanged(root string, hca *HCA) bool {
	return slices.ContainsFunc(hca.Ports, func(p Port) bool {
		return newTree(root).label(portDir(hca.Name, p.Number)+"/state") != p.State
	})
}
