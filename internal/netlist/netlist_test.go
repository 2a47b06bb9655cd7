package netlist

import (
	"errors"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

func TestWhole(t *testing.T) {
	for _, test := range []struct {
		name      string
		failure   error
		failures  int
		wantCalls int
		wantErr   error
	}{
		{"no change", nil, 0, 1, nil},
		{"three changes", netlink.ErrDumpInterrupted, 3, 4, nil},
		{"changes without end", netlink.ErrDumpInterrupted, 1000, 20, netlink.ErrDumpInterrupted},
		{"another error", unix.EPERM, 1000, 1, unix.EPERM},
	} {
		calls := 0
		items, err := RetryInterrupted(func() ([]int, error) {
			calls++
			if calls <= test.failures {
				return []int{calls}, test.failure
			}
			return []int{calls}, nil
		})
		if items[0] != test.wantCalls || !errors.Is(err, test.wantErr) {
			t.Errorf("%s: got the list of call %d and %v, want that of call %d and %v", test.name, items[0], err, test.wantCalls, test.wantErr)
		}
	}
}
