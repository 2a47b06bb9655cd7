package loop

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
)

// withFlaps is a pool of all HCAs that one port can make unhealthy. Nothing but the flaps causes a scan.
const withFlaps = "{periodicUpdateInterval: 0, configList: [{resourceName: a, rdmaHcaMax: 5, requireActive: all, maxFlaps: 2}]}"

func (r *rig) wait(d time.Duration) { r.until(time.Since(r.started) + d) }

// count sets link_downed of mlx5_0, and waits until a read has come after a few that failed.
func (r *rig) count(value string) {
	r.made.SetPort("mlx5_0", "counters/link_downed", value)
	r.wait(time.Minute)
}

func (r *rig) wantFlaps(hca, want int) {
	r.t.Helper()
	state := r.Status().State
	if got := state.Host.HCAs[hca].Ports[0].Flaps; got != want {
		r.t.Errorf("%d flaps after %s, want %d", got, time.Since(r.started), want)
	}
	if _, found := problem.Find(state.Problems, problem.PortFlapping); found != (want > 2) {
		r.t.Errorf("with %d flaps the problems are %v", want, state.Problems)
	}
}

func TestFlapsBetweenPollsCountForAnHour(t *testing.T) {
	withLoop(t, withFlaps, func(r *rig) {
		healthy := func() bool { return r.Status().State.Pools[0].Healthy() }
		r.count("200")
		r.wantFlaps(0, 0)
		r.count("202")
		r.wantFlaps(0, 2)
		r.until(30 * time.Minute)
		r.count("203")
		r.wantFlaps(0, 3)
		r.until(time.Hour)
		if healthy() {
			t.Error("the pool is healthy")
		}
		r.until(time.Hour + 2*time.Minute)
		r.wantFlaps(0, 1)
		if !healthy() {
			t.Error("the pool has not come back")
		}
		r.wantScans(4)
	})
}

func TestCountersThatSayNothingAboutTheLastHour(t *testing.T) {
	for _, test := range []struct {
		values []string
		want   int
	}{
		{[]string{"200", "0"}, 0},
		{[]string{"200", "5", "6"}, 1},
		{[]string{"200", "N/A (no PMA)", "200"}, 0},
		{[]string{"200", "", "201"}, 1},
		{[]string{"-1", "200"}, 0},
		{slices.Concat([]string{"1"}, slices.Repeat([]string{""}, 61), slices.Repeat([]string{"200"}, 6)), 0},
		{[]string{"0", "18446744073709551615"}, api.HighestMaxFlaps + 1},
	} {
		withLoop(t, withFlaps, func(r *rig) {
			for _, value := range test.values {
				r.count(value)
			}
			r.wait(longestCounterInterval)
			r.wantFlaps(0, test.want)
		})
	}
}

func TestAFlapThatIsBothSeenAndCountedCountsOnce(t *testing.T) {
	// The first counter works, the second is stuck at its top, and the third is unreadable.
	for _, counts := range [][]string{{"0", "1", "2", "3"}, {"255", "255", "255", "255"}, {"", "", "", ""}} {
		withLoop(t, withFlaps, func(r *rig) {
			r.count(counts[0])
			for _, count := range counts[1:] {
				r.made.SetState("mlx5_0", fakehost.Down)
				r.count(count)
				r.made.SetState("mlx5_0", fakehost.Active)
				r.wait(time.Minute)
			}
			r.wantFlaps(0, 3)
		})
	}
}

func TestEachRoCEPortHasTheFlapsOfItsOwnNetdev(t *testing.T) {
	withLoop(t, withFlaps, func(r *rig) {
		r.made.Add(fakehost.HCA{Name: "mlx6_0", LinkLayer: "Ethernet", Ports: []string{fakehost.Active, fakehost.Active}, Netdevs: []string{"a", "b"}})
		for netdev, port := range map[string]string{"a": "1", "b": "0"} {
			r.made.Write("/sys/class/net/"+netdev+"/dev_port", port)
			r.made.Write("/sys/class/net/"+netdev+"/carrier_down_count", "1")
		}
		r.write("configList: [{resourceName: a, rdmaHcaMax: 5}]")
		r.wait(time.Minute)
		r.made.Write("/sys/class/net/b/carrier_down_count", "4")
		r.wait(counterInterval + 4*time.Second)
		r.wantFlaps(2, 3)
		if other := r.Status().State.Host.HCAs[2].Ports[1]; other.Flaps != 0 {
			t.Errorf("the other port has %d flaps", other.Flaps)
		}
	})
}

func TestFlapsOutliveAReloadOfTheKernelDriver(t *testing.T) {
	withLoop(t, withFlaps, func(r *rig) {
		r.count("0")
		r.count("3")
		r.made.Remove("mlx5_0", "mlx5_1")
		r.wait(time.Minute)
		r.made.Add(fakehost.HCA{Name: "mlx5_0"})
		r.count("9")
		r.wantFlaps(0, 3)
	})
}

func TestACounterThatHangsOrFailsIsReadSeldomAndStallsNothing(t *testing.T) {
	withLoop(t, withFlaps, func(r *rig) {
		r.made.Add(fakehost.HCA{Name: "mlx5_2"})
		r.write("configList: [{resourceName: a, rdmaHcaMax: 5}]")
		r.wait(time.Minute)
		answer := make(chan struct{})
		defer close(answer)
		var reads [3]atomic.Uint64
		r.host.flaps.mu.Lock()
		r.host.flaps.read = func(hca *host.HCA, _ host.Port) host.LinkDowns {
			switch hca.Name {
			case "mlx5_0":
				reads[0].Add(1)
				<-answer
			case "mlx5_1":
				reads[1].Add(1)
			default:
				return host.LinkDowns{Counts: map[string]uint64{"works": min(reads[2].Add(1), 4)}}
			}
			return host.LinkDowns{}
		}
		r.host.flaps.mu.Unlock()
		r.wait(30 * time.Minute)
		r.wantFlaps(2, 3)
		if err := r.Alive(); err != nil {
			t.Error(err)
		}
		got := fmt.Sprint(reads[0].Load(), reads[1].Load(), reads[2].Load())
		if reads[0].Load() != 1 || reads[1].Load() > 8 || reads[2].Load() < 170 || reads[2].Load() > 180 {
			t.Errorf("the reads of a counter that hangs, one that fails and one that works are %s", got)
		}
	})
}

func TestAChangeOfRingsIsNoFlapWhereTheAdapterCountsItsLink(t *testing.T) {
	for ofLinkAlone, want := range map[bool]int{true: 1, false: 3} {
		events := uint64(7)
		counter := &flapCounter{read: func(*host.HCA, host.Port) host.LinkDowns {
			return host.LinkDowns{Counts: map[string]uint64{"eth0": events}, OfLinkAlone: ofLinkAlone}
		}}
		scan := func(state string) host.HCA {
			scanned := &host.Host{HCAs: []host.HCA{{ID: "a", Ports: []host.Port{{Number: 1, State: state}}}}}
			counter.stamp(scanned)
			counter.readInto(counter.ports[portKey{"a", 1}], &scanned.HCAs[0], scanned.HCAs[0].Ports[0])
			return scanned.HCAs[0]
		}
		for range 3 {
			scan("ACTIVE")
			scan("DOWN")
		}
		events++
		scan("ACTIVE")
		if got := scan("ACTIVE"); got.Ports[0].Flaps != want || got.CountsLinkAlone != ofLinkAlone {
			t.Errorf("with the adapter's own count %t: %+v", ofLinkAlone, got)
		}
	}
}
