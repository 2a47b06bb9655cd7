package podcheck

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// owner says whose a GID is. Its values are used in messages.
type owner string

const (
	ofPod       owner = "the pod's GID"
	ofNode      owner = "the node's GID"
	ofNeighbour owner = "another pod's GID"
	// ofOther is the node's or another pod's. Only the driver's report can tell for a bond or a VLAN.
	ofOther owner = "a GID that is not the pod's"
)

const giveNetwork = `have "network" set on the pool, and create the pod again`

// ownerOf takes the node's addresses on the HCA, which are nil without the driver's report.
func (p *Port) ownerOf(gid *GID, ofHCA []netip.Addr) owner {
	// The port's default GID is on the node's own netdev.
	isDefault := func(other *GID) bool { return other.Index == 0 && other.Netdev == gid.Netdev }
	switch {
	case gid.IsOwn:
		return ofPod
	case slices.Contains(ofHCA, gid.Address), p.first(isDefault) != nil:
		return ofNode
	case ofHCA != nil && gid.Address.Is4(), slices.ContainsFunc(ofHCA, netip.Addr.Is6):
		return ofNeighbour
	default:
		return ofOther
	}
}

// gidFindings says which GID NCCL and UCX take on a RoCE port, and what follows. That is one finding if they agree.
func (s *Survey) gidFindings(name string, port *Port, ofHCA []netip.Addr) []Finding {
	nccl := port.Choose(NCCL, s.Env)
	ucx := port.Choose(UCX, s.Env)
	if nccl == ucx || !nccl.IsRoutable() && !ucx.IsRoutable() {
		return []Finding{s.gidFinding(name, port, nccl, ofHCA, NCCL, UCX)}
	}
	return []Finding{s.gidFinding(name, port, nccl, ofHCA, NCCL), s.gidFinding(name, port, ucx, ofHCA, UCX)}
}

func (s *Survey) gidFinding(name string, port *Port, gid *GID, ofHCA []netip.Addr, libraries ...Library) Finding {
	who := "NCCL and UCX"
	ending := ""
	if len(libraries) == 1 {
		who = string(libraries[0])
		ending = "s"
	}
	if !gid.IsRoutable() {
		return Finding{"gid", Failed, fmt.Sprintf("on %s, %s find%s no GID with an address", name, who, ending), s.fixNoGID(port)}
	}
	whose := port.ownerOf(gid, ofHCA)
	message := fmt.Sprintf("on %s, %s take%s %s at index %d: %s on %s", name, who, ending, whose, gid.Index, gid.Address, gid.Netdev)
	switch {
	case whose == ofPod && !gid.IsV2:
		return Finding{"gid", Warning, message + ". It is RoCE v1, which no router passes", "remove the setting that asks for it"}
	case whose == ofPod:
		return Finding{"gid", OK, fmt.Sprintf("%s, MTU %d", message, gid.MTU), ""}
	case whose == ofNeighbour:
		return Finding{"gid", Failed, message + ". It goes when that pod does", s.fixOtherGID(port)}
	}
	var follows, fixes []string
	if slices.Contains(libraries, NCCL) && whose == ofNode {
		follows = append(follows, "NCCL works with it")
	}
	if slices.Contains(libraries, UCX) && s.ucxFallsBack(gid) {
		follows = append(follows, "UCX uses TCP, since the pod has no "+gid.Netdev)
		fixes = append(fixes, "for UCX, set UCX_IB_ROCE_REACHABILITY_MODE=all")
	}
	if !port.hasOwnAddress() {
		follows = append(follows, "programs that use rdma_cm have no address on this port")
	}
	message = strings.Join(slices.Insert(follows, 0, message), "; ")
	return Finding{"gid", Warning, message, strings.Join(append(fixes, s.fixOtherGID(port)), "; or ")}
}

// ucxFallsBack reports whether UCX would look in vain for a route over the GID's netdev.
func (s *Survey) ucxFallsBack(gid *GID) bool {
	return gid.MTU == 0 && !strings.EqualFold(s.Env["UCX_IB_ROCE_REACHABILITY_MODE"], "all")
}

func (p *Port) hasOwnAddress() bool {
	return p.first(func(gid *GID) bool { return gid.IsOwn && gid.IsRoutable() }) != nil
}

// steeringVariable returns the name of one that overrides the libraries' own choice, or "".
func (s *Survey) steeringVariable(port *Port) string {
	for _, name := range []string{"NCCL_IB_GID_INDEX", "UCX_IB_GID_INDEX"} {
		if _, isFixed := s.Env.fixedIndex(name); isFixed {
			return name
		}
	}
	for _, name := range []string{"NCCL_IB_ADDR_RANGE", "NCCL_IB_ADDR_FAMILY", "NCCL_IB_ROCE_VERSION_NUM", "UCX_IB_ROCE_SUBNETS"} {
		// A pod with IPv6 needs this one, and its share sets it.
		isNeeded := s.Env[name] == "AF_INET6" && port.OwnGID() != nil && port.OwnGID().Address.Is6()
		if s.Env[name] != "" && !isNeeded {
			return name
		}
	}
	return ""
}

func (s *Survey) fixNoGID(port *Port) string {
	switch own := port.OwnGID(); {
	case s.steeringVariable(port) != "":
		return "unset " + s.steeringVariable(port)
	case own != nil && own.Address.Is6():
		return "set NCCL_IB_ADDR_FAMILY=AF_INET6, since the pod has only IPv6 there"
	default:
		return giveNetwork + "; or use hostNetwork, or a macvlan from Multus. The HCA's interface needs an address"
	}
}

func (s *Survey) fixOtherGID(port *Port) string {
	if !port.hasOwnAddress() {
		return giveNetwork
	}
	if name := s.steeringVariable(port); name != "" {
		return "unset " + name
	}
	return `have "network" set on the pool, with its gidView on, and restart the container`
}
