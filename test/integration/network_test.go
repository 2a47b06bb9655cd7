package integration

import (
	"fmt"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakekubelet"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

func networkConfig(pods string) string {
	return "configList: [{resourceName: rail0, rdmaHcaMax: 5, memlock: inherit, network: {addresses: [{hosts: 192.168.0.0/16, pods: " + pods + "}]}}]"
}

// hostWithParents has two RoCE HCAs, on ethN with the address 192.168.N.7.
func hostWithParents(t *testing.T) *fakehost.Host {
	host := hookedHost(t, 0)
	for i := range 2 {
		netdev := fmt.Sprint("eth", i)
		host.Add(fakehost.HCA{Name: fmt.Sprint("mlx5_", i), LinkLayer: "Ethernet", Netdevs: []string{netdev}})
		host.SetAddresses(netdev, fmt.Sprintf("192.168.%d.7/24", i))
	}
	return host
}

func railArgs(i int) string {
	return fmt.Sprintf(" --parent=eth%[1]d --type=macvlan --address=192.168.%[1]d.7/24 --hosts=192.168.0.0/16 --pods=10.64.0.0/10 --hca=mlx5_%[1]d", i)
}

func TestBothPluginsNameTheRails(t *testing.T) {
	t.Parallel()
	host := hostWithParents(t)
	d := newDRANode(t, host, fakeapi.Options{}, networkConfig("10.64.0.0/10"))
	hooks := t.TempDir()
	dra := d.startDriver("--hook-dir", hooks+"/dra")
	d.Start(legacyBinary, "--use-cdi", "--hook-dir", hooks+"/legacy")
	waitForRails := func(rails string) {
		t.Helper()
		for _, kind := range []string{"dra", "legacy"} {
			waitForHook(t, d.Node, kind, hooks+"/"+kind+"/rdma-hook --memlock=0"+rails)
		}
	}
	waitForRails(railArgs(0) + railArgs(1))

	d.SetConfig(networkConfig("10.64.0.0/15"))
	dra.WaitForLog("make pods a /13 or larger")
	waitForRails(railArgs(0) + railArgs(1))

	host.SetAddresses("eth0")
	host.Node("/dev/infiniband/prompts-a-scan", 0o600)
	waitForRails(railArgs(1))
	h.Equal(t, "the nodes", "rdma_cm uverbs1", injected(d.CDIDir, "shared.dra.rdma/dra=verbs_"+idOf("rail0")))
}

func TestWithoutTheHookAPoolWithANetworkOffersNothing(t *testing.T) {
	t.Parallel()
	for cause, args := range map[string][]string{
		"comes only through CDI":  nil,
		"it is turned off":        {"--use-cdi"},
		"cannot run on this node": {"--use-cdi", "--hook-dir", writeFile(t, t.TempDir()+"/not-a-directory", "") + "/hooks"},
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			n := h.NewNode(t, hostWithParents(t), fakekubelet.Options{}, networkConfig("10.64.0.0/10"))
			p := n.Start(legacyBinary, args...)
			p.WaitForStatus("/readyz", 200)
			waitForProblem(t, p, cause, true)
			h.Contains(t, status(p), "RDMANetworkNeedsHook")
			h.Eventually(t, "healthy shares", 0, func() int { return n.Kubelet.Allocatable("rdma/rail0") })
			_, err := n.Kubelet.Allocate("rdma/rail0", "0")
			h.Contains(t, fmt.Sprint(err), cause)
			h.Contains(t, hookOf(n.CDIDir, "shared.dra.rdma/legacy=full_"+idOf("rail0")), "unresolvable")
		})
	}
	t.Run("DRA", func(t *testing.T) {
		t.Parallel()
		d := newDRANode(t, hostWithParents(t), fakeapi.Options{}, networkConfig("10.64.0.0/10"))
		waitForProblem(t, d.startDriver(), "its network needs the hook, and it is turned off", true)
		d.waitForDevices("rail0", 1)
		h.Equal(t, "shares", 0, d.api.Shares("rail0"))
	})
}

func TestTheDriversCompareARangeWithTheServices(t *testing.T) {
	t.Parallel()
	const overlap = "has pods 10.64.0.0/10, which overlaps the cluster's Services 10.96.0.0/12"
	t.Run("with a token", func(t *testing.T) {
		t.Parallel()
		host := hostWithParents(t)
		d := newDRANode(t, host, fakeapi.Options{}, networkConfig("10.64.0.0/10"))
		d.api.AddManifests("{apiVersion: networking.k8s.io/v1, kind: ServiceCIDR, metadata: {name: kubernetes}, spec: {cidrs: [10.96.0.0/12]}}")
		hooks := t.TempDir()
		d.Process = d.startDriver("--hook-dir", hooks)
		d.waitForEvent(overlap)
		waitForHook(t, d.Node, "dra", hooks+"/rdma-hook --memlock=0 --avoid=10.96.0.0/12"+railArgs(0)+railArgs(1))

		host.SetRoute("192.168.1.7/24", "0.0.0.0/0", "192.168.1.1")
		host.Node("/dev/infiniband/prompts-a-scan", 0o600)
		d.waitForEvent("is empty: a pod's route to 10.64.0.0/10 over eth1 would cut it off")
		h.Eventually(t, "shares", 0, func() int { return d.api.Shares("rail0") })
	})
	t.Run("without the right", func(t *testing.T) {
		t.Parallel()
		d := startDRA(t, hostWithParents(t), fakeapi.Options{Forbidden: "servicecidrs"}, networkConfig("10.64.0.0/10"), "--hook-dir", t.TempDir())
		waitForProblem(t, d.Process, "may overlap the cluster's Services, whose ranges cannot be read", true)
		h.Eventually(t, "shares", 5, func() int { return d.api.Shares("rail0") })
	})
	t.Run("without a token", func(t *testing.T) {
		t.Parallel()
		n := h.NewNode(t, hostWithParents(t), fakekubelet.Options{}, networkConfig("10.64.0.0/10"))
		p := n.Start(script(t, "env KUBERNETES_SERVICE_HOST=10.96.0.1 "+legacyBinary), "--use-cdi", "--hook-dir", t.TempDir())
		waitForProblem(t, p, "overlaps the API server's address 10.96.0.1", true)
	})
}

func TestTheChartRefusesANetworkThatCannotWork(t *testing.T) {
	t.Parallel()
	values := h.Values(networkConfig("10.64.0.0/10"))
	for settings, want := range map[string]string{
		"mode=dra":                     "<nil>",
		"mode=legacy,cdi.enabled=true": "<nil>",
		"mode=legacy":                  "set cdi.enabled=true",
		"mode=both":                    "set cdi.enabled=true",
		"cdi.hook=false":               "set cdi.hook=true",
	} {
		_, err := h.Render(values, "--set", settings)
		h.Contains(t, fmt.Sprint(err), want)
	}
}
