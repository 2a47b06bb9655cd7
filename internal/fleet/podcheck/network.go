package podcheck

import (
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
)

func (p *parser) readNetwork(key, value string) {
	switch key {
	case "interface":
		var name string
		var mtu int
		_, _ = fmt.Sscan(value, &name, &mtu)
		p.interfaces[name] = mtu
	case "address":
		if address, err := netip.ParseAddr(value); err == nil {
			p.addresses[address] = true
		}
	case "subnet":
		if subnet, err := netip.ParsePrefix(value); err == nil {
			p.subnets[subnet.Masked()] = true
		}
	case "listening":
		if port, err := strconv.ParseUint(value, 16, 16); err == nil {
			p.Listening = append(p.Listening, int(port))
		}
	case "if_inet6":
		var digits string
		var index, bits int
		_, _ = fmt.Sscanf(value, "%s %x %x", &digits, &index, &bits)
		bytes, _ := hex.DecodeString(digits)
		if address, valid := netip.AddrFromSlice(bytes); valid {
			p.addresses[address] = true
			p.subnets[netip.PrefixFrom(address, bits).Masked()] = true
		}
	}
}

// readGID takes the index, the GID, its netdev, and its version in words.
func (p *parser) readGID(value string) {
	gid := &GID{}
	var text, first, second string
	_, _ = fmt.Sscan(value, &gid.Index, &text, &gid.Netdev, &first, &second)
	if address, err := netip.ParseAddr(text); err == nil && p.port.LinkLayer == Ethernet {
		gid.Address = address.Unmap()
		gid.IsV2 = second == "v2"
		p.port.GIDs = append(p.port.GIDs, gid)
	}
}

// markOwnGIDs comes last, since it needs all the pod's addresses.
func (p *parser) markOwnGIDs(port *Port) {
	slices.SortFunc(port.GIDs, func(a, b *GID) int { return a.Index - b.Index })
	for _, gid := range port.GIDs {
		gid.MTU = p.interfaces[gid.Netdev]
		gid.IsOwn = gid.MTU > 0 && p.addresses[gid.Address]
		for bits := 0; gid.IsOwn && bits <= gid.Address.BitLen(); bits++ {
			if subnet := netip.PrefixFrom(gid.Address, bits).Masked(); p.subnets[subnet] {
				gid.Subnet = subnet
			}
		}
	}
}
