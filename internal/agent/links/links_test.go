package links

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
	"github.com/rdma-shared/rdma-shared-driver/pkg/config"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
)

func TestLinksToRaise(t *testing.T) {
	h := fakehost.New(t)
	device := h.Add(fakehost.HCA{Name: "mlx5_0", Netdevs: []string{"p0", "p1"}})
	h.Write(h.AddNetdev(device, "eth0", 1)+"/phys_port_name", "pf0vf0")
	h.Add(fakehost.HCA{Name: "mlx5_1"})
	for keys, want := range map[string][]string{
		"":                    {"p0"},
		"devices: [p*]":       {"p0"},
		"devices: [p1, eth0]": {"p1"},
		"devices: [p0, p1]":   {"p0", "p1"},
		"devices: [other]":    nil,
	} {
		file, err := config.Parse("c", []byte("configList: [{resourceName: a, rdmaHcaMax: 1, "+keys+"}]"))
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, linksToRaise(pool.Resolve(file.Config, host.Scan(h.Root), nil))); diff != "" {
			t.Errorf("%s:\n%s", keys, diff)
		}
	}
}

func TestALinkIsTriedUntilItIsRaisedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file, err := config.Parse("c", []byte("configList: [{resourceName: a, rdmaHcaMax: 1}]"))
		if err != nil {
			t.Fatal(err)
		}
		state := pool.Resolve(file.Config, host.Scan(fakehost.IB(t, 1).Root), nil)
		var tries atomic.Int64
		r := &Raiser{setUp: func(string) error {
			if tries.Add(1) < 3 {
				return errors.New("busy")
			}
			return nil
		}}
		go func() {
			for watch.Sleep(t.Context(), watch.PollInterval) {
				_ = r.Poll(t.Context())
			}
		}()
		check := func(state *pool.State, wait time.Duration, wantTries int64, wantProblems int) {
			t.Helper()
			if err := r.Apply(t.Context(), state); err != nil {
				t.Fatal(err)
			}
			time.Sleep(wait)
			if tries.Load() != wantTries || len(r.Problems()) != wantProblems {
				t.Errorf("%d tries, and the problems %v", tries.Load(), r.Problems())
			}
		}
		check(state, time.Second, 1, 1)
		check(state, time.Minute, 3, 0)
		check(state, time.Minute, 3, 0)
		// A reload of the kernel driver takes the netdev away, and makes a new one of the same name.
		check(&pool.State{}, time.Minute, 3, 0)
		check(state, time.Minute, 4, 0)
	})
}
