package why

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/cmd/kubectl-rdma/internal/cluster"
)

func (a ask) name() string { return cmp.Or(a.pool, "every pool") }

// trial places a pod's needs on one node, one after another.
type trial struct {
	view   *cluster.View
	cordon []string
	report func() *cluster.Report
	// offers are copies, in which the needs that have been met count as used.
	offers []cluster.Offer
	// tried says through which plugins the needs were met.
	tried []string
}

func (q *inquiry) newTrial(v *cluster.View, node string, offers []*cluster.Offer) *trial {
	t := &trial{view: v, cordon: v.Cordon(node), report: func() *cluster.Report { return q.report(node) }}
	for _, offer := range offers {
		own := *offer
		own.Devices = slices.Clone(offer.Devices)
		t.offers = append(t.offers, own)
	}
	return t
}

func (t *trial) meet(needs []need) verdict {
	for _, n := range needs {
		var misses []verdict
		for _, a := range n {
			found := t.try(a)
			if found.cause == "" {
				misses = nil
				break
			}
			misses = append(misses, found)
		}
		if len(misses) > 0 {
			return nearest(misses)
		}
	}
	return verdict{}
}

func nearest(verdicts []verdict) verdict {
	return slices.MinFunc(verdicts, func(a, b verdict) int {
		return slices.Index(nearestFirst, a.cause) - slices.Index(nearestFirst, b.cause)
	})
}

func (t *trial) try(a ask) verdict {
	through := cluster.DRA
	byPlugin := slices.ContainsFunc(t.offers, func(o cluster.Offer) bool { return o.Pool == a.pool && o.Through == cluster.Legacy })
	if a.byLimit && byPlugin {
		through = cluster.Legacy
		a.count = 1
		a.shares = a.total
	}
	misses := []verdict{{cause: NotOffered, pool: a.name(), detail: "is not offered"}}
	for i := range t.offers {
		offer := &t.offers[i]
		if offer.Through != through || a.pool != "" && offer.Pool != a.pool {
			continue
		}
		found := t.take(offer, a)
		if found.cause == "" {
			t.tried = append(t.tried, through)
			return found
		}
		found.pool = offer.Pool
		misses = append(misses, found)
	}
	return nearest(misses)
}

// take counts an ask as used if an offer has room for it.
func (t *trial) take(offer *cluster.Offer, a ask) verdict {
	cordon := "the cordon has " + strings.Join(t.cordon, ", ")
	switch {
	case len(offer.Devices) == 0 && t.mayBeCordoned(offer.Pool):
		return verdict{cause: Cordoned, detail: "has no HCA in service, and " + cordon}
	case len(offer.Devices) == 0:
		return verdict{cause: Empty, detail: "offers no share"}
	case a.byLimit && offer.Through == cluster.DRA && t.view.SeesClasses && !t.view.ServesLimits(a.pool):
		return verdict{cause: NotOffered, detail: "is offered only to claims",
			remedy: `use a claim, or have an admin set the chart's mode to both. DRA serves "limits" only in mode dra, from Kubernetes 1.36.`}
	}
	count := cmp.Or(a.count, len(offer.Devices))
	if found := never(offer, a, count); found.cause != "" {
		return found
	}

	var free []*cluster.Device
	var usable, cordoned int
	for i := range offer.Devices {
		switch d := &offer.Devices[i]; {
		case d.Most < a.shares:
		case d.Cordoned && !a.tolerates(api.Cordon):
			cordoned++
		case d.Unhealthy && !a.tolerates(api.UnhealthyTaint):
		case d.Shares-d.Used < a.shares:
			usable++
		default:
			usable++
			free = append(free, d)
		}
	}
	switch {
	case len(free) >= count:
		for _, d := range free[:count] {
			d.Used += a.shares
		}
		return verdict{}
	case usable >= count:
		return verdict{cause: Full, detail: fmt.Sprintf("is full: %d of its %d shares are in use, and the pod needs %d%s",
			offer.Used, offer.Shares(), count*a.shares, spread(offer, count))}
	case usable+cordoned >= count:
		return verdict{cause: Cordoned, detail: "has too few HCAs in service, and " + cordon}
	case t.mayBeCordoned(offer.Pool):
		return verdict{cause: Unhealthy, detail: "is unhealthy, and " + cordon + ", which counts against minActiveHCAs"}
	default:
		return verdict{cause: Unhealthy, detail: "is unhealthy"}
	}
}

// mayBeCordoned asks the driver, since only that knows whether the node's cordon names an HCA of this pool.
func (t *trial) mayBeCordoned(pool string) bool {
	return len(t.cordon) > 0 && (t.report() == nil || t.report().Cordons(pool))
}

// spread explains why a pool with free shares can be full.
func spread(offer *cluster.Offer, count int) string {
	if len(offer.Devices) == 1 || offer.Devices[0].Shares == 1 {
		return ""
	}
	return fmt.Sprintf(" on %d of its %d devices", count, len(offer.Devices))
}

func (a ask) tolerates(key string) bool {
	return slices.Contains(a.tolerated, key) || slices.Contains(a.tolerated, "")
}

// never says so if an ask would not fit in a pool that nobody uses.
func never(offer *cluster.Offer, a ask, count int) verdict {
	var largest cluster.Device
	fitting := 0
	for _, d := range offer.Devices {
		if d.Most > largest.Most {
			largest = d
		}
		if d.Most >= a.shares {
			fitting++
		}
	}
	switch {
	case fitting == 0 && largest.Most < largest.Shares:
		return verdict{cause: Impossible, detail: fmt.Sprintf("has sharesMax %d, and the pod asks for %d shares", largest.Most, a.shares),
			remedy: fmt.Sprintf("ask for at most %d shares, or have an admin raise the pool's sharesMax.", largest.Most)}
	case fitting == 0:
		return verdict{cause: Impossible, detail: fmt.Sprintf("has at most %d shares for one request, and the pod asks for %d", largest.Most, a.shares),
			remedy: "ask for 1, which gives the same devices, or have an admin raise rdmaHcaMax."}
	case fitting < count:
		return verdict{cause: Impossible, detail: fmt.Sprintf("can meet a count of at most %d, since a request never gets a device twice, and the pod asks for %d", fitting, count),
			remedy: fmt.Sprintf("ask for at most %d. Unless the pool has perHCA, 1 gives all its HCAs; to take more shares, use a claim with capacity.requests.shares.", fitting)}
	default:
		return verdict{}
	}
}
