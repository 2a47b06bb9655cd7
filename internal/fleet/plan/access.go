package plan

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
)

// addedNodes are the device nodes that each level of access has beyond the level before it.
var addedNodes = map[api.Access]string{api.AccessMAD: "umad", api.AccessFull: "issm"}

// setDRAAccess gives each pool the access that the DRA driver will give it after the upgrade. The report is from the
// driver that runs now, whose default may differ from that of this program's chart.
func (p *planner) setDRAAccess(r *report.Report) {
	for i := range r.Pools {
		pool := &r.Pools[i]
		for _, entry := range p.pools {
			if entry.Name() == pool.Name && labels.Set(entry.NodeSelector).String() == pool.NodeSelector {
				pool.Access = entry.Access
			}
		}
	}
}

// access returns that of the first of some plugins which offers a pool, or "" if none does.
func (r reports) access(pool string, plugins ...string) api.Access {
	for _, plugin := range plugins {
		if r[plugin] != nil && r[plugin].Pool(pool).Shares > 0 {
			return r[plugin].Pool(pool).Access
		}
	}
	return ""
}

// accessChanges looks at claims and limits apart. The legacy plugin serves limits wherever it runs, and its default is
// not DRA's. So a change of mode alone can change what those pods get.
func (o *outlook) accessChanges() (changes []Change) {
	for _, pool := range o.after.first().Pools {
		name := pool.Name
		ofClaims := accessChange(o.before.access(name, cluster.DRA), o.after.access(name, cluster.DRA))
		ofLimits := accessChange(o.before.access(name, cluster.Legacy, cluster.DRA), o.after.access(name, cluster.Legacy, cluster.DRA))
		if ofClaims == ofLimits && ofClaims != "" {
			changes = append(changes, Change{name, settings, "access " + ofClaims})
			continue
		}
		if ofClaims != "" {
			changes = append(changes, Change{name, settings, "access for claims " + ofClaims})
		}
		if ofLimits != "" {
			changes = append(changes, Change{name, settings, "access for limits " + ofLimits})
		}
	}
	return changes
}

// accessChange returns "" unless the pool is offered before and after, at different levels.
func accessChange(old, next api.Access) string {
	if old == "" || next == "" || old == next {
		return ""
	}
	levels := api.AccessLevels()
	from := slices.Index(levels, old)
	to := slices.Index(levels, next)
	var nodes []string
	for _, level := range levels[min(from, to)+1 : max(from, to)+1] {
		nodes = append(nodes, addedNodes[level])
	}
	verb := "gain"
	if to < from {
		verb = "lose"
	}
	return fmt.Sprintf("from %s to %s: containers %s %s", old, next, verb, strings.Join(nodes, " and "))
}
