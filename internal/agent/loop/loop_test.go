package loop

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
)

const ms = time.Millisecond

// rig is a Loop on a fake clock. It gets no event but those that the test sends.
type rig struct {
	Loop
	t                        *testing.T
	made                     *fakehost.Host
	started                  time.Time
	configEvents, hostEvents watch.Prompt

	mu sync.Mutex
	// applied has the time, the shares and the HCAs of the first pool, for each state after the first.
	applied []string
	onApply func() error
}

func onePool(shares, interval int) string {
	return fmt.Sprintf("{periodicUpdateInterval: %d, configList: [{resourceName: a, rdmaHcaMax: %d, devices: [ib0, bond0]}]}", interval, shares)
}

// withLoop runs a test on a host with mlx5_0 on ib0 and mlx5_1 on ib1. The clock starts at a poll.
func withLoop(t *testing.T, config string, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, made: fakehost.IB(t, 2), started: time.Now(), configEvents: watch.NewPrompt(), hostEvents: watch.NewPrompt()}
		r.ConfigFile = t.TempDir() + "/config"
		r.HostRoot = r.made.Root
		r.Apply = r.record
		r.write(config)
		go func() {
			if err := r.follow(t.Context(), r.configEvents, r.hostEvents); err != nil {
				t.Error(err)
			}
		}()
		synctest.Wait()
		test(r)
	})
}

func (r *rig) record(_ context.Context, state *pool.State) error {
	r.mu.Lock()
	hook := r.onApply
	if r.Status().State != nil {
		p := state.Pools[0]
		r.applied = append(r.applied, fmt.Sprint(time.Since(r.started), " ", p.Shares(), " ", p.HCANames()))
	}
	r.mu.Unlock()
	if hook == nil {
		return nil
	}
	return hook()
}

func (r *rig) setOnApply(hook func() error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.onApply = hook
}

func (r *rig) write(config string) {
	if err := os.WriteFile(r.ConfigFile, []byte(config), 0o644); err != nil {
		r.t.Fatal(err)
	}
}

// until moves the clock to a time since the start, and lets the loop do all that is due.
func (r *rig) until(moment time.Duration) {
	time.Sleep(moment - time.Since(r.started))
	synctest.Wait()
}

func (r *rig) wantApplied(want ...string) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if diff := cmp.Diff(want, r.applied); diff != "" {
		r.t.Errorf("applied states (-want +got):\n%s", diff)
	}
}

func (r *rig) wantScans(want int) {
	r.t.Helper()
	if got := r.Status().Scans; got != want {
		r.t.Errorf("%d scans after %s, want %d", got, time.Since(r.started), want)
	}
}

func TestAHostEventLeadsToFourScans(t *testing.T) {
	withLoop(t, onePool(5, 3600), func(r *rig) {
		r.hostEvents.Send()
		for i, due := range []time.Duration{50 * ms, 300 * ms, 700 * ms, 1500 * ms} {
			r.until(due - ms)
			r.wantScans(1 + i)
			r.until(due)
			r.wantScans(2 + i)
		}
		r.until(time.Minute)
		r.wantScans(5)
		r.wantApplied()
	})
}

func TestAStreamOfEventsCannotPutAScanOff(t *testing.T) {
	withLoop(t, onePool(5, 3600), func(r *rig) {
		r.made.Stack("bond0", "ib1")
		for moment := time.Duration(0); moment < time.Second; moment += 10 * ms {
			r.until(moment)
			r.hostEvents.Send()
		}
		r.until(time.Second)
		r.wantApplied("50ms 5 [mlx5_0 mlx5_1]")
		r.wantScans(1 + 20)
	})
}

func TestThePollFindsAPortAndThePeriodicUpdateTheRest(t *testing.T) {
	withLoop(t, onePool(5, 61), func(r *rig) {
		r.made.SetState("mlx5_0", fakehost.Down)
		r.until(3 * time.Second)
		r.made.Stack("bond0", "ib1")
		r.until(2 * time.Minute)
		r.wantApplied("2s 5 [mlx5_0]", "1m3s 5 [mlx5_0 mlx5_1]")
		r.wantScans(3)
	})
}

func TestThePollFindsANewRate(t *testing.T) {
	withLoop(t, onePool(5, 0), func(r *rig) {
		r.until(3 * time.Second)
		r.made.SetRate("mlx5_0", 50)
		r.until(time.Minute)
		r.wantApplied("12s 5 [mlx5_0]")
		r.wantScans(2)
	})
}

func TestAnIntervalOfZeroMeansNoPeriodicUpdate(t *testing.T) {
	withLoop(t, onePool(5, 0), func(r *rig) {
		r.until(5 * time.Minute)
		r.wantScans(1)
	})
}

func TestAConfigAppliesOnceItHasSettled(t *testing.T) {
	withLoop(t, onePool(5, 3600), func(r *rig) {
		r.write(onePool(6, 3600))
		r.configEvents.Send()
		r.until(400 * ms)
		r.write(onePool(7, 3600))
		r.configEvents.Send()
		r.until(3 * time.Second)
		// This edit raises no event, so it waits for the poll.
		r.write(onePool(8, 3600))
		r.until(time.Minute)
		r.wantApplied("950ms 7 [mlx5_0]", "4.5s 8 [mlx5_0]")
	})
}

func TestAConfigThatIsStillOpenWaits(t *testing.T) {
	withLoop(t, onePool(5, 3600), func(r *rig) {
		file, err := os.Create(r.ConfigFile)
		if err != nil {
			t.Fatal(err)
		}
		fmt.Fprintln(file, "configList: [{resourceName: a, rdmaHcaMax: 6}]")
		r.configEvents.Send()
		r.until(time.Minute - 100*ms)
		state := r.Status().State
		if _, found := problem.Find(state.Problems, problem.ConfigOpen); !found || state.Pools[0].Shares() != 5 {
			t.Errorf("%d shares, and the problems %v", state.Pools[0].Shares(), state.Problems)
		}
		file.Close()
		r.until(time.Minute + time.Second)
		state = r.Status().State
		if len(state.Problems) > 0 || state.Pools[0].Shares() != 6 {
			t.Errorf("%d shares, and the problems %v", state.Pools[0].Shares(), state.Problems)
		}
	})
}

func TestAFailedApplyIsTriedAgainAtEachPoll(t *testing.T) {
	withLoop(t, onePool(5, 3600), func(r *rig) {
		failure := errors.New("no room")
		r.setOnApply(func() error { return failure })
		r.made.Stack("bond0", "ib1")
		r.made.SetState("mlx5_0", fakehost.Down)
		r.until(5 * time.Second)
		if err := r.Ready(); !errors.Is(err, failure) {
			t.Errorf("Ready: %v", err)
		}
		r.setOnApply(nil)
		r.until(time.Minute)
		if err := r.Ready(); err != nil {
			t.Errorf("Ready: %v", err)
		}
		r.wantApplied("2s 5 [mlx5_0 mlx5_1]", "4s 5 [mlx5_0 mlx5_1]", "6s 5 [mlx5_0 mlx5_1]")
	})
}

func TestAStuckLoopIsNotAlive(t *testing.T) {
	withLoop(t, onePool(5, 3600), func(r *rig) {
		r.until(2*time.Minute + time.Second)
		r.setOnApply(func() error {
			time.Sleep(90 * time.Second)
			return nil
		})
		r.made.SetState("mlx5_0", fakehost.Down)
		for _, step := range []struct {
			moment time.Duration
			alive  bool
		}{{2*time.Minute + 59*time.Second, true}, {3*time.Minute + 3*time.Second, false}, {4 * time.Minute, true}} {
			r.until(step.moment)
			if err := r.Alive(); (err == nil) != step.alive {
				t.Errorf("Alive at %s: %v", step.moment, err)
			}
		}
	})
}
