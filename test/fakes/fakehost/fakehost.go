// Package fakehost makes up the /sys and /dev of a host, laid out as the kernel does.
// An end-to-end test holds the layout against the lab's real sysfs.
package fakehost

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// Port states, as sysfs has them.
const (
	Active = "4: ACTIVE"
	Init   = "2: INIT"
	Down   = "1: DOWN"
)

// Host is a made-up host below Root.
type Host struct {
	Root string
	t    testing.TB
	hcas int
	mads int
	nets int
	made map[string][]string // what to remove with each HCA
}

// Function is a PCI function. Its zero value is a ConnectX-5 at an address of its own.
type Function struct {
	PCI, PCIeRoot          string
	Vendor, Device, Driver string
	NUMA                   int
	VF                     bool
}

// HCA is an RDMA device. Its zero value has one ACTIVE InfiniBand port, and no netdev.
type HCA struct {
	Name string
	Function
	Netdevs   []string
	LinkLayer string
	Ports     []string // their states
	GIDs      int
	NoUmad    bool
	NoIssm    bool
	SF        int    // makes it this subfunction
	Parent    string // makes it soft-RoCE on this netdev
}

// New returns a host that has rdma_cm and no HCA.
func New(t testing.TB) *Host {
	h := &Host{Root: t.TempDir(), t: t, made: map[string][]string{}}
	h.Write("/sys/class/infiniband_verbs/abi_version", "6")
	h.Write("/sys/class/infiniband_mad/abi_version", "5")
	h.Write("/sys/module/ib_core/parameters/netns_mode", "Y")
	h.must(os.MkdirAll(h.Root+"/sys/class/infiniband", 0o755))
	h.Write("/sys/devices/virtual/misc/rdma_cm/dev", "10:121")
	h.Link("/sys/class/misc/rdma_cm", "/sys/devices/virtual/misc/rdma_cm")
	h.Node("/dev/infiniband/rdma_cm", 0o666)
	return h
}

// IB returns a host with n InfiniBand HCAs, mlx5_N with the netdev ibN.
func IB(t testing.TB, n int) *Host {
	h := New(t)
	for i := range n {
		h.Add(HCA{Name: "mlx5_" + strconv.Itoa(i), Netdevs: []string{"ib" + strconv.Itoa(i)}})
	}
	return h
}

// ShowMounts gives the host the mount table of the process that reads it.
func (h *Host) ShowMounts() {
	h.Delete("/proc")
	h.must(os.Mkdir(h.Root+"/proc", 0o755))
	h.must(os.Symlink("/proc/self", h.Root+"/proc/1"))
}

func (h *Host) must(err error) {
	if err != nil {
		h.t.Helper()
		h.t.Fatal(err)
	}
}

// Write sets an attribute. Readers see the old value or the new, as in sysfs.
func (h *Host) Write(name, value string) {
	h.must(os.MkdirAll(path.Dir(h.Root+name), 0o755))
	h.must(os.WriteFile(h.Root+"/new", []byte(value+"\n"), 0o644))
	h.must(os.Rename(h.Root+"/new", h.Root+name))
}

// Link makes a relative symbolic link.
func (h *Host) Link(name, target string) {
	relative, err := filepath.Rel(path.Dir(name), target)
	h.must(err)
	h.must(os.MkdirAll(path.Dir(h.Root+name), 0o755))
	h.Delete(name)
	h.must(os.Symlink(relative, h.Root+name))
}

// Node makes a plain file that stands for a device node.
func (h *Host) Node(name string, mode os.FileMode) {
	h.Write(name, "")
	h.must(os.Chmod(h.Root+name, mode))
}

// Delete removes files and directories.
func (h *Host) Delete(names ...string) {
	for _, name := range names {
		h.must(os.RemoveAll(h.Root + name))
	}
}

// AddFunction adds a PCI function and returns its directory.
func (h *Host) AddFunction(f Function) string {
	address := cmp.Or(f.PCI, fmt.Sprintf("0000:%02x:%02x.0", 0x10+h.hcas%200, h.hcas/200))
	dir := fmt.Sprintf("/sys/devices/%s/0000:00:02.0/%s", cmp.Or(f.PCIeRoot, "pci0000:00"), address)
	h.Write(dir+"/vendor", "0x"+cmp.Or(f.Vendor, "15b3"))
	h.Write(dir+"/device", "0x"+cmp.Or(f.Device, "1017"))
	h.Write(dir+"/numa_node", strconv.Itoa(f.NUMA))
	driver := "/sys/bus/pci/drivers/" + cmp.Or(f.Driver, "mlx5_core")
	h.must(os.MkdirAll(h.Root+driver, 0o755))
	h.Link(dir+"/driver", driver)
	h.Link("/sys/bus/pci/devices/"+address, dir)
	if f.VF {
		h.Link(dir+"/physfn", path.Dir(dir)+"/"+address[:len(address)-1]+"0")
	}
	return dir
}

// AddNetdev adds a netdev of type 1 (Ethernet) or 32 (IPoIB) below a device, and returns its directory.
func (h *Host) AddNetdev(device, name string, linkType int) string {
	dir := device + "/net/" + name
	h.nets++
	h.Write(dir+"/type", strconv.Itoa(linkType))
	h.Write(dir+"/ifindex", strconv.Itoa(h.nets))
	h.Write(dir+"/iflink", strconv.Itoa(h.nets))
	h.Link("/sys/class/net/"+name, dir)
	return dir
}

// AddChild adds an IPoIB child as "ip link add" does, and returns its directory.
func (h *Host) AddChild(name, parent string) string {
	index, err := os.ReadFile(h.Root + "/sys/class/net/" + parent + "/ifindex")
	h.must(err)
	dir := h.AddNetdev("/sys/devices/virtual", name, 32)
	h.Write(dir+"/iflink", strings.TrimSpace(string(index)))
	return dir
}

// Stack adds a bond or VLAN on top of other netdevs.
func (h *Host) Stack(name string, lowers ...string) {
	dir := h.AddNetdev("/sys/devices/virtual", name, 1)
	for _, lower := range lowers {
		target, err := os.Readlink(h.Root + "/sys/class/net/" + lower)
		h.must(err)
		lowerDir := path.Join("/sys/class/net", target)
		h.Link(dir+"/lower_"+lower, lowerDir)
		h.Link(lowerDir+"/upper_"+name, dir)
	}
}

// Add adds an HCA with the next free node numbers, and returns its device's directory.
// As in the kernel, the nodes come first and the class entry last.
func (h *Host) Add(hca HCA) string {
	device := "/sys/devices/virtual"
	if hca.Parent == "" {
		device = h.AddFunction(hca.Function)
	} else {
		hca.LinkLayer = "Ethernet"
	}
	if hca.SF != 0 {
		device += "/mlx5_core.sf." + strconv.Itoa(hca.SF)
		h.Write(device+"/sfnum", strconv.Itoa(hca.SF))
	}
	dir := device + "/infiniband/" + hca.Name
	made := []string{"/sys/class/infiniband/" + hca.Name, dir}
	node := func(class, name string, minor int, mode os.FileMode) {
		entry := device + "/" + class + "/" + name
		h.Write(entry+"/ibdev", hca.Name)
		h.Write(entry+"/dev", "231:"+strconv.Itoa(minor))
		h.Node("/dev/infiniband/"+name, mode)
		h.Link("/sys/class/"+class+"/"+name, entry)
		made = append(made, "/sys/class/"+class+"/"+name, entry, "/dev/infiniband/"+name)
	}
	node("infiniband_verbs", "uverbs"+strconv.Itoa(h.hcas), 192+h.hcas, 0o666)
	h.hcas++

	if hca.Ports == nil {
		hca.Ports = []string{Active}
	}
	for i, state := range hca.Ports {
		port := dir + "/ports/" + strconv.Itoa(i+1)
		h.Write(port+"/state", state)
		h.Write(port+"/phys_state", map[bool]string{true: "3: Disabled", false: "5: LinkUp"}[state == Down])
		h.Write(port+"/link_layer", cmp.Or(hca.LinkLayer, "InfiniBand"))
		h.Write(port+"/rate", "100 Gb/sec (4X EDR)")
		for gid := range hca.GIDs {
			h.Write(port+"/gids/"+strconv.Itoa(gid), ZeroGID)
		}
		if hca.GIDs > 0 {
			h.Write(port+"/gids/0", "fe80:0000:0000:0000:0200:00ff:fe00:0001")
		}
		if !hca.NoUmad {
			node("infiniband_mad", "umad"+strconv.Itoa(h.mads), h.mads, 0o600)
			if !hca.NoIssm {
				node("infiniband_mad", "issm"+strconv.Itoa(h.mads), 64+h.mads, 0o600)
			}
			h.mads++
		}
	}
	for _, name := range hca.Netdevs {
		made = append(made, "/sys/class/net/"+name, h.AddNetdev(device, name, map[bool]int{true: 1, false: 32}[hca.LinkLayer == "Ethernet"]))
	}
	if hca.Parent != "" {
		h.Write(dir+"/parent", hca.Parent)
	} else {
		h.Link(dir+"/device", device)
	}
	h.Link("/sys/class/infiniband/"+hca.Name, dir)
	h.made[hca.Name] = made
	return device
}

// Remove removes HCAs. Once none is left, node numbers start again from 0, as after a driver reload.
func (h *Host) Remove(names ...string) {
	for _, name := range names {
		h.Delete(h.made[name]...)
		delete(h.made, name)
	}
	if len(h.made) == 0 {
		h.hcas = 0
		h.mads = 0
	}
}

// SetState sets the state of an HCA's first port.
func (h *Host) SetState(hca, state string) {
	h.Write("/sys/class/infiniband/"+hca+"/ports/1/state", state)
}

// SetAddresses gives a netdev addresses such as 192.168.10.7/24, as a capture holds them.
func (h *Host) SetAddresses(netdev string, addresses ...string) {
	h.Write("/addresses/"+netdev, strings.Join(addresses, "\n"))
}

// SetRoute gives the node a route for what it sends from an address, such as 192.168.1.7/24. gateway may be "".
func (h *Host) SetRoute(address, to, gateway string) {
	source, _, _ := strings.Cut(address, "/")
	h.Write("/routes/"+source+"/"+strings.Replace(to, "/", "_", 1), gateway)
}
