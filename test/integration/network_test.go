package integration

import (
	"fmt"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/test/fakeapi"
	"github.com/rdma-shared/rdma-shared-driver/test/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakekubelet"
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
