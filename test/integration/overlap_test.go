package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakekubelet"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

const olderShares, newerShares = 5, 7

// legacyPod is a legacy plugin that offers rail0 on nodes of the group a. It has an API server of its own,
// so that a test decides which of two pods hears of a change first.
type legacyPod struct {
	*h.Process
	api *fakeapi.Server
}

func startLegacyPod(t *testing.T, n *h.Node, shares int) legacyPod {
	server := fakeapi.StartWithNode(t, fakeapi.Options{})
	server.SetLabels(map[string]string{"group": "a"})
	config := fmt.Sprintf("configList: [{resourceName: rail0, rdmaHcaMax: %d, nodeSelector: {group: a}}]", shares)
	file := writeFile(t, t.TempDir()+"/config", config)
	return legacyPod{n.Start(legacyBinary, "--config-file", file, "--node-name", h.NodeName, "--kubeconfig", server.Kubeconfig), server}
}

func poolSockets(n *h.Node) int {
	sockets, _ := filepath.Glob(n.Kubelet.Root + "/*/rdma-shared-*.sock")
	return len(sockets)
}

func newerServes(t *testing.T, n *h.Node, older, newer legacyPod) {
	t.Helper()
	waitUntilUnready(t, older.Process, "pool rdma/rail0 is not registered")
	newer.WaitForStatus("/readyz", 200)
	allocatable(t, n, rail0, newerShares)
	h.Eventually(t, "sockets", 1, func() int { return poolSockets(n) })
}

func TestOfTwoLegacyProcessesTheNewerServes(t *testing.T) {
	t.Parallel()
	faults := map[string]func(t *testing.T, n *h.Node, older, newer legacyPod){
		"the kubelet restarts, and the older is quicker": func(t *testing.T, n *h.Node, _, newer legacyPod) {
			socket := n.Kubelet.Plugin(rail0).Socket
			h.Must(t, newer.Process.Process.Signal(syscall.SIGSTOP))
			defer func() { _ = newer.Process.Process.Signal(syscall.SIGCONT) }()
			n.Kubelet.Stop()
			// In plugins_registry it is the plugin that removes its socket, when the kubelet has hung up.
			h.Must(t, os.Remove(socket))
			n.Kubelet.Resume()
			allocatable(t, n, rail0, olderShares)
		},
		"a label brings the pool back, and the older hears of it last": func(t *testing.T, n *h.Node, older, newer legacyPod) {
			for _, pod := range []legacyPod{older, newer} {
				pod.api.SetLabels(nil)
				h.Eventually(t, "the pool's series", "", func() string { return pod.Metric(`pool_hcas{pool="rdma/rail0"}`) })
			}
			allocatable(t, n, rail0, -1)
			newer.api.SetLabels(map[string]string{"group": "a"})
			allocatable(t, n, rail0, newerShares)
			older.api.SetLabels(map[string]string{"group": "a"})
			h.Eventually(t, "members", "1", func() string { return older.Metric(`pool_hcas{pool="rdma/rail0"}`) })
			waitForScans(t, older.Process)
		},
	}
	for way, options := range map[string]fakekubelet.Options{"registry": {}, "kubelet.sock": {NoRegistry: true}} {
		for name, fault := range faults {
			t.Run(way+"/"+name, func(t *testing.T) {
				t.Parallel()
				n := h.NewNode(t, fakehost.IB(t, 1), options, "")
				older := startLegacyPod(t, n, olderShares)
				allocatable(t, n, rail0, olderShares)
				newer := startLegacyPod(t, n, newerShares)
				newerServes(t, n, older, newer)
				fault(t, n, older, newer)
				newerServes(t, n, older, newer)
			})
		}
	}
}

func TestANewerLegacyProcessTakesOverFromOneBesideKubeletSock(t *testing.T) {
	t.Parallel()
	n := h.NewNode(t, fakehost.IB(t, 1), fakekubelet.Options{NoRegistry: true}, "")
	older := startLegacyPod(t, n, olderShares)
	allocatable(t, n, rail0, olderShares)
	n.Kubelet.AddRegistry()
	newer := startLegacyPod(t, n, newerShares)
	newerServes(t, n, older, newer)
}

func TestALegacyProcessLeavesThePoolToANewerOneOnTheOtherSocket(t *testing.T) {
	t.Parallel()
	n := h.NewNode(t, fakehost.IB(t, 1), fakekubelet.Options{}, "")
	older := startLegacyPod(t, n, olderShares)
	allocatable(t, n, rail0, olderShares)
	// The newer process does not see plugins_registry at its start, and so goes to kubelet.sock.
	h.Must(t, older.Process.Process.Signal(syscall.SIGSTOP))
	defer func() { _ = older.Process.Process.Signal(syscall.SIGCONT) }()
	registry := n.Kubelet.Root + "/plugins_registry"
	h.Must(t, os.Rename(registry, n.Kubelet.Root+"/hidden"))
	newer := startLegacyPod(t, n, newerShares)
	allocatable(t, n, rail0, newerShares)
	h.Must(t, os.Rename(n.Kubelet.Root+"/hidden", registry))
	h.Must(t, older.Process.Process.Signal(syscall.SIGCONT))
	newerServes(t, n, older, newer)
}
