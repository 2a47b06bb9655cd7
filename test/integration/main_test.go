// Package integration tests the real binaries and the chart against made-up hosts and stub peers.
package integration

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	"tags.cncf.io/container-device-interface/pkg/cdi"

	"github.com/rdma-shared/rdma-shared-driver/test/checkout"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

var legacyBinary, draBinary string

// TestMain builds the binaries, with the race detector if the tests have it. They stay in the cache,
// so that the next run need not link them.
func TestMain(m *testing.M) {
	dir, build := checkout.Cached("test"), []string{"build", "-tags", "grpcnotrace"}
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		dir, build = dir+"-race", append(build, "-race")
	}
	cmd := exec.Command("go", append(build, "-o", dir+"/", "./cmd/...")...)
	cmd.Dir = checkout.Path()
	if out, err := cmd.CombinedOutput(); err != nil {
		fmt.Printf("%v\n%s", err, out)
		os.Exit(1)
	}
	legacyBinary, draBinary = dir+"/legacy-plugin", dir+"/kubelet-plugin"
	m.Run()
}

// run runs a binary to its end.
func run(t *testing.T, binary string, args ...string) (stdout, stderr string, status int) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), binary, args...)
	var out, errs bytes.Buffer
	cmd.Stdout, cmd.Stderr, cmd.Dir, cmd.Env = &out, &errs, checkout.Path(), append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return out.String(), errs.String(), cmd.ProcessState.ExitCode()
}

// inject resolves CDI names as a runtime does, for a container of uid 1000.
func inject(dir string, names ...string) ([]oci.LinuxDevice, error) {
	cache, err := cdi.NewCache(cdi.WithSpecDirs(dir), cdi.WithAutoRefresh(false))
	if err != nil {
		return nil, err
	}
	spec := &oci.Spec{Process: &oci.Process{User: oci.User{UID: 1000, GID: 1000}}, Linux: &oci.Linux{}}
	_, err = cache.InjectDevices(spec, names...)
	return spec.Linux.Devices, err
}

// injected returns the sorted names of the nodes that CDI names give, or the error.
func injected(dir string, names ...string) string {
	devices, err := inject(dir, names...)
	if err != nil {
		return err.Error()
	}
	var nodes []string
	for _, device := range devices {
		nodes = append(nodes, path.Base(device.Path))
	}
	slices.Sort(nodes)
	return strings.Join(nodes, " ")
}

func writeFile(t *testing.T, name, content string) string {
	t.Helper()
	h.Must(t, os.WriteFile(name, []byte(content), 0o644))
	return name
}

func fileNames(dir string) (names []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}
