package integration

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakekubelet"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

// served is a node with either binary on it.
type served struct {
	*h.Node
	*h.Process
	// waitForShares waits until the kubelet or the API server knows a pool of the prefix rdma at a size.
	waitForShares func(name string, want int)
	// nodes returns what a container of the pool rail0 would get if it started now.
	nodes func() string
	// firstHCA is what nodes returns for mlx5_0 if the pool has no access.
	firstHCA string
}

// withBoth runs a test against each binary.
func withBoth(t *testing.T, makeHost func(*testing.T) *fakehost.Host, config string, test func(*testing.T, served)) {
	t.Parallel()
	t.Run("legacy", func(t *testing.T) {
		t.Parallel()
		n := h.NewNode(t, makeHost(t), fakekubelet.Options{}, config)
		test(t, served{n, n.Start(legacyBinary, "--use-cdi"), func(name string, want int) {
			t.Helper()
			h.Eventually(t, "shares of "+name, want, func() int { return max(n.Kubelet.Allocatable("rdma/"+name), 0) })
		}, func() string { return injected(n.CDIDir, "shared.dra.rdma/legacy=full_rail0-adfecfe9") }, firstHCALegacy})
	})
	t.Run("dra", func(t *testing.T) {
		t.Parallel()
		d := startDRA(t, makeHost(t), fakeapi.Options{}, config)
		test(t, served{d.Node, d.Process, func(name string, want int) {
			t.Helper()
			h.Eventually(t, "shares of "+name, want, func() int { return d.api.Shares(name) })
		}, func() string { return injected(d.CDIDir, "shared.dra.rdma/dra=full_rail0-adfecfe9") }, firstHCA})
	})
}

func twoHCAs(t *testing.T) *fakehost.Host { return fakehost.IB(t, 2) }

func TestHCAsComeAndGo(t *testing.T) {
	beforeTheDriver := func(t *testing.T) *fakehost.Host {
		host := fakehost.New(t)
		host.Delete("/dev/infiniband", "/sys/class/infiniband")
		return host
	}
	withBoth(t, beforeTheDriver, h.Rails(1, 5), func(t *testing.T, s served) {
		s.WaitForLog("ib_core is not loaded")
		first := fakehost.HCA{Name: "mlx5_0", Netdevs: []string{"ib0"}, NoUmad: true}
		s.Host.Add(first)
		s.waitForShares("rail0", 5)
		h.Equal(t, "nodes", "uverbs0", s.nodes())

		s.Host.Remove("mlx5_0")
		s.Host.Delete("/dev/infiniband")
		s.waitForShares("rail0", 0)

		s.Host.Add(fakehost.HCA{Name: "mlx5_1", Netdevs: []string{"ib1"}})
		s.Host.Add(first)
		s.waitForShares("rail0", 5)
		h.Equal(t, "nodes after a reload in another order", "uverbs1", s.nodes())
	})
}

func TestConfigEdits(t *testing.T) {
	withBoth(t, twoHCAs, h.Rails(1, 5), func(t *testing.T, s served) {
		s.waitForShares("rail0", 5)
		s.SetConfig(h.Rails(2, 7))
		s.waitForShares("rail0", 7)
		s.waitForShares("rail1", 7)

		s.SetConfig(h.Rails(1, -1))
		s.WaitForLog("the last good config stays")
		h.Eventually(t, "rejected", "1", func() string { return s.Metric("config_rejected") })
		h.Must(t, os.Remove(s.ConfigFile))
		s.WaitForLog("no such file")
		s.waitForShares("rail1", 7)
		s.WaitForStatus("/readyz", 200)

		// An editor writes a plain file. The name of full access stays defined, and gives less.
		writeFile(t, s.ConfigFile, "configList: [{resourceName: rail0, rdmaHcaMax: 2, devices: [ib0], access: verbs}]")
		s.waitForShares("rail1", 0)
		s.waitForShares("rail0", 2)
		h.Equal(t, "nodes", "rdma_cm uverbs0", s.nodes())
		h.Eventually(t, "rejected", "0", func() string { return s.Metric("config_rejected") })
	})
}

func TestIntervalZeroFixesMembership(t *testing.T) {
	const config = "{periodicUpdateInterval: 0, configList: [{resourceName: rail0, rdmaHcaMax: 5, access: verbs}]}"
	member := fakehost.Function{PCI: "0000:3b:00.0"}
	withMember := func(t *testing.T) *fakehost.Host {
		host := fakehost.New(t)
		host.Add(fakehost.HCA{Name: "mlx5_0", Function: member})
		return host
	}
	withBoth(t, withMember, config, func(t *testing.T, s served) {
		s.waitForShares("rail0", 5)
		s.Host.Remove("mlx5_0")
		s.waitForShares("rail0", 0)
		s.Host.Add(fakehost.HCA{Name: "mlx5_0"})
		s.Host.Add(fakehost.HCA{Name: "mlx5_1", Function: member})
		s.waitForShares("rail0", 5)
		h.Equal(t, "nodes of the member alone, by its new number", "rdma_cm uverbs1", s.nodes())

		s.SetConfig(strings.Replace(config, "5", "6", 1))
		s.waitForShares("rail0", 6)
		h.Equal(t, "nodes after a change of config", "rdma_cm uverbs0 uverbs1", s.nodes())
	})
}

func TestThePeriodicUpdateFindsWhatRaisesNoEvent(t *testing.T) {
	const config = "{periodicUpdateInterval: 1, configList: [{resourceName: rail0, rdmaHcaMax: 5, devices: [bond0]}]}"
	withBoth(t, twoHCAs, config, func(_ *testing.T, s served) {
		s.WaitForLog("is empty")
		s.Host.Stack("bond0", "ib1")
		s.waitForShares("rail0", 5)
	})
}

func TestARenamedHCAIsFoundWithoutAnEvent(t *testing.T) {
	const config = "configList: [{resourceName: rail0, rdmaHcaMax: 5, selectors: {rdmaDevices: [ibp*]}}]"
	withBoth(t, twoHCAs, config, func(t *testing.T, s served) {
		s.WaitForLog("is empty")
		s.Host.Write("/sys/class/infiniband_verbs/uverbs1/ibdev", "ibp17s0")
		h.Must(t, os.Rename(s.Host.Root+"/sys/class/infiniband/mlx5_1", s.Host.Root+"/sys/class/infiniband/ibp17s0"))
		s.waitForShares("rail0", 5)
	})
}

func TestTheLogHasEachReasonOnce(t *testing.T) {
	withNIC := func(t *testing.T) *fakehost.Host {
		host := twoHCAs(t)
		host.AddNetdev(host.AddFunction(fakehost.Function{Driver: "igb"}), "eno1", 1)
		return host
	}
	withBoth(t, withNIC, h.Rails(3, 5), func(t *testing.T, s served) {
		s.WaitForStatus("/readyz", 200)
		s.Host.SetState("mlx5_0", fakehost.Down)
		s.WaitForLog("port 1 of mlx5_0 is DOWN")
		before := s.Log()
		for range 3 {
			scans := s.Metric("scans_total")
			h.Must(t, s.Process.Process.Signal(syscall.SIGHUP))
			h.Eventually(t, "another scan", true, func() bool { return s.Metric("scans_total") != scans })
		}
		h.Equal(t, "the log after scans that found nothing new", before, s.Log())
		for text, want := range map[string]int{"pool rdma/rail2 is empty: ifNames wants ib2, found ib0, ib1": 1,
			"pool rdma/rail0 is unhealthy": 1, "pool=rdma/rail1 shares=5": 1, "eno1": 0, "igb": 0} {
			h.Equal(t, "lines with "+text, want, strings.Count(s.Log(), text))
		}
	})
}

func TestAnUnwritableCDIDirectoryShowsInReadiness(t *testing.T) {
	withBoth(t, twoHCAs, h.Rails(1, 5), func(t *testing.T, s served) {
		s.WaitForStatus("/readyz", 200)
		h.Must(t, os.RemoveAll(s.CDIDir))
		writeFile(t, s.CDIDir, "not a directory")
		s.SetConfig(h.Rails(2, 5))
		s.WaitForStatus("/readyz", 503)
		s.waitForShares("rail1", 0)
		h.Must(t, os.Remove(s.CDIDir))
		s.waitForShares("rail1", 5)
		s.WaitForStatus("/readyz", 200)
	})
}
