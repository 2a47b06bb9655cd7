package podcheck

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// GID is an entry of a RoCE port's table, as the container sees it.
type GID struct {
	Index   int
	Address netip.Addr
	// IsV2 is what sysfs says in the container, and so what libraries believe.
	IsV2   bool
	Netdev string
	// IsOwn is set if the address and the netdev are the pod's. Other pods have interfaces of the same names.
	IsOwn bool
	// MTU is that of the pod's interface of the netdev's name, or 0 if it has none.
	MTU int
	// Subnet is that of an own address, if it lies in one.
	Subnet netip.Prefix
}

// IsRoutable is false for nil, and for a port's default GID, which libraries fall back to when they find no address.
func (g *GID) IsRoutable() bool {
	return g != nil && (g.Address.Is4() || !g.Address.IsLinkLocalUnicast())
}

// Library is one that chooses a GID for itself.
type Library string

// The libraries. NVSHMEM chooses as NCCL does, with variables of its own.
const (
	NCCL Library = "NCCL"
	UCX  Library = "UCX"
)

// Choose returns the GID that a library takes on a port, or nil if it would find none. The lab holds this against
// NCCL 2.32 and UCX 1.22.
func (p *Port) Choose(library Library, env Environment) *GID {
	if index, isFixed := env.fixedIndex(string(library) + "_IB_GID_INDEX"); isFixed {
		return p.gidAt(index)
	}
	if library == UCX {
		return p.chooseAsUCX(env)
	}
	return p.chooseAsNCCL(env)
}

// chooseAsNCCL takes the first address of one family that has the wanted version, and otherwise the first of any version.
func (p *Port) chooseAsNCCL(env Environment) *GID {
	wantsIPv6 := env["NCCL_IB_ADDR_FAMILY"] == "AF_INET6"
	wantsV2 := env["NCCL_IB_ROCE_VERSION_NUM"] != "1"
	// NCCL passes over a range that it cannot read, and one of the other family.
	within, err := netip.ParsePrefix(env["NCCL_IB_ADDR_RANGE"])
	hasRange := err == nil && within.Addr().Is6() == wantsIPv6
	fits := func(gid *GID) bool {
		return gid.IsRoutable() && gid.Address.Is6() == wantsIPv6 && (!hasRange || within.Contains(gid.Address))
	}
	return cmp.Or(
		p.first(func(gid *GID) bool { return fits(gid) && gid.IsV2 == wantsV2 }),
		p.first(func(gid *GID) bool { return fits(gid) && !wantsIPv6 }),
		p.gidAt(0))
}

// chooseAsUCX prefers RoCE v2 to v1, and within each IPv4 to IPv6.
func (p *Port) chooseAsUCX(env Environment) *GID {
	list, excludes := strings.CutPrefix(cmp.Or(env["UCX_IB_ROCE_SUBNETS"], "all"), "^")
	isAllowed := func(gid *GID) bool {
		return list == "all" || excludes != slices.ContainsFunc(strings.Split(list, ","), func(text string) bool {
			subnet, _ := netip.ParsePrefix(text)
			return subnet.Contains(gid.Address)
		})
	}
	first := func(isV2, isIPv4 bool) *GID {
		return p.first(func(gid *GID) bool { return gid.IsV2 == isV2 && gid.Address.Is4() == isIPv4 && isAllowed(gid) })
	}
	return cmp.Or(first(true, true), first(true, false), first(false, true), first(false, false))
}

// JobGID returns the routable GID that NCCL takes, or nil. On a rail with no IPv4, that is once it is told to look for IPv6.
func (p *Port) JobGID(env Environment) *GID {
	withIPv6 := Environment{"NCCL_IB_ADDR_FAMILY": "AF_INET6"}
	maps.Copy(withIPv6, env)
	for _, env := range []Environment{env, withIPv6} {
		if gid := p.Choose(NCCL, env); gid.IsRoutable() {
			return gid
		}
	}
	return nil
}

// OwnGID returns the pod's first routable RoCE v2 GID, or nil.
func (p *Port) OwnGID() *GID {
	return p.first(func(gid *GID) bool { return gid.IsOwn && gid.IsV2 && gid.IsRoutable() })
}

// gidAt returns nil for an entry that is empty, or that the container cannot see.
func (p *Port) gidAt(index int) *GID {
	return p.first(func(gid *GID) bool { return gid.Index == index })
}

func (p *Port) first(fits func(*GID) bool) *GID {
	if i := slices.IndexFunc(p.GIDs, fits); i >= 0 {
		return p.GIDs[i]
	}
	return nil
}

// fixedIndex is false for the values that leave the choice to the library: none, -1 and "auto".
func (env Environment) fixedIndex(name string) (int, bool) {
	index, err := strconv.Atoi(strings.TrimSpace(env[name]))
	return index, err == nil && index >= 0
}
