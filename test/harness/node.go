// Package harness runs the real binaries on a made-up node, for tests and benchmarks.
package harness

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakekubelet"
)

// NodeName is the name of every made-up node.
const NodeName = "node-1"

// waitTimeout is far below the default periodicUpdateInterval, so that no test passes thanks to that.
const waitTimeout = 30 * time.Second

// Node is a made-up host with a stub kubelet and a config.
type Node struct {
	Host       *fakehost.Host
	Kubelet    *fakekubelet.Kubelet
	ConfigFile string
	CDIDir     string
	t          testing.TB
}

// NewNode returns a node on which no plugin runs yet.
func NewNode(t testing.TB, host *fakehost.Host, kubelet fakekubelet.Options, config string) *Node {
	n := &Node{Host: host, Kubelet: fakekubelet.Start(t, kubelet), ConfigFile: t.TempDir() + "/config.json", CDIDir: t.TempDir(), t: t}
	Must(t, os.Symlink("..data/config.json", n.ConfigFile))
	n.SetConfig(config)
	return n
}

// SetConfig changes the config as the kubelet changes a ConfigMap's volume: by swapping a link.
func (n *Node) SetConfig(config string) {
	dir := filepath.Dir(n.ConfigFile)
	version, err := os.MkdirTemp(dir, "..")
	Must(n.t, err)
	Must(n.t, os.WriteFile(version+"/config.json", []byte(config), 0o644))
	Must(n.t, os.Symlink(filepath.Base(version), dir+"/..data_tmp"))
	old, _ := os.Readlink(dir + "/..data")
	Must(n.t, os.Rename(dir+"/..data_tmp", dir+"/..data"))
	if old != "" {
		Must(n.t, os.RemoveAll(filepath.Join(dir, old)))
	}
}

// Process is a running plugin. At the test's end it must exit 0 on SIGTERM, with no data race.
type Process struct {
	*exec.Cmd
	t       testing.TB
	LogFile string
	// probeSocket is the process's own, since two processes of a node can overlap.
	probeSocket string
}

// Start runs a binary on the node.
func (n *Node) Start(binary string, args ...string) *Process {
	log, err := os.CreateTemp(filepath.Dir(n.CDIDir), "log")
	Must(n.t, err)
	defer log.Close()
	// The path of a test's own directory can be too long for a socket.
	socketDir, err := os.MkdirTemp("", "probe")
	Must(n.t, err)
	n.t.Cleanup(func() { os.RemoveAll(socketDir) })
	p := &Process{t: n.t, LogFile: log.Name(), probeSocket: socketDir + "/probe.sock"}
	p.Cmd = exec.Command(binary, append([]string{"--config-file", n.ConfigFile, "--host-root", n.Host.Root, "--kubelet-root-dir", n.Kubelet.Root,
		"--cdi-dir", n.CDIDir, "--http-address", "127.0.0.1:0", "--probe-socket", p.probeSocket}, args...)...)
	p.Stdout = log
	p.Stderr = log
	p.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	p.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	Must(n.t, p.Start())
	n.t.Cleanup(func() {
		if p.ProcessState == nil {
			if status := p.Stop(syscall.SIGTERM); status != 0 {
				n.t.Errorf("exit status %d on SIGTERM", status)
			}
		}
		if n.t.Failed() || strings.Contains(p.Log(), "DATA RACE") {
			n.t.Errorf("log of %s:\n%s", filepath.Base(binary), p.Log())
		}
	})
	return p
}

// Stop sends a signal, and returns the exit status.
func (p *Process) Stop(signal syscall.Signal) int {
	_ = p.Process.Signal(signal)
	defer time.AfterFunc(waitTimeout, func() { _ = p.Process.Kill() }).Stop()
	_ = p.Wait()
	return p.ProcessState.ExitCode()
}

// Log returns all that the process has written.
func (p *Process) Log() string {
	data, _ := os.ReadFile(p.LogFile)
	return string(data)
}

// WaitForLog waits until the log has text.
func (p *Process) WaitForLog(text string) {
	p.t.Helper()
	Eventually(p.t, "the log has "+text, true, func() bool { return strings.Contains(p.Log(), text) })
}

// Address returns the host and port of the process's HTTP routes.
func (p *Process) Address() string {
	p.WaitForLog("Serving HTTP")
	return regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(p.Log())
}

// Get returns the status code and body of a route on the host's port.
func (p *Process) Get(route string) (int, string) {
	return p.get(http.DefaultClient, "http://"+p.Address()+route)
}

// Probe returns the status code and body of a route on the probe socket.
func (p *Process) Probe(route string) (int, string) {
	var conn net.Conn
	Eventually(p.t, "a connection to the probe socket", nil, func() (err error) {
		conn, err = net.Dial("unix", p.probeSocket)
		return err
	})
	transport := &http.Transport{
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return conn, nil },
		DisableKeepAlives: true,
	}
	return p.get(&http.Client{Transport: transport}, "http://driver"+route)
}

func (p *Process) get(client *http.Client, url string) (int, string) {
	response, err := client.Get(url)
	Must(p.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	Must(p.t, err)
	return response.StatusCode, string(body)
}

// WaitForStatus waits until a route answers with a status code.
func (p *Process) WaitForStatus(route string, want int) {
	p.t.Helper()
	Eventually(p.t, route, want, func() int { code, _ := p.Get(route); return code })
}

// Metric returns the value of a series such as `pool_shares{pool="rdma/a"}`, or "".
func (p *Process) Metric(series string) string {
	_, body := p.Get("/metrics")
	return Sample(body, series)
}

// Sample finds a series, named without the driver's prefix, in a scrape.
func Sample(scrape, series string) string {
	_, rest, _ := strings.Cut(scrape, "\nrdma_shared_"+series+" ")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal fails the test unless got is want.
func Equal[T any](t testing.TB, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateComparable(netip.Prefix{})); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// Contains fails the test unless text has all parts.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

// Eventually waits until get returns want.
func Eventually[T any](t testing.TB, what string, want T, get func() T) {
	t.Helper()
	for deadline := time.Now().Add(waitTimeout); ; time.Sleep(10 * time.Millisecond) {
		got := get()
		if cmp.Equal(want, got) {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("%s (-want +got):\n%s", what, cmp.Diff(want, got))
		}
	}
}

// Rails returns a config of n pools, railN on ibN.
func Rails(n, shares int) string {
	config := "configList:\n"
	for i := range n {
		config += fmt.Sprintf("  - {resourceName: rail%d, rdmaHcaMax: %d, devices: [ib%[1]d]}\n", i, shares)
	}
	return config
}
