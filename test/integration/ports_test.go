package integration

import (
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakekubelet"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeruntime"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

func TestASlowPortKeepsNewPodsOffUntilItIsRepaired(t *testing.T) {
	t.Parallel()
	host := fakehost.IB(t, 2)
	host.SetRate("mlx5_1", 50)
	d := startDRA(t, host, fakeapi.Options{}, "configList: [{resourceName: each, rdmaHcaMax: 8, perHCA: true, minRate: 100}]")
	shares := func() int { return d.api.Shares("each") }
	h.Eventually(t, "shares", 8, shares)
	d.waitForEvent("RDMAPortSlow: port 1 of mlx5_1 runs at 50 Gb/s")
	h.Equal(t, "the metric", "1", d.Metric(`hca_problems{hca="mlx5_1",port="1",reason="RDMAPortSlow"}`))
	host.SetRate("mlx5_1", 100)
	h.Eventually(t, "shares", 16, shares)
}

func TestAnEthernetPortHasTheCRCErrorsOfItsNetdev(t *testing.T) {
	t.Parallel()
	host := fakehost.New(t)
	host.Add(fakehost.HCA{Name: "mlx5_0", LinkLayer: "Ethernet", Netdevs: []string{"ib0"}})
	host.Write("/sys/class/net/ib0/statistics/rx_crc_errors", "7")
	p := h.NewNode(t, host, fakekubelet.Options{}, h.Rails(1, 5)).Start(legacyBinary)
	p.WaitForStatus("/readyz", 200)
	h.Equal(t, "the counter", "7", p.Metric(`port_counter_total{counter="rx_crc_errors",hca="mlx5_0",port="1"}`))
}

func TestBothPluginsRaiseEventsOnPods(t *testing.T) {
	t.Parallel()
	for name, binary := range map[string]string{"legacy": legacyBinary, "dra": draBinary} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := newDRANode(t, fakehost.IB(t, 1), fakeapi.Options{}, h.Rails(1, 5))
			fakeruntime.ServePodResources(t, d.Kubelet.Root).Grant("early", []string{rail0}, nil)
			runtime := fakeruntime.New(t).Start()
			runtime.Create(fakeruntime.Container("early", "uverbs0"))
			d.Process = d.Start(inheriting(t, binary), "--node-name", h.NodeName, "--kubeconfig", d.api.Kubeconfig, "--nri-socket", runtime.Socket)
			d.waitForEvent("Pod early RDMAMemlockMissed: container main of pod default/early started while the driver was away")
			d.Host.SetState("mlx5_0", fakehost.Down)
			d.waitForEvent("Pod early RDMAPortDown: port 1 of mlx5_0, which this pod holds, went down")
		})
	}
}
