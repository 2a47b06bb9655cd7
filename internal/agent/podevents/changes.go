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
	// flaps is the port's count from before.
	flaps int
	// inDoubt is set if the adapter counts when its link goes down, and has not counted this yet. The state also drops
	// for a moment while its driver changes the netdev's rings or channels.
	inDoubt bool
}

// holdsIn reports whether the port is down in a later state of the host, has gone, or has been down in between.
func (d down) holdsIn(later *host.Host) bool {
	_, port := d.findIn(later)
	// A port whose state cannot be read is not known to be down.
	return port == nil || port.State != "" && !port.Active() || port.Flaps > d.flaps
}

// isClearedBy reports whether a port that was in doubt is back, with no flap counted. If the adapter counts one later,
// the higher count makes a down of its own.
func (d down) isClearedBy(later *host.Host) bool { return d.inDoubt && !d.holdsIn(later) }

func (d down) findIn(h *host.Host) (*host.HCA, *host.Port) {
	for i := range h.HCAs {
		hca := &h.HCAs[i]
		if hca.ID != d.hcaID {
			continue
		}
		for j := range hca.Ports {
			if hca.Ports[j].Number == d.port {
				return hca, &hca.Ports[j]
			}
		}
	}
	return nil, nil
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
	c.downs = slices.DeleteFunc(c.downs, func(d down) bool { return d.isClearedBy(after.Host) })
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
	for _, hca := range before.HCAs {
		for _, was := range hca.Ports {
			d := down{hcaID: hca.ID, hca: hca.Name, port: was.Number, time: time.Now(), flaps: was.Flaps}
			if !was.Active() || !d.holdsIn(after) {
				continue
			}
			hcaNow, portNow := d.findIn(after)
			d.inDoubt = portNow != nil && hcaNow.CountsLinkAlone && portNow.Flaps <= was.Flaps
			downs = append(downs, d)
		}
	}
	return downs
}
