package fabric

import (
	"fmt"
	"slices"
)

// RoCEMTU returns what RDMA makes of a netdev's MTU: the largest of its own sizes that leaves room for the headers.
func RoCEMTU(ofNetdev int) int {
	// This is what the kernel's iboe_get_mtu sets aside.
	const headers = 96
	for size := 4096; size >= 256; size /= 2 {
		if size+headers <= ofNetdev {
			return size
		}
	}
	return 0
}

// compareMTUs judges the ports whose MTU is unlike that of most that they reach. No trial would: perftest agrees on
// the lower of two.
func (n *network) compareMTUs() {
	known := filter(n.members(), func(m *member) bool { return m.RDMAMTU > 0 })
	// A wrong MTU can be the reason why a port reaches nobody.
	neighbours := func(m *member) circle {
		if m.group.isLone() {
			return m.rail.mainGroup().members[0].circle()
		}
		return m.circle()
	}
	for _, members := range groupBy(known, neighbours) {
		compareMTUsOf(members)
	}
}

func compareMTUsOf(members []*member) {
	usual, count := commonest(members, func(m *member) int { return m.RDMAMTU })
	if 2*count <= len(members) {
		for _, m := range members {
			other := members[slices.IndexFunc(members, func(other *member) bool { return other.RDMAMTU != m.RDMAMTU })]
			cause := fmt.Sprintf("its MTU is %d, that of %s is %d, and no majority tells which is right: set the same MTU", m.MTU, other.Node, other.MTU)
			m.note(finding{Suspect, cause, "the nodes differ in their MTU, and no majority tells which is right: set the same MTU; -o wide lists them"})
		}
		return
	}
	usualSetting, alike := commonest(filter(members, func(m *member) bool { return m.RDMAMTU == usual }), func(m *member) int { return m.MTU })
	for _, m := range filter(members, func(m *member) bool { return m.RDMAMTU != usual }) {
		cause := fmt.Sprintf("its MTU is %d, and that of %d other nodes is %d: set the same MTU", m.MTU, alike, usualSetting)
		// A port with a larger one may be the only one that is set right, and it holds no other back.
		verdict := Suspect
		if m.RDMAMTU < usual {
			verdict = Failed
		}
		m.note(finding{verdict, cause, cause})
	}
}
