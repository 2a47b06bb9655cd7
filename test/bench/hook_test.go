//go:build lab

package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/rdma-shared/rdma-shared-driver/test/checkout"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

// writeBundle writes a config.json as large as that of a container with many variables, mounts and devices.
func writeBundle(b *testing.B) (dir string) {
	spec := oci.Spec{Process: &oci.Process{}, Linux: &oci.Linux{}}
	for i := range 100 {
		name := fmt.Sprint(strings.Repeat("x", 40), i)
		spec.Process.Env = append(spec.Process.Env, "VARIABLE="+name)
		spec.Mounts = append(spec.Mounts, oci.Mount{Destination: name, Source: name, Options: []string{"rbind", "rprivate", "ro"}})
		spec.Linux.Devices = append(spec.Linux.Devices, oci.LinuxDevice{Path: name, Type: "c"})
	}
	text, err := json.Marshal(spec)
	h.Must(b, err)
	dir = b.TempDir()
	h.Must(b, os.WriteFile(dir+"/config.json", text, 0o644))
	report(b, float64(len(text))/1024, "KiB-of-spec")
	return dir
}

func BenchmarkTheHookAgainstAnEmptyProgram(b *testing.B) {
	dir := b.TempDir()
	h.Must(b, os.WriteFile(dir+"/empty.go", []byte("package main\n\nfunc main() {}\n"), 0o644))
	h.Must(b, exec.Command("go", "build", "-ldflags=-s -w", "-o", dir+"/empty", dir+"/empty.go").Run())
	container := exec.CommandContext(b.Context(), "sleep", "600")
	h.Must(b, container.Start())
	b.Cleanup(func() { _ = container.Wait() })
	pid := container.Process.Pid
	state := fmt.Sprintf(`{"pid": %d, "bundle": %q}`, pid, writeBundle(b))

	// The hook raises the limit to 64 KiB, for which it needs no privilege.
	run := func(program string, wantLimit uint64) func() time.Duration {
		return func() time.Duration {
			limit := unix.Rlimit{Cur: 0, Max: 65536}
			h.Must(b, unix.Prlimit(pid, unix.RLIMIT_MEMLOCK, &limit, nil))
			hook := exec.Command(program, "--memlock=65536")
			hook.Stdin = strings.NewReader(state)
			took := timed(func() { h.Must(b, hook.Run()) })
			h.Must(b, unix.Prlimit(pid, unix.RLIMIT_MEMLOCK, nil, &limit))
			h.Equal(b, "the limit", wantLimit, limit.Cur)
			return took
		}
	}
	compare(b, 1001, 3, run(dir+"/empty", 0), run(checkout.Cached("image/linux-amd64/rdma-hook"), 65536))
}

// The slowest of ten tries.
func BenchmarkADeletedHook(b *testing.B) {
	for _, plugin := range []string{"legacy", "dra"} {
		var args []string
		if plugin == "legacy" {
			args = []string{"--use-cdi"}
		}
		d := startDriver(b, plugin, fakehost.IB(b, 8), h.Rails(8, 1000), args...)
		isThere := func() bool {
			_, err := os.Stat(d.hook)
			return err == nil
		}
		var slowest time.Duration
		for range 10 {
			h.Must(b, os.Remove(d.hook))
			slowest = max(slowest, timed(func() { h.Eventually(b, "the hook", true, isThere) }))
		}
		hold(b, slowest.Seconds(), 3, plugin+"-s")
	}
}
