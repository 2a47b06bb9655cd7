package inpod

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rdma-shared/rdma-shared-driver/internal/hook"
	"github.com/rdma-shared/rdma-shared-driver/pkg/hooktask"
)

// The limits are within the 64 KiB that any user has, so that the tests need no privilege.
var before = unix.Rlimit{Cur: 16 << 10, Max: 64 << 10}

// startContainer returns a process with the limit before, and the state that a runtime would tell of it.
func startContainer(t *testing.T, spec string) (pid int, state string) {
	process := exec.CommandContext(t.Context(), "sleep", "600")
	if err := process.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = process.Wait() })
	pid = process.Process.Pid
	if err := unix.Prlimit(pid, unix.RLIMIT_MEMLOCK, &before, nil); err != nil {
		t.Fatal(err)
	}
	bundle := t.TempDir()
	if err := os.WriteFile(bundle+"/config.json", []byte(spec), 0o600); err != nil {
		t.Fatal(err)
	}
	return pid, fmt.Sprintf(`{"ociVersion": "1.2.0", "status": "creating", "pid": %d, "bundle": %q}`, pid, bundle)
}

func TestTheLimitOfAContainer(t *testing.T) {
	const (
		plain   = `{"process": {"rlimits": [{"type": "RLIMIT_NOFILE", "hard": 9, "soft": 9}]}}`
		limited = `{"process": {"rlimits": [{"type": "RLIMIT_MEMLOCK", "hard": 9, "soft": 9}]}}`
		forged  = `{"process": {"env": ["RLIMIT_MEMLOCK=1"]}, "annotations": {"type": "RLIMIT_MEMLOCK"}}`
	)
	for name, test := range map[string]struct {
		spec  string
		hooks []uint64
		want  uint64
	}{
		"is raised":                      {plain, []uint64{32 << 10}, 32 << 10},
		"is never lowered":               {plain, []uint64{4 << 10}, before.Cur},
		"is the most generous, if first": {plain, []uint64{48 << 10, 32 << 10}, 48 << 10},
		"is the most generous, if last":  {plain, []uint64{32 << 10, 48 << 10}, 48 << 10},
		"stays if the spec has one":      {limited, []uint64{32 << 10}, before.Cur},
		"is not for the pod to choose":   {forged, []uint64{32 << 10}, 32 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			pid, state := startContainer(t, test.spec)
			for _, bytes := range test.hooks {
				if err := run(hooktask.Task{Memlock: bytes}, strings.NewReader(state)); err != nil {
					t.Fatal(err)
				}
			}
			var got unix.Rlimit
			if err := unix.Prlimit(pid, unix.RLIMIT_MEMLOCK, nil, &got); err != nil {
				t.Fatal(err)
			}
			if want := (unix.Rlimit{Cur: test.want, Max: before.Max}); got != want {
				t.Errorf("the limit is %+v, and should be %+v", got, want)
			}
		})
	}
}

// To the kernel, pid 0 is the caller.
func TestAStateWithoutAProcessIsAnError(t *testing.T) {
	for _, state := range []string{"", "{", "{}", `{"pid": -1}`} {
		if run(hooktask.Task{Memlock: 1}, strings.NewReader(state)) == nil {
			t.Errorf("no error for %q", state)
		}
	}
}

func TestOnlyAContainerThatNeedsInterfacesIsStopped(t *testing.T) {
	withRail := hooktask.Task{Rails: []hooktask.Rail{{}}}
	full := errors.Join(&railError{failure: hook.BlockFull}, io.EOF)
	got := []int{exitStatus(hooktask.Task{Memlock: 1}, io.EOF), exitStatus(withRail, io.EOF), exitStatus(withRail, full)}
	if want := []int{0, 10, 12}; !slices.Equal(got, want) {
		t.Errorf("the exit statuses are %v, and should be %v", got, want)
	}
}
