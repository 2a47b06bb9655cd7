package api

import "net/netip"

// Network gives each pod with a share an interface and an address on each RoCE HCA.
type Network struct {
	Type NetworkType
	// Addresses is not empty. The first entry that holds the address of an HCA's netdev applies to that HCA.
	Addresses []AddressRange
	// GIDView has a container see only its pod's GIDs as RoCE v2, so that libraries take those.
	GIDView bool
}

// NetworkType is the kind of interface that a pod gets.
type NetworkType string

// The values of a network's type.
const (
	Macvlan NetworkType = "macvlan"
	IPvlan  NetworkType = "ipvlan"
)

// AddressRange divides Pods into equal blocks, one for each address of Hosts. Both are IPv4, and they do not overlap.
type AddressRange struct {
	Hosts netip.Prefix
	Pods  netip.Prefix
}
