package integration

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakekubelet"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

const (
	oldConfig = "configList: [{resourceName: rail0, rdmaHcaMax: 5, devices: [ib0]}]"
	newConfig = "configList: [{resourceName: rail0, rdmaHcaMax: 7, devices: [ib0]}, {resourceName: rail1, rdmaHcaMax: 7, devices: [ib1]}]"
	newName   = "shared.dra.rdma/dra=full_rail1-b2fc97b4"
)

// startPod starts a DRA driver as one of the chart's pods, with a config of its own.
func (d *draNode) startPod(uid, config string, args ...string) *h.Process {
	file := writeFile(d.t, d.t.TempDir()+"/config", config)
	args = append([]string{"--node-name", h.NodeName, "--kubeconfig", d.api.Kubeconfig, "--config-file", file}, args...)
	return d.Start(script(d.t, "env POD_UID="+uid+" "+draBinary), args...)
}

// waitForScans returns when a process has scanned twice more, and so has had every chance to write.
func waitForScans(t *testing.T, p *h.Process) {
	t.Helper()
	for range 2 {
		scans := p.Metric("scans_total")
		h.Must(t, p.Process.Signal(syscall.SIGHUP))
		h.Eventually(t, "another scan", true, func() bool { return p.Metric("scans_total") != scans })
	}
}

func TestAnUpgradeHasOneWriter(t *testing.T) {
	t.Parallel()
	d := newDRANode(t, fakehost.IB(t, 2), fakeapi.Options{}, oldConfig)
	old := d.startPod("old", oldConfig)
	old.WaitForStatus("/readyz", 200)
	next := d.startPod("new", newConfig)
	next.WaitForStatus("/readyz", 200)
	h.Eventually(t, "shares", 7, func() int { return d.api.Shares("rail0") })
	writes := d.api.Writes()

	// Both processes see the port change, and would both write.
	d.Host.SetState("mlx5_0", fakehost.Down)
	h.Eventually(t, "untainted shares", 0, func() int { return d.api.Shares("rail0") })
	old.WaitForLog("port 1 of mlx5_0 is DOWN")
	d.Host.SetState("mlx5_0", fakehost.Active)
	h.Eventually(t, "shares", 7, func() int { return d.api.Shares("rail0") })
	waitForScans(t, old)
	h.Equal(t, "API writes: the slice twice, and one Event", 3, d.api.Writes()-writes)
	h.Equal(t, "the new pool's nodes", "rdma_cm uverbs1", injected(d.CDIDir, newName))
	old.WaitForStatus("/readyz", 200)

	// If the newer dies, the older takes over again, and removes its sockets.
	next.Stop(syscall.SIGKILL)
	h.Eventually(t, "shares of the old config", 5, func() int { return d.api.Shares("rail0") })
	d.waitForDevices("rail1", 0)
	h.Eventually(t, "the new pool's name is gone", true, func() bool { return strings.Contains(injected(d.CDIDir, newName), "unresolvable") })
	h.Eventually(t, "registration sockets", 1, func() int { return len(fileNames(d.Kubelet.Root + "/plugins_registry")) })
}

func TestAPodThatCannotReadItsNodeTakesNothingOver(t *testing.T) {
	t.Parallel()
	d := newDRANode(t, fakehost.IB(t, 2), fakeapi.Options{}, oldConfig)
	old := d.startPod("old", oldConfig)
	old.WaitForStatus("/readyz", 200)
	away := fakeapi.StartWithNode(t, fakeapi.Options{Down: true})
	next := d.startPod("new", newConfig, "--kubeconfig", away.Kubeconfig)
	waitUntilUnready(t, next, "the Node cannot be read")
	waitForScans(t, next)
	// The kubelet would send its calls to the newer of two sockets.
	h.Equal(t, "registration sockets", 1, len(fileNames(d.Kubelet.Root+"/plugins_registry")))
	h.Contains(t, injected(d.CDIDir, newName), "unresolvable")

	// Once it is alone, it keeps the old names right, and lets the kubelet finish deleting pods.
	old.Stop(syscall.SIGTERM)
	next.WaitForLog("Registered with the kubelet")
	h.Equal(t, "the old pool's nodes", firstHCA, injected(d.CDIDir, "shared.dra.rdma/dra=full_rail0-adfecfe9"))
	h.Contains(t, injected(d.CDIDir, newName), "unresolvable")
	away.SetDown(false)
	h.Eventually(t, "the new pool's nodes", "rdma_cm uverbs1", func() string { return injected(d.CDIDir, newName) })
}

func TestTheOlderProcessWritesWhileTheNewerIsStopped(t *testing.T) {
	t.Parallel()
	d := newDRANode(t, fakehost.IB(t, 2), fakeapi.Options{}, oldConfig)
	old := d.startPod("old", oldConfig)
	old.WaitForStatus("/readyz", 200)
	next := d.startPod("new", newConfig)
	h.Eventually(t, "shares", 7, func() int { return d.api.Shares("rail0") })
	old.WaitForLog("role=follower")

	h.Must(t, next.Process.Signal(syscall.SIGSTOP))
	defer func() { _ = next.Process.Signal(syscall.SIGCONT) }()
	d.Host.SetState("mlx5_0", fakehost.Down)
	h.Eventually(t, "untainted shares", 0, func() int { return d.api.Shares("rail0") })
	waitUntilUnready(t, old, "a newer process of the driver is stopped or frozen")
	d.waitForEvent("RDMAWriterStalled")

	h.Must(t, next.Process.Signal(syscall.SIGCONT))
	d.Host.SetState("mlx5_0", fakehost.Active)
	h.Eventually(t, "shares of the new config", 7, func() int { return d.api.Shares("rail0") })
	h.Eventually(t, "the new pool's nodes", "rdma_cm uverbs1", func() string { return injected(d.CDIDir, newName) })
	old.WaitForStatus("/readyz", 200)
}

func TestAPodWithABadConfigTakesNothingOver(t *testing.T) {
	t.Parallel()
	d := newDRANode(t, fakehost.IB(t, 2), fakeapi.Options{}, oldConfig)
	old := d.startPod("old", oldConfig)
	old.WaitForStatus("/readyz", 200)
	bad := d.startPod("new", "{")
	_ = bad.Wait()
	h.Equal(t, "exit status", 1, bad.ProcessState.ExitCode())
	waitForScans(t, old)
	h.Equal(t, "changes of role", 0, strings.Count(old.Log(), "Took a role"))
}

func TestASecondDRAReleaseStandsBy(t *testing.T) {
	t.Parallel()
	d := newDRANode(t, fakehost.IB(t, 2), fakeapi.Options{}, oldConfig)
	first := d.startPod("first", oldConfig, "--release=a/first")
	first.WaitForStatus("/readyz", 200)
	writes := d.api.Writes()

	second := d.startPod("second", newConfig, "--release=b/second")
	waitUntilUnready(t, second, "the release a/first serves this node")
	second.WaitForLog("the release a/first serves this node")
	d.waitForEvent("RDMASecondRelease: the release a/first")
	waitForScans(t, second)
	h.Equal(t, "the second's shares", "0", second.Metric(`pool_shares{pool="rdma/rail0"}`))
	h.Equal(t, "registration sockets", 1, len(fileNames(d.Kubelet.Root+"/plugins_registry")))

	h.Equal(t, "exit status", 0, second.Stop(syscall.SIGTERM))
	first.WaitForStatus("/readyz", 200)
	h.Equal(t, "API writes: the Event", 1, d.api.Writes()-writes)
	h.Equal(t, "nodes", firstHCA, injected(d.CDIDir, "shared.dra.rdma/dra=full_rail0-adfecfe9"))
}

func TestASecondLegacyRelease(t *testing.T) {
	t.Parallel()
	start := func(t *testing.T, args ...string) (*h.Node, *h.Process) {
		t.Parallel()
		n := h.NewNode(t, fakehost.IB(t, 2), fakekubelet.Options{}, oldConfig)
		n.Start(legacyBinary, append(args, "--release=a/first")...).WaitForStatus("/readyz", 200)
		other := writeFile(t, t.TempDir()+"/config", "configList: [{resourceName: rail1, rdmaHcaMax: 7, devices: [ib1]}]")
		return n, n.Start(legacyBinary, append(args, "--release=b/second", "--config-file", other)...)
	}
	t.Run("stands by with CDI", func(t *testing.T) {
		n, second := start(t, "--use-cdi")
		waitUntilUnready(t, second, "the release a/first serves this node")
		waitForScans(t, second)
		h.Equal(t, "the second's pool", -1, n.Kubelet.Allocatable(rail1))
		h.Equal(t, "nodes", firstHCALegacy, injected(n.CDIDir, "shared.dra.rdma/legacy=full_rail0-adfecfe9"))
	})
	t.Run("serves without", func(t *testing.T) {
		n, second := start(t)
		second.WaitForStatus("/readyz", 200)
		allocatable(t, n, rail0, 5)
		allocatable(t, n, rail1, 7)
	})
}

func TestLegacyOutlivesAKilledRival(t *testing.T) {
	t.Parallel()
	for way, options := range map[string]fakekubelet.Options{"registry": {}, "kubelet.sock": {NoRegistry: true}} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			n := h.NewNode(t, fakehost.IB(t, 2), options, oldConfig)
			first := n.Start(legacyBinary)
			allocatable(t, n, rail0, 5)
			second := n.Start(legacyBinary, "--config-file", writeFile(t, t.TempDir()+"/config", newConfig))
			allocatable(t, n, rail1, 7)
			first.WaitForLog("another process has the socket")
			second.Stop(syscall.SIGKILL)

			allocatable(t, n, rail0, 5)
			first.WaitForStatus("/readyz", 200)
			h.Eventually(t, "sockets", 1, func() int {
				sockets, _ := filepath.Glob(n.Kubelet.Root + "/*/rdma-shared-*.sock")
				return len(sockets)
			})
		})
	}
}

func TestDRAOutlivesAKilledRivalOnTheSamePaths(t *testing.T) {
	t.Parallel()
	d := startDRA(t, fakehost.IB(t, 1), fakeapi.Options{}, oldConfig)
	d.WaitForStatus("/readyz", 200)
	second := d.startDriver()
	second.WaitForStatus("/readyz", 200)
	d.WaitForLog("another process has the socket")
	second.Stop(syscall.SIGKILL)
	h.Eventually(t, "registrations", 2, func() int { return strings.Count(d.Log(), "Registered with the kubelet") })
	h.Equal(t, "nodes", firstHCA, d.prepare(d.claimFor("shared-0"))[0])
}

func TestTheDriverOutlivesItsDirectory(t *testing.T) {
	t.Parallel()
	d := startDRA(t, fakehost.IB(t, 1), fakeapi.Options{}, oldConfig)
	d.WaitForStatus("/readyz", 200)
	h.Must(t, os.Rename(d.Kubelet.Root+"/plugins", d.Kubelet.Root+"/gone"))
	h.Eventually(t, "the driver's files", []string{"dra.sock", "writers"}, func() []string { return fileNames(d.Kubelet.Root + "/plugins/shared.dra.rdma") })
	h.Eventually(t, "registrations", 2, func() int { return strings.Count(d.Log(), "Registered with the kubelet") })
	h.Equal(t, "nodes", firstHCA, d.prepare(d.claimFor("shared-0"))[0])
}
