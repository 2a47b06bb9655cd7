package config

import (
	"fmt"
	"math/bits"
	"net/netip"
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/pkg/blocks"
)

// MaxRanges bounds the different entries of a whole config, since each is compared with all others.
const MaxRanges = 1024

const (
	typeKey      = "type"
	addressesKey = "addresses"
	gidViewKey   = "gidView"
	hostsKey     = "hosts"
	podsKey      = "pods"
	rangeExample = "{hosts: 192.168.0.0/21, pods: 198.18.0.0/15}"
)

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
		ok = ok && r.hasFamilyOf(network, item, entry) && r.fits(item, entry, shares) && r.liesApart(item, entry)
		if ok && !slices.Contains(network.Addresses, entry) {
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
	if !values[hostsKey].present() {
		r.fail(item, "an entry needs hosts", "write it as "+rangeExample+`, or for IPv6 as {hosts: "fd00::/16"}`)
		return entry, false
	}
	entry.Hosts = r.prefix(values[hostsKey])
	if entry.Hosts.Addr().Is6() {
		return entry, r.suitsIPv6(values[hostsKey], values[podsKey], entry.Hosts)
	}
	if !values[podsKey].present() {
		if entry.Hosts.IsValid() {
			r.fail(item, "an IPv4 entry needs both hosts and pods", "write it as "+rangeExample+`; "kubectl rdma addresses POOL --suggest RANGE" works the entries out`)
		}
		return entry, false
	}
	entry.Pods = r.prefix(values[podsKey])
	if entry.Pods.Addr().Is6() && entry.Hosts.IsValid() {
		r.fail(values[podsKey], fmt.Sprintf("%s is IPv6, and hosts %s is IPv4", entry.Pods, entry.Hosts), "give pods an IPv4 range, or write the nodes' IPv6 range in hosts and leave pods out")
		return entry, false
	}
	if i := slices.IndexFunc(blocks.ReservedIPv4, entry.Pods.Overlaps); i >= 0 {
		r.fail(values[podsKey], fmt.Sprintf("%s overlaps %s, which is reserved", entry.Pods, blocks.ReservedIPv4[i]), "use a free range, such as 198.18.0.0/15")
		return entry, false
	}
	return entry, entry.Hosts.IsValid() && entry.Pods.IsValid()
}

// suitsIPv6 reports whether pods can take their addresses within hosts.
func (r *reader) suitsIPv6(hostsField, podsField field, hosts netip.Prefix) bool {
	reserved := slices.IndexFunc(blocks.ReservedIPv6, hosts.Overlaps)
	switch {
	case podsField.present():
		r.fail(podsField, fmt.Sprintf("hosts %s is IPv6, where a pod takes an address in its node's /64", hosts), "leave pods out")
	case reserved >= 0:
		r.fail(hostsField, fmt.Sprintf("%s overlaps %s, which is reserved", hosts, blocks.ReservedIPv6[reserved]), `write the range of the rails' global or unique local addresses, such as "fd00::/16"`)
	case hosts.Bits() > blocks.IPv6Bits:
		r.fail(hostsField, fmt.Sprintf("%s is smaller than the /64 in which a pod takes its address", hosts), fmt.Sprintf("write %s, or a shorter prefix", blocks.Range{Hosts: hosts}.Block(hosts.Addr())))
	default:
		return true
	}
	return false
}

// hasFamilyOf reports whether an entry is of the family of the earlier ones. NCCL looks for one family on all rails.
func (r *reader) hasFamilyOf(network *api.Network, item field, entry api.AddressRange) bool {
	if len(network.Addresses) == 0 || network.IsIPv6() == entry.Hosts.Addr().Is6() {
		return true
	}
	r.fail(item, fmt.Sprintf("hosts %s and the earlier hosts %s mix IPv4 and IPv6", entry.Hosts, network.Addresses[0].Hosts), "keep the entries of one family, and put the others in a pool of their own")
	return false
}

// prefix returns the zero Prefix after a mistake.
func (r *reader) prefix(f field) netip.Prefix {
	prefix, err := netip.ParsePrefix(r.text(f))
	switch {
	case err != nil:
		r.fail(f, f.describe()+" is not a range of addresses", `write an address and the length of its prefix, such as 198.18.0.0/15 or "fd00::/16"`)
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
	if size >= shares || blocks.Range(entry).IsIPv6() {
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
	if len(r.ranges) == MaxRanges {
		r.fail(item, fmt.Sprintf("there are more different entries than the limit of %d", MaxRanges), "let one entry cover several subnets")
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
