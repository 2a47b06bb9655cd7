// Package writer decides which of the driver's processes on a node writes the CDI file and the ResourceSlices.
//
// Each process keeps a locked file, its entry, in a directory that they share. Of one Helm release, the newest process that
// runs is the writer. A process of another release stands by, and makes no entry.
package writer

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// overlapInterval is how often the entries are read while this process waits for another to end, which raises no event.
const overlapInterval = 250 * time.Millisecond

// Election is one process's part in choosing the writer. Set the exported fields, then call Join and Run.
// A nil Election is that of a process that is alone, and so always writes. It needs neither call.
type Election struct {
	// Dir is shared by all who take part. Its parent must exist.
	Dir  string
	Self Process

	result watch.Value[result]

	mu  sync.Mutex
	own ownEntry
	// ownerSeen is when a process of another release was last known to run, or else when this one joined.
	ownerSeen  time.Time
	heartbeats heartbeats
}

// WouldTakeOver reports whether this process has not joined yet, and another one runs.
func (e *Election) WouldTakeOver() bool {
	if !e.Is("") {
		return false
	}
	// If the entries cannot be read, Join finds that too, and says so.
	entries, _ := readEntries(e.Dir)
	return slices.ContainsFunc(entries, func(other entry) bool { return other.running })
}

// Join takes over from any older process of the release. Later calls do nothing.
func (e *Election) Join(ctx context.Context) {
	if e.Is("") {
		e.update(ctx)
	}
}

// Run follows the other processes from Join until ctx ends. This process keeps its entry until it exits,
// so that no other starts to write while this one is still stopping.
func (e *Election) Run(ctx context.Context) error {
	e.result.Await(ctx, func(r result) bool { return r.role != "" })
	if ctx.Err() != nil {
		return nil
	}
	changed := watch.NewPrompt()
	if err := watch.Dirs(ctx, watch.Entries, changed.Send, e.Dir); err != nil {
		return err
	}
	for {
		served := !e.Is(Standby)
		e.update(ctx)
		if served && e.Is(Standby) {
			return fmt.Errorf("the release %s has taken this node; the driver stands by when it starts again", e.Owner().Release)
		}
		next := watch.Poll()
		if _, stalled := problem.Find(e.Problems(), problem.WriterStalled); stalled || e.Is(Follower) {
			next = time.After(overlapInterval)
		}
		if !watch.Either(ctx, changed, next) {
			return nil
		}
	}
}

// update holds one round of the election.
func (e *Election) update(ctx context.Context) {
	e.mu.Lock()
	defer e.mu.Unlock()
	before := e.result.Get()
	joining := before.role == ""
	if joining {
		e.ownerSeen = time.Now()
	}
	next, err := e.decide()
	for errors.Is(err, fs.ErrExist) {
		// Another process took the same number at the same moment, and may be of another release.
		e.own.number = 0
		next, err = e.decide()
	}
	if !joining && problem.IsShortage(err) {
		return
	}
	if err != nil {
		// To serve no pod would be worse than the small chance of a second writer.
		next = result{role: Writer, problems: []problem.Problem{{
			Reason:  problem.NoElection,
			Message: fmt.Sprintf("the driver cannot record in %s that it runs: %s", e.Dir, problem.Cause(err)),
			Remedy:  "make that directory writable before the next upgrade",
		}}}
	}
	if next.role != before.role && (!joining || next.role != Writer) {
		klog.FromContext(ctx).Info("Took a role on the node", "role", next.role)
	}
	if next.role != before.role || !slices.Equal(next.problems, before.problems) {
		e.result.Set(next)
	}
}

func (e *Election) decide() (result, error) {
	entries, err := readEntries(e.Dir)
	if err != nil {
		return result{}, err
	}
	others := e.own.removeFrom(e.Dir, entries)
	if owner, found := e.otherRelease(others); found {
		return standBy(owner), nil
	}
	if err := e.own.ensure(e.Dir, e.Self, others); err != nil {
		return result{}, err
	}

	next := result{role: Writer}
	var newer []entry
	for _, other := range others {
		switch {
		case !other.running:
			os.Remove(entryPath(e.Dir, other.number))
		case other.number > e.own.number:
			newer = append(newer, other)
		default:
			// Only older processes look at the heartbeat, so a process that is alone writes nothing to the disk.
			err = beat(e.Dir, e.own.number)
		}
	}
	if e.heartbeats.allStalled(newer) {
		next.problems = append(next.problems, stalledProblem)
	} else if len(newer) > 0 {
		next.role = Follower
	}
	return next, err
}
