// Package host reads a node's RDMA devices from sysfs, and tells when to read them again.
package host

import (
	"io/fs"
	"net/netip"
	"slices"
	"strings"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/pkg/blocks"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// Host is the result of one scan. Nothing changes it afterwards.
type Host struct {
	HCAs []HCA // sorted by name
	// Exclusive is set when the kernel confines each HCA to one network namespace.
	Exclusive bool
	// NICs could have an RDMA device, and have none.
	NICs []NIC
	// NvidiaPeermem says whether that module is loaded. It is nil for a capture from before that was looked at.
	NvidiaPeermem *bool
	// Unserved names the adapters of a host with no HCA that do RDMA without verbs, such as "HPE Slingshot", or is "".
	Unserved string
	Problems []problem.Problem

	// The rest is set only on a host with a RoCE HCA.

	// Routes are those that the node uses from each address of such an HCA.
	Routes map[Address][]blocks.Route
	// AnswersAnyARP has the netdevs of such HCAs that answer ARP also for the addresses of other netdevs.
	AnswersAnyARP []string
	// Addresses are those of all netdevs, and OtherRoutes the destinations that the node reaches over no such HCA.
	// A capture has neither, since they could identify the host.
	Addresses   []Address
	OtherRoutes []netip.Prefix
	// APIServer is the address at which pods reach it, if that is known.
	APIServer netip.Addr
}

// HCA is an entry of /sys/class/infiniband. A field is empty where sysfs does not tell.
type HCA struct {
	Name string `json:"name"`
	// ID is a DNS label that is unique on the host. It is made of the PCI address where there is one, and
	// so outlives a driver reload or a rename.
	ID           string `json:"id"`
	FunctionType string `json:"functionType"` // pf, vf, sf or virtual
	Function
	Netdevs []Netdev `json:"netdevs"` // the HCA's own first
	Ports   []Port   `json:"ports"`
	// Nodes exist under /dev. There are none unless a uverbs node is among them.
	Nodes []Node `json:"nodes"`
	// Isolated says what the device is if it reaches no other host, such as "an NVSwitch management function".
	Isolated string `json:"isolated,omitempty"`
	// SubnetManagement names the devices, such as smi0, whose umad and issm nodes are among this HCA's.
	SubnetManagement []string `json:"subnetManagement,omitempty"`
	// PhysicalFunction is the PCI address of a VF's PF.
	PhysicalFunction string `json:"physicalFunction,omitempty"`
	Firmware         string `json:"firmware,omitempty"` // fw_ver
	// VerbsABI is the abi_version of the uverbs node, which a container's provider library must know.
	VerbsABI string `json:"verbsABI,omitempty"`
	// PCIe has the links between the HCA and the processor, its own first.
	PCIe []PCIeLink `json:"pcie,omitempty"`
	// FullPKeys are the keys with which a port is a full member. They are listed only where its default key is not one.
	FullPKeys []PKey `json:"fullPKeys,omitempty"`
	// Addresses are those of the netdevs that can be the parent of a pod's interface. Only a RoCE HCA has any.
	Addresses []Address `json:"addresses,omitempty"`
	// DownBondLinks are the links that are down in the bonds of the HCA's netdevs.
	DownBondLinks []BondLink `json:"downBondLinks,omitempty"`
	// CountsLinkAlone is set if its ports' Flaps are the adapter's own count of its link. Only a loop.Loop sets it.
	CountsLinkAlone bool `json:"-"`
}

// BondLink is a netdev that is a member of a bond.
type BondLink struct {
	Bond string `json:"bond"`
	Link string `json:"link"`
}

// Address is an address of a netdev, with the length of its subnet's prefix.
type Address struct {
	Netdev string       `json:"netdev"`
	Prefix netip.Prefix `json:"prefix"`
	// Down is set if the netdev is set down, or has no carrier.
	Down bool `json:"down,omitempty"`
}

// Function is the PCI function of an HCA, or of the netdev under a virtual one.
type Function struct {
	PCIAddress string `json:"pciAddress"` // the directory's name
	VendorID   string `json:"vendorID"`   // vendor, without 0x
	DeviceID   string `json:"deviceID"`   // device, without 0x
	Driver     string `json:"driver"`     // the driver link
	NUMANode   *int   `json:"numaNode"`   // numa_node; nil for -1
	PCIeRoot   string `json:"pcieRoot"`   // the directory of /sys/devices that it is below, such as pci0000:3a
}

// Netdev is a network interface that belongs to an HCA.
type Netdev struct {
	Name     string `json:"name"`
	Role     Role   `json:"role"`
	LinkType string `json:"linkType"`      // type: ether or infiniband; of RoleOwn only
	MTU      int    `json:"mtu,omitempty"` // not of RoleRepresentor
}

// Role is how a netdev belongs to an HCA.
type Role string

// The roles of a netdev.
const (
	RoleOwn         Role = "own"
	RoleStacked     Role = "stacked"     // a bond, VLAN or IPoIB child on top of an own one
	RoleRepresentor Role = "representor" // the switch's end of another function, with no RDMA traffic of this HCA
)

// Port is an entry of an HCA's ports directory.
type Port struct {
	Number    int    `json:"number"`
	State     string `json:"state"`     // state, without its number: ACTIVE, DOWN, INIT
	PhysState string `json:"physState"` // phys_state, likewise: LinkUp, Polling, Disabled
	LinkLayer string `json:"linkLayer"` // link_layer: InfiniBand, Ethernet, Unknown
	Rate      string `json:"rate"`      // rate: 100 Gb/sec (4X EDR)
	GIDs      int    `json:"gids"`      // the number of entries in gids; of Ethernet ports only
	// OnlyRoCEv2 is set for a port that is known to lack RoCE v1, so that an address takes one GID and not two.
	OnlyRoCEv2 bool `json:"onlyRoCEv2,omitempty"`
	// NoGID is set for an ACTIVE Ethernet port whose GIDs are all zero.
	NoGID bool `json:"noGID,omitempty"`
	// DefaultPKey is the partition key at index 0 of an ACTIVE InfiniBand port, such as 0xffff.
	DefaultPKey string `json:"defaultPKey,omitempty"`
	// Flaps is how often the link went down within the last hour. One scan cannot tell, so only a loop.Loop sets it.
	Flaps int `json:"flaps,omitempty"`
	// TrafficClass is the one that NVIDIA's OFED gives all RoCE packets of the port, whatever a job asks for, or nil.
	TrafficClass *int `json:"trafficClass,omitempty"`
}

// Node is a character device that a container needs.
type Node struct {
	Path   string      `json:"path"`   // as on the host, never with the host root
	Access api.Access  `json:"access"` // the narrowest level that includes it
	Major  uint32      `json:"major"`
	Minor  uint32      `json:"minor"`
	Mode   fs.FileMode `json:"mode"`
	UID    uint32      `json:"uid"`
	GID    uint32      `json:"gid"`
}

// Active reports whether the port carries traffic.
func (p Port) Active() bool { return strings.HasPrefix(p.State, "ACTIVE") }

// Gigabits returns the port's rate in Gb/s, or 0 if that is not known.
func (p Port) Gigabits() float64 { return numberBefore(p.Rate, " Gb/sec") }

// IsRoCE reports whether the HCA takes its GIDs from the addresses of its netdevs. iWARP is on Ethernet too, but has one fixed GID.
func (h *HCA) IsRoCE() bool {
	return slices.ContainsFunc(h.Ports, func(port Port) bool { return port.LinkLayer == "Ethernet" && port.GIDs != 1 })
}

// NetdevNames returns the names of the HCA's netdevs that have one of the roles.
func (h *HCA) NetdevNames(roles ...Role) (names []string) {
	for _, n := range h.Netdevs {
		if slices.Contains(roles, n.Role) {
			names = append(names, n.Name)
		}
	}
	return names
}

// FirstNetdev returns the name of the HCA's first own netdev, or "".
func (h *HCA) FirstNetdev() string {
	if len(h.Netdevs) == 0 || h.Netdevs[0].Role != RoleOwn {
		return ""
	}
	return h.Netdevs[0].Name
}

// Common returns the value on which all items agree, or else the zero value.
func Common[Item any, Value comparable](items []Item, get func(Item) Value) (value Value) {
	for i, item := range items {
		if i > 0 && get(item) != value {
			var none Value
			return none
		}
		value = get(item)
	}
	return value
}

// CommonNUMANode is Common for NUMA nodes, which are equal by what they point at.
func CommonNUMANode[Item any](items []Item, get func(Item) *int) *int {
	var node *int
	for i, item := range items {
		if get(item) == nil || i > 0 && *get(item) != *node {
			return nil
		}
		node = get(item)
	}
	return node
}
