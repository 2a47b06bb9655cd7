package integration

import (
	"syscall"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakekubelet"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

func TestALegacyPluginHandsOutNothingBeforeItHasReadItsNode(t *testing.T) {
	t.Parallel()
	const config = "configList: [{resourceName: rail0, rdmaHcaMax: 5, access: verbs}]"
	start := func(t *testing.T) (*h.Node, *fakeapi.Server, *h.Process, []string) {
		t.Parallel()
		n := h.NewNode(t, fakehost.IB(t, 2), fakekubelet.Options{}, config)
		server := fakeapi.StartWithNode(t, fakeapi.Options{})
		server.SetAnnotations(map[string]string{api.Cordon: "ib0"})
		args := []string{"--node-name", h.NodeName, "--kubeconfig", server.Kubeconfig}
		first := n.Start(legacyBinary, args...)
		allocatable(t, n, rail0, 5)
		server.SetDown(true)
		return n, server, first, args
	}
	recovers := func(t *testing.T, n *h.Node, server *fakeapi.Server, p *h.Process) {
		server.SetDown(false)
		p.WaitForStatus("/readyz", 200)
		allocatable(t, n, rail0, 5)
		h.Eventually(t, "Allocate", "uverbs1 rdma_cm", func() string { return allocated(n, rail0) })
	}

	t.Run("after a restart", func(t *testing.T) {
		n, server, first, args := start(t)
		first.Stop(syscall.SIGTERM)
		allocatable(t, n, rail0, -1)
		second := n.Start(legacyBinary, args...)
		// The kubelet needs a plugin to restart containers, so the pool is registered all the same.
		h.Eventually(t, "capacity", 5, func() int { return len(n.Kubelet.Plugin(rail0).Devices) })
		h.Equal(t, "allocatable", 0, n.Kubelet.Allocatable(rail0))
		h.Contains(t, allocated(n, rail0), "until the Node has been read")
		h.Equal(t, "pool_shares", "0", second.Metric(`pool_shares{pool="rdma/rail0"}`))
		recovers(t, n, server, second)
	})
	t.Run("in an upgrade", func(t *testing.T) {
		n, server, first, args := start(t)
		second := n.Start(legacyBinary, args...)
		waitUntilUnready(t, second, "the Node cannot be read")
		waitForScans(t, second)
		h.Equal(t, "Allocate", "uverbs1 rdma_cm", allocated(n, rail0))
		first.WaitForStatus("/readyz", 200)
		recovers(t, n, server, second)
	})
}

func TestAPoolWhoseHCAsAreAllCordonedStaysUndefinedInAnOutage(t *testing.T) {
	const config = "configList: [{resourceName: fabric, rdmaHcaMax: 9, access: verbs, devices: [ib0]}]"
	forBothBinaries(t, config, func(t *testing.T, n fleetNode) {
		undefined := "unresolvable CDI devices " + n.cdiName("fabric")
		n.api.SetAnnotations(map[string]string{api.Cordon: "ib0"})
		n.offers(0, undefined)
		n.Stop(syscall.SIGTERM)

		n.api.SetDown(true)
		n.start()
		waitUntilUnready(t, n.Process, "the Node cannot be read")
		waitForScans(t, n.Process)
		h.Equal(t, "nodes", undefined, injected(n.CDIDir, n.cdiName("fabric")))

		n.api.SetAnnotations(nil)
		n.api.SetDown(false)
		n.offers(9, "rdma_cm uverbs0")
	})
}

func TestTheDriverWaitsAsRetryAfterSays(t *testing.T) {
	t.Parallel()
	for name, binary := range map[string]string{"dra": draBinary, "legacy": legacyBinary} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := h.NewNode(t, fakehost.IB(t, 1), fakekubelet.Options{}, h.Rails(1, 5))
			server := fakeapi.StartWithNode(t, fakeapi.Options{})
			server.Throttle(2, "/nodes/")
			p := n.Start(binary, "--node-name", h.NodeName, "--kubeconfig", server.Kubeconfig)
			h.Eventually(t, "a few refusals", true, func() bool { return server.Refused.Load() >= 3 })
			h.Equal(t, "requests that came too early", 0, server.TooEarly.Load())
			server.Allow()
			p.WaitForStatus("/readyz", 200)
		})
	}
}
