package config

import (
	"fmt"
	"math/bits"
	"net/netip"
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/pkg/blocks"
)

const (
	typeKey      = "type"
	addressesKey = "addresses"
	gidViewKey   = "gidView"
	hostsKey     = "hosts"
	podsKey      = "pods"
	// maxRanges bounds the different entries of a whole config, since each is compared with all others.
	maxRanges    = 1024
	rangeExample = "{hosts: 192.168.0.0/21, pods: 198.18.0.0/15}"
)

// reserved are the IPv4 ranges that no interface of a pod can use: this network, loopback, link-local, and multicast and above.
var reserved = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"),
	netip.MustParsePrefix("127.0.0.0/8"),
	netip.MustParsePrefix("169.254.0.0/16"),
	netip.MustParsePrefix("224.0.0.0/3"),
}

// placedRange is an entry of addresses, and where it first stands.
type placedRange struct {
	api.AddressRange
	path string
}

// network reads the network of a pool with so many shares. It returns nil if the key is absent.
func (r *reader) network(f field, shares int) *api.Network {
	if f.Node == nil {
		return nil
	}
	values := r.strictMapping(f, typeKey, addressesKey, gidViewKey)
	if values == nil {
		return nil
	}
	network := &api.Network{Type: choice(r, values[typeKey], api.Macvlan, api.Macvlan, api.IPvlan)}
	network.GIDView = values[gidViewKey].Node == nil || r.boolean(values[gidViewKey])
	items := values[addressesKey].items()
	if len(items) == 0 {
		r.fail(f, "it has no addresses", "write addresses: ["+rangeExample+"]")
	}
	for _, item := range items {
		entry, ok := r.addressRange(item)
		if ok && r.fits(item, entry, shares) && r.liesApart(item, entry) && !slices.Contains(network.Addresses, entry) {
			network.Addresses = append(network.Addresses, entry)
		}
	}
	return network
}

func (r *reader) addressRange(item field) (entry api.AddressRange, ok bool) {
	values := r.strictMapping(item, hostsKey, podsKey)
	if values == nil {
		return entry, false
	}
	if !values[hostsKey].present() || !values[podsKey].present() {
		r.fail(item, "an entry needs both hosts and pods", "write it as "+rangeExample)
		return entry, false
	}
	entry.Hosts = r.prefix(values[hostsKey])
	entry.Pods = r.prefix(values[podsKey])
	if i := slices.IndexFunc(reserved, entry.Pods.Overlaps); i >= 0 {
		r.fail(values[podsKey], fmt.Sprintf("%s overlaps %s, which is reserved", entry.Pods, reserved[i]), "use a free range, such as 198.18.0.0/15")
		return entry, false
	}
	return entry, entry.Hosts.IsValid() && entry.Pods.IsValid()
}

// prefix returns the zero Prefix after a mistake.
func (r *reader) prefix(f field) netip.Prefix {
	prefix, err := netip.ParsePrefix(r.text(f))
	switch {
	case err != nil:
		r.fail(f, f.describe()+" is not a range of addresses", "write an IPv4 address and the length of its prefix, such as 198.18.0.0/15")
	case !prefix.Addr().Is4():
		r.fail(f, f.describe()+" is IPv6, which network does not support", "use an IPv4 range, or give pods their interfaces with Multus")
	case prefix != prefix.Masked():
		r.fail(f, f.describe()+" does not start at the first address of its range", fmt.Sprintf("write %s, or make the prefix longer", prefix.Masked()))
	default:
		return prefix
	}
	return netip.Prefix{}
}

// fits reports whether a node's block has an address for each share.
func (r *reader) fits(item field, entry api.AddressRange, shares int) bool {
	shares = max(shares, 1)
	size := blocks.Range(entry).Size()
	if size >= shares {
		return true
	}
	remedy := "make hosts smaller"
	if podBits := entry.Hosts.Bits() - bits.Len(uint(shares-1)); podBits > 0 {
		remedy = fmt.Sprintf("make pods a /%d or larger, or hosts smaller", podBits)
	}
	if size > 0 {
		remedy += fmt.Sprintf(", or lower rdmaHcaMax to %d", size)
	}
	remedy += "; while pods run, a new pods must not overlap the one in use"
	r.fail(item, fmt.Sprintf("pods %s has %d addresses for each one of hosts %s, and rdmaHcaMax needs %d", entry.Pods, size, entry.Hosts, shares), remedy)
	return false
}

// liesApart reports whether no pod could get the address of a node, or one that another entry gives out. Identical
// entries share their blocks, and on each node the kernel keeps their pods apart.
func (r *reader) liesApart(item field, entry api.AddressRange) bool {
	if slices.ContainsFunc(r.ranges, func(earlier placedRange) bool { return earlier.AddressRange == entry }) {
		return true
	}
	if len(r.ranges) == maxRanges {
		r.fail(item, fmt.Sprintf("there are more different entries than the limit of %d", maxRanges), "let one entry cover several subnets")
		return false
	}
	const remedy = "give pods a range that nothing else uses"
	if entry.Pods.Overlaps(entry.Hosts) {
		r.fail(item, fmt.Sprintf("pods %s overlaps hosts %s", entry.Pods, entry.Hosts), remedy)
		return false
	}
	for _, earlier := range r.ranges {
		switch {
		case entry.Pods.Overlaps(earlier.Pods):
			r.fail(item, fmt.Sprintf("pods %s overlaps pods %s of %s", entry.Pods, earlier.Pods, earlier.path), remedy+", or make the two entries the same")
		case entry.Pods.Overlaps(earlier.Hosts):
			r.fail(item, fmt.Sprintf("pods %s overlaps hosts %s of %s", entry.Pods, earlier.Hosts, earlier.path), remedy)
		case entry.Hosts.Overlaps(earlier.Pods):
			r.fail(item, fmt.Sprintf("hosts %s overlaps pods %s of %s", entry.Hosts, earlier.Pods, earlier.path), remedy)
		default:
			continue
		}
		return false
	}
	r.ranges = append(r.ranges, placedRange{entry, item.path})
	return true
}
