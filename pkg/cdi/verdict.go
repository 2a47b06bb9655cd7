package cdi

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// followerGracePeriod is how long the file may differ from what a follower would write. It does for a while in
// an upgrade with another config, and the old pod should not turn unready over that.
const followerGracePeriod = 30 * time.Second

// Verdict says what is wrong with the files. The zero value says that nothing is.
type Verdict struct {
	// Cause says why they cannot be made right.
	Cause string
	// Blocked has the pools whose CDI names give other nodes than the pool's, or none.
	Blocked map[string]bool
	// hookless has those of the blocked pools that need the hook for their interfaces, and lack it.
	hookless map[string]bool
}

// Follow returns the verdict, and a channel that is closed when there is another.
func (k *Keeper) Follow() (Verdict, <-chan struct{}) { return k.verdict.Follow() }

// updateVerdict is called after a try to write the files. failure is nil if that worked, or if this process is not the writer.
func (k *Keeper) updateVerdict(failure error) {
	next := Verdict{Blocked: map[string]bool{}, hookless: map[string]bool{}}
	for _, file := range k.files.Get() {
		for name := range file.withheld {
			if pool := file.pools[name]; pool != "" {
				next.Blocked[pool] = true
				next.hookless[pool] = true
			}
		}
		found, err := file.compare(k.Dir)
		if err != nil {
			// Nothing can be learned now. Check fails by itself until files can be opened again.
			return
		}
		age := k.noteDiffering(file, found)
		switch {
		case found.right:
			continue
		case failure != nil:
			next.Cause = fmt.Sprintf("the CDI spec in %s cannot be written: %s", k.Dir, problem.Cause(failure))
			k.discardIfMisleading(file, found, failure)
		case k.Election.IsFollower() && age >= followerGracePeriod && len(found.wrong) > 0:
			next.Cause = fmt.Sprintf("a newer process of the driver writes the CDI spec in %s, with other pools", k.Dir)
		default:
			continue
		}
		for name := range found.wrong {
			if pool := file.pools[name]; pool != "" {
				next.Blocked[pool] = true
			}
		}
	}
	before := k.verdict.Get()
	if next.Cause != before.Cause || !maps.Equal(next.Blocked, before.Blocked) || !maps.Equal(next.hookless, before.hookless) {
		k.verdict.Set(next)
	}
}

// discardIfMisleading removes a file that gives another HCA than a pool's, as can be done on a full disk.
// The kubelet does not ask before it restarts a container, and it is better that the container fails.
func (k *Keeper) discardIfMisleading(file *File, found comparison, failure error) {
	if !found.misleads || problem.IsShortage(failure) {
		return
	}
	if os.Remove(filepath.Join(k.Dir, file.name)) == nil {
		for name := range file.pools {
			found.wrong[name] = true
		}
	}
}

// Problems returns a problem for each pool that is blocked or, if none is, one for a file that is out of date.
// It adds that of a hook that a pool needs.
func (k *Keeper) Problems() (problems []problem.Problem) {
	const remedy = "see that --cdi-dir is writable and has room, and that only one version of the driver runs"
	verdict := k.verdict.Get()
	for _, pool := range slices.Sorted(maps.Keys(verdict.Blocked)) {
		if verdict.hookless[pool] {
			problems = append(problems, k.hookProblem(pool))
			continue
		}
		problems = append(problems, problem.Problem{
			Reason:  problem.CDIUnusable,
			Pool:    pool,
			Message: "pool " + pool + " cannot be handed out, because " + verdict.Cause,
			Remedy:  remedy,
		})
	}
	if verdict.Cause != "" && len(verdict.Blocked) == len(verdict.hookless) {
		problems = append(problems, problem.Problem{Reason: problem.CDIUnusable, Message: verdict.Cause, Remedy: remedy})
	}
	if k.Hook != nil && slices.ContainsFunc(k.files.Get(), (*File).needsHook) {
		problems = append(problems, k.Hook.Problems()...)
	}
	return problems
}

// hookProblem says why a pool whose pods get interfaces has no hook.
func (k *Keeper) hookProblem(pool string) problem.Problem {
	cause := "it cannot run on this node"
	remedy := "see the problem " + problem.HookUnusable
	if k.Hook == nil {
		cause = "it is turned off"
		remedy = "set cdi.hook=true in the chart, or pass --hook-dir"
	}
	return problem.Problem{
		Reason:  problem.NeedsHook,
		Pool:    pool,
		Message: "pool " + pool + " offers nothing, because its network needs the hook, and " + cause,
		Remedy:  remedy,
	}
}
