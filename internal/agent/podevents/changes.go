package podevents

import (
	"slices"
	"time"

	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
)

// changes are what has happened on the node since the kubelet was last asked for its pods.
type changes struct {
	// before is the state that held until the first of them. It is nil if there are none.
	before *pool.State
	since  time.Time
	// downs has each port once.
	downs []down
}

// down is a port that went down.
type down struct {
	hcaID, hca string
	port       int
	time       time.Time
}

// add takes note of the step from one state to the next. before is nil for the first state.
func (c *changes) add(before, after *pool.State) {
	if before == nil {
		// The pods that run now may have started before a cordon, and those that come later have not.
		hasCordoned := func(p pool.Pool) bool { return len(p.Matched()) > len(p.HCAs) }
		if slices.ContainsFunc(after.Pools, hasCordoned) {
			c.begin(after)
		}
		return
	}
	downs := wentDown(before.Host, after.Host)
	for _, d := range downs {
		if !slices.ContainsFunc(c.downs, func(known down) bool { return known.hcaID == d.hcaID && known.port == d.port }) {
			c.downs = append(c.downs, d)
		}
	}
	if len(downs) > 0 || !slices.EqualFunc(before.Pools, after.Pools, giveTheSame) {
		c.begin(before)
	}
}

func (c *changes) pending() bool { return c.before != nil }

func (c *changes) begin(before *pool.State) {
	if c.before == nil {
		c.before = before
		c.since = time.Now()
	}
}

func giveTheSame(a, b pool.Pool) bool {
	return a.Name() == b.Name() && slices.EqualFunc(a.HCAs, b.HCAs, func(x, y *host.HCA) bool { return x.ID == y.ID })
}

// wentDown returns the ACTIVE ports that are down now, have gone, or have been down in between.
func wentDown(before, after *host.Host) (downs []down) {
	now := map[string][]host.Port{}
	for _, hca := range after.HCAs {
		now[hca.ID] = hca.Ports
	}
	for _, hca := range before.HCAs {
		for _, was := range hca.Ports {
			ports := now[hca.ID]
			i := slices.IndexFunc(ports, func(p host.Port) bool { return p.Number == was.Number })
			// A port whose state cannot be read is not known to be down.
			failed := i < 0 || ports[i].State != "" && !ports[i].Active() || ports[i].Flaps > was.Flaps
			if was.Active() && failed {
				downs = append(downs, down{hcaID: hca.ID, hca: hca.Name, port: was.Number, time: time.Now()})
			}
		}
	}
	return downs
}
