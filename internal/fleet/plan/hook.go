package plan

import (
	"errors"
	"path"
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// This file foresees whether a pool with network gets its hook. Without that, the pool offers nothing.

var errHookDirUnseen = errors.New("a pool's network needs the hook, and the driver there cannot see the hook's new directory; " +
	"turn the hook on, or move it, in an upgrade of its own")

// hookDirFor returns where a running driver can try the hook of a planned one, or "" if it has not mounted that place.
// The chart mounts one directory, in which each plugin has its own.
func hookDirFor(running, planned cluster.Driver) string {
	now := running.Arg("--hook-dir")
	if now == "" || path.Dir(now) != path.Dir(planned.Arg("--hook-dir")) {
		return ""
	}
	return now
}

func hasRails(pool report.Pool) bool { return pool.Network != nil && len(pool.Network.Rails) > 0 }

// judgeHook empties the pools of a new report whose hook would not run. isSeen says whether the running driver can
// see the hook's place.
func (o *outlook) judgeHook(after *report.Report, isSeen bool) {
	if !slices.ContainsFunc(after.Pools, hasRails) {
		return
	}
	if !isSeen {
		o.unforeseen = errHookDirUnseen
		return
	}
	// The running driver knows more than inspect if it has tried to copy the program, as to a full disk.
	if unusable, found := problem.Find(slices.Concat(o.before.first().Problems, after.Problems), problem.HookUnusable); found {
		withholdRails(after, unusable)
	}
}

// withholdRails takes the shares from each pool of a report that needs the hook, which is unusable for some cause.
func withholdRails(r *report.Report, unusable problem.Problem) {
	for i, pool := range r.Pools {
		if !hasRails(pool) {
			continue
		}
		r.Pools[i].Shares = 0
		r.Problems = append(r.Problems, problem.Problem{
			Reason:  problem.NeedsHook,
			Pool:    pool.Name,
			Message: "its network needs the hook, and " + unusable.Message,
			Remedy:  unusable.Remedy,
		})
	}
}

// lacksHook reports whether a pool offers nothing for that reason.
func lacksHook(r *report.Report, pool string) bool {
	fault, _ := r.Fault(pool)
	return fault.Reason == problem.NeedsHook
}
