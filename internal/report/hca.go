package report

import (
	"io/fs"
	"net/netip"
	"slices"
	"strconv"

	"github.com/rdma-shared/rdma-shared-driver/api"
)

// HCA is a host.HCA, which explains the fields of these types. That package builds only on Linux.
type HCA struct {
	Name         string `json:"name"`
	ID           string `json:"id"`
	FunctionType string `json:"functionType"`
	Function
	Netdevs          []Netdev     `json:"netdevs"`
	Ports            []Port       `json:"ports"`
	Nodes            []DeviceNode `json:"nodes"`
	Isolated         string       `json:"isolated,omitempty"`
	SubnetManagement []string     `json:"subnetManagement,omitempty"`
	Addresses        []Address    `json:"addresses,omitempty"`
	PhysicalFunction string       `json:"physicalFunction,omitempty"`
	Firmware         string       `json:"firmware,omitempty"`
	VerbsABI         string       `json:"verbsABI,omitempty"`
	PCIe             []PCIeLink   `json:"pcie,omitempty"`
	FullPKeys        []PKey       `json:"fullPKeys,omitempty"`
	DownBondLinks    []BondLink   `json:"downBondLinks,omitempty"`
}

// BondLink is a netdev that is a member of a bond.
type BondLink struct {
	Bond string `json:"bond"`
	Link string `json:"link"`
}

// Address is an address of a RoCE HCA's netdev.
type Address struct {
	Netdev string       `json:"netdev"`
	Prefix netip.Prefix `json:"prefix"`
	Down   bool         `json:"down,omitempty"`
	// Routes has the destinations that the node reaches from the address. It is absent if they are many, or not known.
	Routes []netip.Prefix `json:"routes,omitempty"`
}

// Function is the PCI function of an HCA.
type Function struct {
	PCIAddress string `json:"pciAddress"`
	VendorID   string `json:"vendorID"`
	DeviceID   string `json:"deviceID"`
	Driver     string `json:"driver"`
	NUMANode   *int   `json:"numaNode"`
	PCIeRoot   string `json:"pcieRoot"`
}

// Netdev is a network interface that belongs to an HCA.
type Netdev struct {
	Name     string `json:"name"`
	Role     string `json:"role"`
	LinkType string `json:"linkType"`
	MTU      int    `json:"mtu,omitempty"`
}

// Port is a port of an HCA.
type Port struct {
	Number       int    `json:"number"`
	State        string `json:"state"`
	PhysState    string `json:"physState"`
	LinkLayer    string `json:"linkLayer"`
	Rate         string `json:"rate"`
	GIDs         int    `json:"gids"`
	OnlyRoCEv2   bool   `json:"onlyRoCEv2,omitempty"`
	NoGID        bool   `json:"noGID,omitempty"`
	DefaultPKey  string `json:"defaultPKey,omitempty"`
	Flaps        int    `json:"flaps,omitempty"`
	TrafficClass *int   `json:"trafficClass,omitempty"`
}

// IsLimitedMember reports whether the key at index 0 lacks the top bit. Two such ports cannot talk with that key.
// 0x8000 has the bit, but names no partition, so it is of no more use.
func (p Port) IsLimitedMember() bool {
	const fullMember = 0x8000
	key, err := strconv.ParseUint(p.DefaultPKey, 0, 16)
	return err == nil && key <= fullMember
}

// PCIeLink is one link on the way from an HCA to the processor.
type PCIeLink struct {
	Device   string  `json:"device"`
	Speed    float64 `json:"speed"`
	Width    int     `json:"width"`
	MaxSpeed float64 `json:"maxSpeed,omitempty"`
	MaxWidth int     `json:"maxWidth,omitempty"`
}

// PKey is an entry of an InfiniBand port's table of partition keys.
type PKey struct {
	Port  int    `json:"port"`
	Index int    `json:"index"`
	Key   string `json:"key"`
}

// DeviceNode is a character device that a container needs.
type DeviceNode struct {
	Path   string      `json:"path"`
	Access api.Access  `json:"access"`
	Major  uint32      `json:"major"`
	Minor  uint32      `json:"minor"`
	Mode   fs.FileMode `json:"mode"`
	UID    uint32      `json:"uid"`
	GID    uint32      `json:"gid"`
}

// IsRoCE is as host.HCA has it.
func (h *HCA) IsRoCE() bool {
	return slices.ContainsFunc(h.Ports, func(port Port) bool { return port.LinkLayer == "Ethernet" && port.GIDs != 1 })
}

// netdevNames leaves out representors, which carry no RDMA traffic of this HCA.
func (h *HCA) netdevNames() (names []string) {
	for _, netdev := range h.Netdevs {
		if netdev.Role != "representor" {
			names = append(names, netdev.Name)
		}
	}
	return names
}
