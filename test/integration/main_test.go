// Package integration tests the real binaries and the chart against made-up hosts and stub peers.
package integration

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	"tags.cncf.io/container-device-interface/pkg/cdi"

	"github.com/rdma-shared/rdma-shared-driver/test/checkout"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

var legacyBinary, draBinary, probeBinary, kubectlBinary string

// TestMain builds the binaries, with the race detector if the tests have it. They stay in the cache,
// so that the next run need not link them. BINARIES names a directory of other ones, such as the last release's,
// to see that a new test fails on those.
func TestMain(m *testing.M) {
	dir := checkout.Cached("test")
	build := []string{"build", "-tags", "grpcnotrace"}
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		dir += "-race"
		build = append(build, "-race")
	}
	cmd := exec.Command("go", append(build, "-o", dir+"/", "./cmd/...")...)
	cmd.Dir = checkout.Path()
	if out, err := cmd.CombinedOutput(); err != nil {
		fmt.Printf("%v\n%s", err, out)
		os.Exit(1)
	}
	dir = cmp.Or(os.Getenv("BINARIES"), dir)
	legacyBinary = dir + "/legacy-plugin"
	draBinary = dir + "/kubelet-plugin"
	probeBinary = dir + "/rdma-probe"
	kubectlBinary = dir + "/kubectl-rdma"
	m.Run()
}

// run runs a binary to its end.
func run(t *testing.T, binary string, args ...string) (stdout, stderr string, status int) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), binary, args...)
	var out, errs bytes.Buffer
	cmd.Stdout = &out
	cmd.Stderr = &errs
	cmd.Dir = checkout.Path()
	cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return out.String(), errs.String(), cmd.ProcessState.ExitCode()
}

// inject resolves CDI names as a runtime does, and returns the spec of a container of uid 1000.
func inject(dir string, names ...string) (*oci.Spec, error) {
	cache, err := cdi.NewCache(cdi.WithSpecDirs(dir), cdi.WithAutoRefresh(false))
	if err != nil {
		return nil, err
	}
	spec := &oci.Spec{Process: &oci.Process{User: oci.User{UID: 1000, GID: 1000}}, Linux: &oci.Linux{}, Hooks: &oci.Hooks{}}
	_, err = cache.InjectDevices(spec, names...)
	return spec, err
}

// injected returns the sorted names of the nodes that CDI names give, or the error.
func injected(dir string, names ...string) string {
	spec, err := inject(dir, names...)
	if err != nil {
		return err.Error()
	}
	var nodes []string
	for _, device := range spec.Linux.Devices {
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

// script returns a program that runs a command, with its own arguments added.
func script(t *testing.T, command string) string {
	name := t.TempDir() + "/script"
	// A process that another test forks now would inherit the file while it is open for writing, and the
	// script could then not be run. Go does not fork while this lock is held.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	h.Must(t, os.WriteFile(name, []byte("#!/bin/sh\nexec "+command+` "$@"`+"\n"), 0o755))
	return name
}

// waitUntilUnready waits until /readyz fails with a cause, and checks that it has more words too.
func waitUntilUnready(t *testing.T, p *h.Process, cause string, more ...string) {
	t.Helper()
	var body string
	h.Eventually(t, "/readyz", "503 "+cause, func() string {
		var code int
		code, body = p.Probe("/readyz")
		if strings.Contains(body, cause) {
			return fmt.Sprint(code, " ", cause)
		}
		return fmt.Sprint(code, " ", body)
	})
	h.Contains(t, body, more...)
}

// scrape returns the metrics at an address, or the error. Unlike Process.Get, it may run in any goroutine.
func scrape(address string) string {
	response, err := http.Get("http://" + address + "/metrics")
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}
