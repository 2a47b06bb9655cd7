package writer

import (
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// process is an Election that looks at the others only when the test says so. A lock belongs to an open file,
// so several of them in one test see each other as real processes do.
type process struct {
	*Election
	t *testing.T
}

func newProcess(t *testing.T, dir, release string) process {
	p := process{&Election{Dir: dir, Self: Process{Release: release}}, t}
	t.Cleanup(p.die)
	return p
}

func (p process) die() { p.own.file.Close() }

func (p process) mustBe(want Role) process {
	p.t.Helper()
	p.update(klog.NewContext(p.t.Context(), logr.Discard()))
	if role, _ := p.Role(); role != want {
		p.t.Fatalf("the role is %s, want %s", role, want)
	}
	return p
}

func (p process) mustHave(reason string) {
	p.t.Helper()
	if _, found := problem.Find(p.Problems(), reason); !found {
		p.t.Errorf("no %s in %v", reason, p.Problems())
	}
}

func TestTheNewestProcessThatRunsWrites(t *testing.T) {
	dir := t.TempDir()
	first := newProcess(t, dir, "a").mustBe(Writer)
	second := newProcess(t, dir, "a").mustBe(Writer)
	// A process with no release, as from a DaemonSet written by hand, counts as one of any.
	third := newProcess(t, dir, "").mustBe(Writer)
	first.mustBe(Follower)
	second.mustBe(Follower)
	third.die()
	first.mustBe(Follower)
	second.mustBe(Writer)
	second.die()
	first.mustBe(Writer)
	if left, _ := os.ReadDir(dir); len(left) != 1 {
		t.Errorf("entries: %v", left)
	}
}

func TestDeletedEntriesComeBackInTheSameOrder(t *testing.T) {
	dir := t.TempDir() + "/writers"
	older := newProcess(t, dir, "a").mustBe(Writer)
	newer := newProcess(t, dir, "a").mustBe(Writer)
	other := newProcess(t, dir, "b").mustBe(Standby)
	os.RemoveAll(dir)
	other.mustBe(Standby)
	newer.mustBe(Writer)
	older.mustBe(Follower)
}

func TestAReleaseKeepsItsNodeOverARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		owner := newProcess(t, dir, "a").mustBe(Writer)
		other := newProcess(t, dir, "b").mustBe(Standby)
		other.mustHave(problem.SecondRelease)
		owner.die()
		time.Sleep(comebackTime - time.Second)
		other.mustBe(Standby)

		owner = newProcess(t, dir, "a").mustBe(Writer)
		time.Sleep(time.Hour)
		other.mustBe(Standby)
		owner.die()
		time.Sleep(comebackTime)
		other.mustBe(Writer)
		newProcess(t, dir, "a").mustBe(Standby)
	})
}

func TestAfterARebootTheOwnerMayStartLast(t *testing.T) {
	dir := t.TempDir()
	newProcess(t, dir, "a").mustBe(Writer).die()
	other := newProcess(t, dir, "b").mustBe(Standby)
	newProcess(t, dir, "a").mustBe(Writer)
	other.mustBe(Standby)
}

func TestAProcessThatCannotMakeAnEntryStillWrites(t *testing.T) {
	newProcess(t, t.TempDir()+"/absent/writers", "a").mustBe(Writer).mustHave(problem.NoElection)
}

// pollFor lets the processes hold a round at each poll for a time. Any other process is as good as stopped.
func pollFor(d time.Duration, processes ...process) {
	for range d / watch.PollInterval {
		time.Sleep(watch.PollInterval)
		for _, p := range processes {
			p.update(klog.NewContext(p.t.Context(), logr.Discard()))
		}
	}
}

func TestAnOlderProcessWritesWhileTheNewerIsStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		oldest := newProcess(t, dir, "a").mustBe(Writer)
		middle := newProcess(t, dir, "a").mustBe(Writer)
		newest := newProcess(t, dir, "a").mustBe(Writer)
		pollFor(4*stallTime, oldest, middle, newest)
		middle.mustBe(Follower)

		pollFor(2*stallTime, oldest, middle)
		middle.mustBe(Writer).mustHave(problem.WriterStalled)
		oldest.mustBe(Follower)

		newest.mustBe(Writer)
		if left := middle.mustBe(Follower).Problems(); len(left) > 0 {
			t.Errorf("problems: %v", left)
		}
	})
}

func TestAPauseOfTheWholeNodeIsNoStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		older := newProcess(t, dir, "a").mustBe(Writer)
		newProcess(t, dir, "a").mustBe(Writer)
		older.mustBe(Follower)
		time.Sleep(time.Hour)
		older.mustBe(Follower)
	})
}

// A driver of commit 69bba5f reads all of these fields in a rollback.
func TestTheStoredEntry(t *testing.T) {
	dir := t.TempDir()
	newProcess(t, dir, "a").mustBe(Writer)
	const want = `{"release":"a","httpAddress":"","socket":"","acceptsHooks":true,"hasHeartbeat":true}` + "\n"
	if got, err := os.ReadFile(entryPath(dir, 1)); string(got) != want {
		t.Errorf("the entry is %s, %v", got, err)
	}
}
