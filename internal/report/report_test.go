package report

import (
	"bytes"
	"os"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// The file is what a driver of commit 69bba5f has written.
func TestAStoredReportIsUnderstoodAndOnlyAddedTo(t *testing.T) {
	stored, err := os.ReadFile("testdata/69bba5f.json")
	if err != nil {
		t.Fatal(err)
	}
	r, err := ParseJSON(stored)
	if err != nil {
		t.Fatal(err)
	}
	if fault, _ := r.Fault("rdma/roce"); fault.Reason != problem.PoolEmpty {
		t.Errorf("the fault of rdma/roce is %+v", fault)
	}
	var written bytes.Buffer
	if err := r.WriteJSON(&written); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(stored), written.String()); diff != "" {
		t.Error(diff)
	}
}

func TestFault(t *testing.T) {
	r, err := ParseJSON([]byte(`{"fromALaterVersion": 1, "pools": [{"name": "a/fine"}], "problems": [
		{"reason": "RDMAMixedFabrics", "pool": "a/fine", "message": "only a warning"},
		{"reason": "RDMAPoolUnhealthy", "pool": "a/down", "message": "pool a/fine is not meant"},
		{"reason": "RDMACDIUnusable", "pool": "a/blocked", "message": "in any words"}]}`))
	if err != nil {
		t.Fatal(err)
	}
	for pool, want := range map[string]string{"a/fine": "", "a/down": problem.PoolUnhealthy, "a/blocked": problem.CDIUnusable} {
		if fault, _ := r.Fault(pool); fault.Reason != want {
			t.Errorf("%s: got %q, want %q", pool, fault.Reason, want)
		}
	}
}

func TestHCAsCalled(t *testing.T) {
	bond := Netdev{Name: "bond0", Role: "stacked"}
	r := Report{HCAs: []HCA{
		{Name: "mlx5_0", Function: Function{PCIAddress: "0000:3b:00.0"}, Netdevs: []Netdev{{Name: "ib0", Role: "own"}, bond, {Name: "pf0vf0", Role: "representor"}}},
		{Name: "mlx5_1", Netdevs: []Netdev{bond}},
	}}
	for name, want := range map[string][]string{
		"mlx5_1": {"mlx5_1"}, "ib0": {"mlx5_0"}, "3B:00.0": {"mlx5_0"}, "bond0": {"mlx5_0", "mlx5_1"}, "pf0vf0": nil, "mlx5": nil, "": nil,
	} {
		if got := r.HCAsCalled(name); !slices.Equal(got, want) {
			t.Errorf("%q: got %v, want %v", name, got, want)
		}
	}
}
