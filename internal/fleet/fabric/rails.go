package fabric

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
)

// network is the ports that have one Fabric.
type network struct {
	rails []*rail
	// portsOf has the members of each node.
	portsOf map[string][]*member
	// failures counts the failed trials between two groups.
	failures map[groupPair]int
}

// rail is the ports that are expected to reach each other. It has at most one of each node.
type rail struct {
	// members are in the order in which ports of one switch are likeliest to be neighbours.
	members []*member
	// ring has the members that take part in the first round, shuffled.
	ring []*member
	// groups are those that its members are in, the weightiest first.
	groups []*group
	// usualGbps is 0 unless rates are measured.
	usualGbps float64
}

// member is a port with what is known of it. A port can be bad in one direction only, so each has its own evidence.
type member struct {
	*Port
	rail          *rail
	send, receive *side
	// group is nil before the first round, and means nothing for a port that takes no part.
	group *group
	// finding is set at the end.
	finding
	withRail bool
}

func newMember(port *Port, r *rail) *member {
	m := &member{Port: port, rail: r}
	m.send = &side{member: m, attempts: make([]attempt, 0, Rounds)}
	m.receive = &side{member: m, attempts: make([]attempt, 0, Rounds)}
	return m
}

func (m *member) takesPart() bool { return m.Verdict == "" }

func (m *member) sides() []*side { return []*side{m.send, m.receive} }

func (m *member) attempts() []attempt { return slices.Concat(m.send.attempts, m.receive.attempts) }

func (m *member) name() string { return m.HCA + " of " + m.Node }

// name returns the one that most of the rail's HCAs have.
func (r *rail) name() string {
	name, _ := commonest(r.members, func(m *member) string { return m.HCA })
	return name
}

// matchRails finds the ports of different nodes that belong together. Those in one subnet do. The others go by their
// place on the PCI bus: InfiniBand has no addresses, rails can share a subnet, and a routed rail has many.
// That is a first guess, which trials can put right.
func matchRails(ports []*Port) (networks []*network) {
	for _, fabric := range groupBy(ports, func(p *Port) string { return p.Fabric }) {
		n := &network{rails: matchInFabric(groupBy(fabric, func(p *Port) string { return p.Node })), portsOf: map[string][]*member{}}
		for _, r := range n.rails {
			r.sortByPlace()
			for _, m := range r.members {
				n.portsOf[m.Node] = append(n.portsOf[m.Node], m)
			}
		}
		networks = append(networks, n)
	}
	return networks
}

// sortByPlace goes by subnet, and then by the node's name.
func (r *rail) sortByPlace() {
	keys := map[*member]string{}
	for _, m := range r.members {
		keys[m] = wording.SortKey(m.Node)
	}
	slices.SortStableFunc(r.members, func(a, b *member) int {
		return cmp.Or(a.Subnet.Compare(b.Subnet), strings.Compare(keys[a], keys[b]))
	})
}

func matchInFabric(nodes [][]*Port) []*rail {
	for _, ports := range nodes {
		slices.SortFunc(ports, func(a, b *Port) int {
			// The length puts mlx5_10 after mlx5_9.
			return cmp.Or(strings.Compare(a.PCIAddress, b.PCIAddress), len(a.HCA)-len(b.HCA), strings.Compare(a.HCA, b.HCA), a.Number-b.Number)
		})
	}
	// The nodes with the most ports come first, since they show all rails.
	slices.SortStableFunc(nodes, func(a, b []*Port) int { return len(b) - len(a) })
	rails := make([]*rail, len(nodes[0]))
	for i := range rails {
		rails[i] = &rail{}
	}
	shared := sharedSubnets(nodes)
	railOfSubnet := map[netip.Prefix]int{}
	for _, ports := range nodes {
		for i, port := range place(ports, nodes[0], railOfSubnet) {
			if port == nil {
				continue
			}
			rails[i].members = append(rails[i].members, newMember(port, rails[i]))
			if _, known := railOfSubnet[port.Subnet]; !known && port.Subnet.IsValid() && !shared[port.Subnet] {
				railOfSubnet[port.Subnet] = i
			}
		}
	}
	return rails
}

// place returns a node's ports by rail, with nil where it has none. model is a node that has all rails.
func place(ports, model []*Port, railOfSubnet map[netip.Prefix]int) []*Port {
	placed := make([]*Port, len(model))
	bySubnet := func(port *Port) int {
		if i, known := railOfSubnet[port.Subnet]; known {
			return i
		}
		return -1
	}
	// On a node that has lost an HCA, the order of the others has shifted, and their addresses have not.
	byAddress := func(port *Port) int {
		if len(ports) == len(model) {
			return -1
		}
		return slices.IndexFunc(model, func(p *Port) bool { return p.slot() == port.slot() })
	}
	byOrder := func(*Port) int { return slices.Index(placed, nil) }
	for _, railOf := range []func(*Port) int{bySubnet, byAddress, byOrder} {
		for _, port := range ports {
			if i := railOf(port); i >= 0 && placed[i] == nil && !slices.Contains(placed, port) {
				placed[i] = port
			}
		}
	}
	return placed
}

// slot is the same for the same port of like nodes.
func (p *Port) slot() string { return fmt.Sprint(cmp.Or(p.PCIAddress, p.HCA), "/", p.Number) }

// sharedSubnets returns those in which most of their nodes have several ports, and which therefore tell no rail.
// One node with a wrong address does not make a subnet so.
func sharedSubnets(nodes [][]*Port) map[netip.Prefix]bool {
	lead := map[netip.Prefix]int{}
	for _, ports := range nodes {
		for _, inSubnet := range groupBy(ports, func(p *Port) netip.Prefix { return p.Subnet }) {
			if len(inSubnet) > 1 {
				lead[inSubnet[0].Subnet]++
			} else {
				lead[inSubnet[0].Subnet]--
			}
		}
	}
	shared := map[netip.Prefix]bool{}
	for subnet, votes := range lead {
		shared[subnet] = votes >= 0
	}
	return shared
}

// groupBy keeps the order in which the keys first appear, so that a seed decides the whole check.
func groupBy[Item any, Key comparable](items []Item, keyOf func(Item) Key) (groups [][]Item) {
	index := map[Key]int{}
	for _, item := range items {
		key := keyOf(item)
		if _, known := index[key]; !known {
			index[key] = len(groups)
			groups = append(groups, nil)
		}
		groups[index[key]] = append(groups[index[key]], item)
	}
	return groups
}
