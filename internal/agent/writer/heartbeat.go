package writer

import (
	"os"
	"slices"
	"time"

	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// stallTime is how long a process may miss its heartbeat, which is due at each poll, before an older one writes.
const stallTime = 15 * time.Second

var stalledProblem = problem.Problem{
	Reason:  problem.WriterStalled,
	Message: "a newer process of the driver is stopped or frozen, so this one writes in its place, but the kubelet may still call the other",
	Remedy:  "delete the driver's newer pod on this node",
}

// beat shows that a process still works. Its lock does not, since a process that is stopped or frozen keeps that.
func beat(dir string, number int) error {
	return os.Chtimes(entryPath(dir, number), time.Time{}, time.Now())
}

// heartbeats follows the heartbeats of the newer processes.
type heartbeats struct {
	entries []entry
	checked time.Time
	// silence is for how long entries have been the same.
	silence time.Duration
}

// allStalled reports whether there are newer processes, and none has had a heartbeat for stallTime.
// It looks only for a change in an entry's time, so it does not matter if the node's clock is set.
func (h *heartbeats) allStalled(newer []entry) bool {
	// A long gap between two calls does not count in full: the whole node may have been paused.
	h.silence += min(time.Since(h.checked), watch.PollInterval)
	h.checked = time.Now()
	if len(newer) == 0 || !slices.Equal(newer, h.entries) {
		h.silence = 0
	}
	h.entries = newer
	return h.silence >= stallTime
}
