package blocks

import "net/netip"

// ReservedIPv4 are the ranges that no interface of a pod can use: this network, loopback, link-local, and multicast and above.
var ReservedIPv4 = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"),
	netip.MustParsePrefix("127.0.0.0/8"),
	netip.MustParsePrefix("169.254.0.0/16"),
	netip.MustParsePrefix("224.0.0.0/3"),
}

// ReservedIPv6 are those of IPv6: loopback and mapped IPv4, link-local, and multicast.
var ReservedIPv6 = []netip.Prefix{
	netip.MustParsePrefix("::/8"),
	netip.MustParsePrefix("fe80::/10"),
	netip.MustParsePrefix("ff00::/8"),
}
