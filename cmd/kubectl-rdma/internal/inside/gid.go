package inside

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
)

func (p *parser) readNetwork(key, value string) {
	switch key {
	case "address":
		if address, err := netip.ParseAddr(value); err == nil {
			p.addresses = append(p.addresses, address)
		}
	case "subnet":
		if subnet, err := netip.ParsePrefix(value); err == nil {
			p.subnets = append(p.subnets, subnet)
		}
	case "listening":
		if port, err := strconv.ParseUint(value, 16, 16); err == nil {
			p.Listening = append(p.Listening, int(port))
		}
	case "routed":
		p.routed = append(p.routed, value)
	case "if_inet6":
		var digits string
		var index, bits int
		_, _ = fmt.Sscanf(value, "%s %x %x", &digits, &index, &bits)
		bytes, _ := hex.DecodeString(digits)
		// Every interface that is up can have a link-local address, so that would hide one that has lost its own.
		if address, valid := netip.AddrFromSlice(bytes); valid && !address.IsLinkLocalUnicast() {
			p.addresses = append(p.addresses, address)
			p.subnets = append(p.subnets, netip.PrefixFrom(address, bits).Masked())
		}
	}
}

// chooseGID takes one that has an address of the pod, since the node's would work from any pod and prove nothing.
// It prefers IPv4, as NCCL and UCX do, and then an address in a subnet to one that only has routes.
func (p *parser) chooseGID(port *Port) {
	var own []GID
	for _, gid := range port.gids {
		for _, subnet := range p.subnets {
			if subnet.Contains(gid.Address) && subnet.Bits() > gid.Subnet.Bits() {
				gid.Subnet = subnet
			}
		}
		if slices.Contains(p.addresses, gid.Address) && (gid.Subnet.IsValid() || slices.Contains(p.routed, gid.Netdev)) {
			own = append(own, gid)
		}
	}
	port.gids = nil
	if len(own) == 0 || port.LinkLayer != Ethernet {
		return
	}
	best := slices.MinFunc(own, func(a, b GID) int {
		return cmp.Or(a.Address.BitLen()-b.Address.BitLen(), b.Subnet.Addr().BitLen()-a.Subnet.Addr().BitLen(), a.Index-b.Index)
	})
	port.GID = &best
	port.MTU = best.mtu
}
