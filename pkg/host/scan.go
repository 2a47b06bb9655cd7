package host

import (
	"fmt"
	"regexp"
	"slices"
	"sort"
	"strconv"

	"github.com/rdma-shared/rdma-shared-driver/internal/naming"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

const (
	maxGIDs = 4096
	// zeroGID is what the kernel shows for an unused entry.
	zeroGID = "0000:0000:0000:0000:0000:0000:0000:0000"
)

// Scan reads the host whose /sys and /dev are below root, an absolute path. It cannot fail: what keeps an
// HCA from being shared is among the result's problems. If the process cannot open files at all, the result has
// no HCA, and its one problem has the reason RDMAScanFailed.
func Scan(root string) *Host { return new(Scanner).Scan(root) }

// Scanner scans one host again and again. It remembers what is slow to read and seldom or never changes.
// The zero value is ready. It is not safe for concurrent use.
type Scanner struct {
	vpd   map[string]vpd       // by the directory of the PCI function
	pkeys map[string]pkeyTable // by the table's directory
}

// Scan gives the same result as the function Scan, except that FullPKeys can be some minutes old.
func (r *Scanner) Scan(root string) *Host {
	s := newScanner(newTree(root), r.vpd)
	s.earlierPKeys = r.pkeys
	host := s.scan()
	if s.shortage == nil {
		r.vpd = s.vpd
		r.pkeys = s.pkeys
	}
	return host
}

// scanner is one scan.
type scanner struct {
	*tree
	host *Host
	// children are the IPoIB children by their parent's name or ifindex. It is nil until it is needed.
	children map[string][]string
	// functionDirs has the directory of each hardware HCA's function, by the HCA's name.
	functionDirs        map[string]string
	uverbs, umad, issm  nodeClass
	earlierVPD, vpd     map[string]vpd
	earlierPKeys, pkeys map[string]pkeyTable
}

func newScanner(t *tree, earlierVPD map[string]vpd) *scanner {
	return &scanner{tree: t, host: &Host{}, functionDirs: map[string]string{}, earlierVPD: earlierVPD, vpd: map[string]vpd{}, pkeys: map[string]pkeyTable{}}
}

func (s *scanner) problem(reason, message, remedy string) {
	s.host.Problems = append(s.host.Problems, problem.Problem{Reason: reason, Message: message, Remedy: remedy})
}

func (s *scanner) scan() *Host {
	// The kernel makes a device's nodes before its class entry, so the nodes are read after the names.
	names := s.list(classDir, "")
	s.readNodeClasses()
	for _, name := range names {
		if dir := s.resolve(classDir + "/" + name); s.isDir(dir) {
			s.host.HCAs = append(s.host.HCAs, s.hca(name, dir))
		}
	}
	s.mergeSubnetManagement()
	s.markNVSwitchManagement()
	assignIDs(s.host.HCAs)
	s.addNodes()
	s.addNICs()
	s.host.NvidiaPeermem = s.nvidiaPeermem()
	s.addNetwork()

	if len(s.host.HCAs) == 0 {
		s.explainNoHCA()
	}
	// This is the variable that "rdma system" shows and sets. Asking netlink instead would load ib_core,
	// and would describe the wrong machine for a copied tree.
	if s.read("/sys/module/ib_core/parameters/netns_mode") == "N" {
		s.host.Exclusive = true
		s.problem(problem.ExclusiveMode, "the RDMA namespace mode is exclusive, so only hostNetwork pods could use a shared HCA",
			`set "options ib_core netns_mode=1" in /etc/modprobe.d and reboot; "rdma system set netns shared" fails on a node that has pods`)
	}
	if s.shortage != nil {
		return &Host{Problems: []problem.Problem{{
			Reason:  problem.ScanFailed,
			Message: "the host cannot be read: " + s.shortage.Error(),
			Remedy:  "check the limits on open files and memory, of the driver and of the node",
		}}}
	}
	return s.host
}

// nvidiaPeermem returns nil for an early capture. That has no module's directory, and no HCA's ABI version either.
func (s *scanner) nvidiaPeermem() *bool {
	loaded := s.exists("/sys/module/nvidia_peermem")
	if !loaded && !slices.ContainsFunc(s.host.HCAs, func(hca HCA) bool { return hca.VerbsABI+hca.Firmware != "" }) {
		return nil
	}
	return &loaded
}

func (s *scanner) explainNoHCA() {
	s.host.Unserved = s.unservedAdapters()
	switch {
	case s.host.Unserved != "":
		s.problem(problem.NoHCA, "the node has no HCA, and its "+s.host.Unserved+" adapters are of a kind that this driver does not serve", UnservedRemedy)
	case s.exists(classDir):
		s.problem(problem.NoHCA, classDir+" has no device", "load the adapter's RDMA module, such as mlx5_ib, irdma, bnxt_re or efa")
	case s.exists("/sys/class"):
		s.problem(problem.ModuleMissing, classDir+" does not exist, so ib_core is not loaded", "load the adapter's RDMA module, such as mlx5_ib, irdma, bnxt_re or efa")
	default:
		s.problem(problem.NoSysfs, s.root+"/sys/class cannot be read", "point --host-root at the directory that holds the host's sys and dev")
	}
}

func (s *scanner) hca(name, dir string) HCA {
	hca := HCA{Name: name, Firmware: s.read(dir + "/fw_ver"), VerbsABI: s.uverbs.abi[name]}
	for _, number := range s.portNumbers(name) {
		port := s.port(name, number)
		hca.Ports = append(hca.Ports, port)
		hca.FullPKeys = append(hca.FullPKeys, s.fullPKeys(name, port)...)
		// In switchdev mode the first port is the uplink. The others, often hundreds, are the switch's ends of
		// other functions, and their states say nothing about this one.
		if len(hca.Ports) == 1 && s.lacksRoCE(name, hca.Ports[0]) {
			hca.Isolated = withoutRoCE
			break
		}
	}
	device := s.deviceOf(dir)
	if s.isSoftware(dir, device) {
		s.describeSoftware(&hca, dir, device)
	} else {
		s.describeHardware(&hca, device)
	}
	hca.DownBondLinks = s.downBondLinks(&hca)
	return hca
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
		// The port's own GIDs come first, one for each version that it has, and v1 before v2.
		port.OnlyRoCEv2 = s.read(dir+"/gid_attrs/types/0") == "RoCE v2"
		port.TrafficClass = s.globalTrafficClass(hca, number)
		port.NoGID = port.Active() && s.allGIDsAreZero(dir, port.GIDs)
	}
	port.DefaultPKey = s.defaultPKey(dir, port)
	return port
}

// globalClass is the line of OFED's tc/PORT/traffic_class that holds for all addresses.
var globalClass = regexp.MustCompile(`(?m)^Global tclass=(\d{1,3})\b`)

func (s *scanner) globalTrafficClass(hca string, port int) *int {
	match := globalClass.FindStringSubmatch(s.read(fmt.Sprintf("%s/%s/tc/%d/traffic_class", classDir, hca, port)))
	if match == nil {
		return nil
	}
	class, _ := strconv.Atoi(match[1]) // The pattern has checked it.
	return &class
}

// allGIDsAreZero is false if one cannot be read. A capture has an empty file for a GID that is in use.
func (s *scanner) allGIDsAreZero(dir string, gids int) bool {
	for i := range gids {
		if s.read(dir+"/gids/"+strconv.Itoa(i)) != zeroGID {
			return false
		}
	}
	return gids > 0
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
			hca.ID = id
			taken[id] = true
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

// RatesChanged is PortsChanged for the ports' rates.
func RatesChanged(root string, hca *HCA) bool {
	return slices.ContainsFunc(hca.Ports, func(p Port) bool {
		return newTree(root).read(portDir(hca.Name, p.Number)+"/rate") != p.Rate
	})
}
