package addresses

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"net/netip"
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/pkg/blocks"
	"github.com/rdma-shared/rdma-shared-driver/pkg/config"
)

// Demand is what the entries of a network must serve.
type Demand struct {
	// Nodes has the address of each rail of each node, with the length of its subnet. All are of one family.
	Nodes  []netip.Prefix
	Shares int
	// Avoid has the ranges that no hosts may overlap.
	Avoid []netip.Prefix
}

// errNoRoom is for a range in which the blocks do not fit.
var errNoRoom = errors.New("no room")

// SuggestIPv4 returns few entries whose pods lie within a range. As far as that has room, each hosts holds the whole
// subnets of its nodes, and twice what they span now.
func (d Demand) SuggestIPv4(pods netip.Prefix) ([]blocks.Range, error) {
	entries, err := d.fit(pods, append(slices.Clone(d.Avoid), pods))
	if !errors.Is(err, errNoRoom) {
		return entries, err
	}
	needed := pods
	for errors.Is(err, errNoRoom) && needed.Bits() > 0 {
		needed = doubled(needed)
		_, err = d.fit(needed, d.Avoid)
	}
	return nil, fmt.Errorf("%s is too small for %d shares on each of %d rails; give a /%d or larger, or lower rdmaHcaMax", pods, d.Shares, len(d.Nodes), needed.Bits())
}

// fit takes the smallest blocks in which no node is short of addresses. The ends of a subnet can cost two.
func (d Demand) fit(pods netip.Prefix, avoid []netip.Prefix) ([]blocks.Range, error) {
	for blockBits := bits.Len(uint(max(d.Shares, 1) - 1)); ; blockBits++ {
		room := size(pods) >> blockBits
		c, err := d.coverApartFrom(avoid)
		if err != nil {
			return nil, err
		}
		for c.size() > room {
			if len(c) == config.MaxRanges || !c[c.largest()].canSplit() {
				return nil, errNoRoom
			}
			c = c.split(c.largest())
		}
		if entries := c.grow(room, avoid).pack(pods, blockBits); !d.isShort(entries) {
			return entries, nil
		}
	}
}

// SuggestIPv6 returns entries whose hosts are up to 256 times what the nodes span now.
func (d Demand) SuggestIPv6() (entries []blocks.Range, err error) {
	avoid := slices.Concat(d.Avoid, blocks.ReservedIPv6)
	c, err := d.coverApartFrom(avoid)
	for _, g := range c {
		// A length that is a multiple of four ends with a digit of the address.
		hosts := g.hosts
		for wanted := (g.hosts.Bits() - 5) / 4 * 4; hosts.Bits() > wanted && !blocks.OverlapsAny(doubled(hosts), avoid); {
			hosts = doubled(hosts)
		}
		entries = slices.DeleteFunc(entries, func(earlier blocks.Range) bool {
			return hosts.Bits() <= earlier.Hosts.Bits() && hosts.Overlaps(earlier.Hosts)
		})
		if !slices.ContainsFunc(entries, func(earlier blocks.Range) bool { return earlier.Hosts.Overlaps(hosts) }) {
			entries = append(entries, blocks.Range{Hosts: hosts})
		}
	}
	return entries, err
}

// coverApartFrom returns the fewest groups that overlap none of some ranges.
func (d Demand) coverApartFrom(avoid []netip.Prefix) (cover, error) {
	nodes := slices.SortedFunc(slices.Values(d.Nodes), func(a, b netip.Prefix) int { return a.Addr().Compare(b.Addr()) })
	c := cover{groupOf(nodes)}
	for i := 0; i < len(c); {
		overlapped := slices.IndexFunc(avoid, c[i].hosts.Overlaps)
		switch {
		case overlapped < 0:
			i++
		case c[i].canSplit():
			c = c.split(i)
		default:
			return nil, fmt.Errorf("a node has %s on a rail, which overlaps %s; the two must lie apart", c[i].nodes[0], avoid[overlapped])
		}
	}
	return c, nil
}

// grow widens all groups in turn, until they have room for more nodes or the addresses are used up.
func (c cover) grow(room int64, avoid []netip.Prefix) cover {
	for hasGrown := true; hasGrown; {
		hasGrown = false
		for i := 0; i < len(c); i++ {
			if c[i].hasRoomToGrow() || blocks.OverlapsAny(doubled(c[i].hosts), avoid) {
				continue
			}
			if wider := c.widen(i); wider.size() <= room {
				c = wider
				hasGrown = true
			}
		}
	}
	return c
}

func (g group) hasRoomToGrow() bool {
	holdsPartOf := func(subnet netip.Prefix) bool { return subnet.Bits() < g.hosts.Bits() }
	isDoubled := g.hosts.Bits() < groupOf(g.nodes).hosts.Bits()
	return g.hosts.Bits() == 0 || isDoubled && !slices.ContainsFunc(g.nodes, holdsPartOf)
}

// pack gives out the largest ranges first, so that each starts at a multiple of its size and none leaves a gap.
func (c cover) pack(pods netip.Prefix, blockBits int) (entries []blocks.Range) {
	next := pods.Addr()
	for _, g := range slices.SortedStableFunc(slices.Values(c), func(a, b group) int { return cmp.Compare(a.hosts.Bits(), b.hosts.Bits()) }) {
		entry := blocks.Range{Hosts: g.hosts, Pods: netip.PrefixFrom(next, g.hosts.Bits()-blockBits)}
		entries = append(entries, entry)
		next = blocks.Last(entry.Pods).Next()
	}
	return entries
}

// isShort reports whether the block of some node holds fewer pods than there are shares.
func (d Demand) isShort(entries []blocks.Range) bool {
	return slices.ContainsFunc(d.Nodes, func(node netip.Prefix) bool {
		entry := entries[slices.IndexFunc(entries, func(entry blocks.Range) bool { return entry.Serves(node) })]
		return entry.Size()-len(entry.Reserved(node, nil)) < d.Shares
	})
}
