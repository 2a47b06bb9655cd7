package host

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// representorName is the phys_port_name of a switchdev port that stands for a function: pf0vf3, pf0sf1,
// c1pf0, or on old kernels the bare number of the VF. The uplink is p0.
var representorName = regexp.MustCompile(`^(?:(?:c\d+)?pf\d+|vf\d+|\d+$)`)

// netdevs returns the netdevs of an HCA: those named in attached, those of device if underDevice is set,
// and all that are stacked on them.
func (s *scanner) netdevs(device string, attached []string, underDevice bool) []Netdev {
	var found []Netdev
	seen := map[string]bool{"": true}
	var add func(name, dir string, role Role)
	add = func(name, dir string, role Role) {
		if seen[name] {
			return
		}
		seen[name] = true
		netdev := Netdev{Name: name, Role: role}
		if role == RoleOwn {
			netdev.LinkType = s.linkType(dir)
		}
		if role != RoleRepresentor {
			netdev.MTU, _ = strconv.Atoi(s.read(dir + "/mtu")) // It is 0 if it cannot be read.
		}
		found = append(found, netdev)
		if role == RoleRepresentor {
			return
		}
		uppers := s.linked(dir, "upper_")
		if netdev.LinkType == "infiniband" {
			uppers = append(uppers, s.ipoibChildren(name, dir)...)
		}
		for _, upper := range uppers {
			add(upper, netDir+"/"+upper, RoleStacked)
		}
	}

	if underDevice && device != "" {
		names := s.list(device+"/net", "")
		roles := make([]Role, len(names))
		for i, name := range names {
			roles[i] = s.role(device + "/net/" + name)
		}
		for _, role := range []Role{RoleOwn, RoleStacked, RoleRepresentor} {
			for i, name := range names {
				if roles[i] == role {
					add(name, device+"/net/"+name, role)
				}
			}
		}
		for _, netdev := range found {
			if netdev.Role == RoleStacked {
				for _, peer := range s.lagPeers(netdev.Name, device) {
					add(peer, netDir+"/"+peer, RoleOwn)
				}
			}
		}
	}
	for _, name := range attached {
		// A GID can belong to a netdev that has moved into a pod.
		if !seen[name] && (!underDevice || s.exists(netDir+"/"+name)) {
			add(name, netDir+"/"+name, RoleOwn)
		}
	}
	rank := func(n Netdev) int { return slices.Index([]Role{RoleOwn, RoleStacked, RoleRepresentor}, n.Role) }
	slices.SortStableFunc(found, func(a, b Netdev) int { return rank(a) - rank(b) })
	return found
}

func (s *scanner) linkType(dir string) string {
	return map[string]string{"1": "ether", "32": "infiniband"}[s.read(dir+"/type")]
}

// ipoibChildren returns the children of an IPoIB netdev. The kernel files them as virtual, with no upper_ or lower_
// link. One from create_child names its parent, and one from "ip link add" has only the parent's ifindex as its iflink.
func (s *scanner) ipoibChildren(name, dir string) []string {
	if s.children == nil {
		s.children = map[string][]string{}
		for _, child := range s.list(virtualNetDir, "") {
			if dir := virtualNetDir + "/" + child; s.linkType(dir) == "infiniband" {
				if parent := cmp.Or(s.read(dir+"/parent"), s.read(dir+"/iflink")); parent != "" {
					s.children[parent] = append(s.children[parent], child)
				}
			}
		}
	}
	if len(s.children) == 0 {
		return nil
	}
	return slices.Concat(s.children[name], s.children[s.read(dir+"/ifindex")])
}

// role tells apart the netdevs that lie side by side under a PCI function.
func (s *scanner) role(dir string) Role {
	switch name := s.read(dir + "/phys_port_name"); {
	case representorName.MatchString(name) && (name[0] > '9' || s.read(dir+"/phys_switch_id") != ""):
		return RoleRepresentor
	case s.exists(dir + "/parent"): // An IPoIB child.
		return RoleStacked
	default:
		return RoleOwn
	}
}

// linked returns the netdevs that the upper_* or lower_* links in dir name.
func (s *scanner) linked(dir, prefix string) []string {
	names := s.list(dir, prefix)
	for i, name := range names {
		names[i] = strings.TrimPrefix(name, prefix)
	}
	return names
}

// lagPeers returns the members of a bond whose traffic the HCA on function carries, though they are on another
// function. In hardware LAG a card has one HCA, and its other functions have none.
func (s *scanner) lagPeers(bond, function string) (peers []string) {
	for _, member := range s.linked(netDir+"/"+bond, "lower_") {
		other := enclosing(s.resolve(netDir+"/"+member), pciDirName)
		if other != "" && other != function && cardOf(other) == cardOf(function) && len(s.list(other+"/infiniband", "")) == 0 {
			peers = append(peers, member)
		}
	}
	return peers
}

// functionUnder returns what the PCI functions at the bottom of some netdevs' stacks have in common.
func (s *scanner) functionUnder(netdevs []string) Function {
	var functions []Function
	for i := 0; i < len(netdevs); i++ {
		dir := s.resolve(netDir + "/" + netdevs[i])
		if function := enclosing(dir, pciDirName); function != "" {
			functions = append(functions, s.function(function))
			continue
		}
		for _, lower := range s.linked(dir, "lower_") {
			if !slices.Contains(netdevs, lower) {
				netdevs = append(netdevs, lower)
			}
		}
	}
	return Function{
		PCIAddress: Common(functions, func(f Function) string { return f.PCIAddress }),
		VendorID:   Common(functions, func(f Function) string { return f.VendorID }),
		DeviceID:   Common(functions, func(f Function) string { return f.DeviceID }),
		Driver:     Common(functions, func(f Function) string { return f.Driver }),
		PCIeRoot:   Common(functions, func(f Function) string { return f.PCIeRoot }),
		NUMANode:   CommonNUMANode(functions, func(f Function) *int { return f.NUMANode }),
	}
}
