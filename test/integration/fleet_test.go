package integration

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/naming"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakekubelet"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/shapes"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

const fleetConfig = `configList:
- {resourceName: fabric, rdmaHcaMax: 9, access: verbs, nodeSelector: {group: a}, devices: [ib0, ib1]}
- {resourceName: fabric, rdmaHcaMax: 5, access: verbs, nodeSelector: {group: b}, devices: [ib2]}
- {resourceName: efa, rdmaHcaMax: 5, optional: true, selectors: {drivers: [efa]}}
`

// fleetNode is a node in the group a, with either binary.
type fleetNode struct {
	*draNode
	kind string // of its CDI names: "dra" or "legacy"
}

func forBothBinaries(t *testing.T, config string, test func(*testing.T, fleetNode)) {
	t.Parallel()
	for _, kind := range []string{"dra", "legacy"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			n := fleetNode{newDRANode(t, fakehost.IB(t, 3), fakeapi.Options{}, config), kind}
			n.api.SetLabels(map[string]string{"group": "a"})
			n.start()
			n.WaitForStatus("/readyz", 200)
			test(t, n)
		})
	}
}

func (n fleetNode) start() {
	args := []string{"--node-name", h.NodeName, "--kubeconfig", n.api.Kubeconfig}
	if n.kind == "dra" {
		n.Process = n.Start(draBinary, args...)
	} else {
		n.Process = n.Start(legacyBinary, append(args, "--use-cdi", "--report-health")...)
	}
}

func (n fleetNode) cdiName(pool string) string {
	return fmt.Sprintf("%s/%s=verbs_%s", api.DriverName, n.kind, naming.Unique(pool, "rdma/"+pool))
}

// offers waits until the pool fabric has a number of healthy shares, and gives certain nodes.
func (n fleetNode) offers(shares int, nodes string) {
	n.t.Helper()
	h.Eventually(n.t, "shares", shares, func() int {
		if n.kind == "dra" {
			return n.api.Shares("fabric")
		}
		return max(n.Kubelet.Allocatable("rdma/fabric"), 0)
	})
	h.Eventually(n.t, "nodes", nodes, func() string { return injected(n.CDIDir, n.cdiName("fabric")) })
}

func (n fleetNode) status() string {
	_, body := n.Probe("/status")
	return body
}

func (n fleetNode) waitForStatus(text string) {
	n.t.Helper()
	h.Eventually(n.t, "/status has "+text, true, func() bool { return strings.Contains(n.status(), text) })
}

func TestALabelMovesANodeBetweenDefinitions(t *testing.T) {
	// Frozen members must not outlive the entry that they were frozen for.
	forBothBinaries(t, "periodicUpdateInterval: 0\n"+fleetConfig, func(t *testing.T, n fleetNode) {
		n.offers(9, "rdma_cm uverbs0 uverbs1")
		n.api.SetLabels(map[string]string{"group": "b"})
		n.offers(5, "rdma_cm uverbs2")

		n.api.SetLabels(nil)
		n.offers(0, "unresolvable CDI devices "+n.cdiName("fabric"))
		h.Eventually(t, "slices", 0, func() int { return len(n.api.Slices()) })
		h.Contains(t, n.status(), `"pools": []`, `"problems": []`, "nodeSelector wants group=a (found no such label)", "it is optional")
		h.Equal(t, "the series of the alerts", false, strings.Contains(scrape(n.Address()), "rdma_shared_pool_"))
		h.Equal(t, "Events", nil, n.api.Events())
		n.WaitForStatus("/readyz", 200)
	})
}

func TestACordon(t *testing.T) {
	forBothBinaries(t, fleetConfig, func(_ *testing.T, n fleetNode) {
		n.api.SetAnnotations(map[string]string{api.Cordon: "mlx5_0,mlx5_7"})
		n.offers(9, "rdma_cm uverbs1")
		n.waitForStatus("RDMACordonUnmatched")
		n.api.SetAnnotations(nil)
		n.offers(9, "rdma_cm uverbs0 uverbs1")
	})
}

func TestTooFewActiveHCAs(t *testing.T) {
	forBothBinaries(t, "configList: [{resourceName: fabric, rdmaHcaMax: 9, access: verbs, devices: [ib0, ib1], minActiveHCAs: 2}]", func(_ *testing.T, n fleetNode) {
		n.Host.SetState("mlx5_1", fakehost.Down)
		n.offers(0, "rdma_cm uverbs0 uverbs1")
		n.waitForStatus("minActiveHCAs is 2, and the HCAs with an ACTIVE port are 1: mlx5_1 port 1 is DOWN")
		n.Host.SetState("mlx5_1", fakehost.Active)
		n.offers(9, "rdma_cm uverbs0 uverbs1")
	})
}

func TestNothingIsWithdrawnBeforeTheNodeIsKnown(t *testing.T) {
	const everywhere = "- {resourceName: all, rdmaHcaMax: 5, access: verbs}\n"
	forBothBinaries(t, fleetConfig+everywhere, func(t *testing.T, n fleetNode) {
		n.api.SetAnnotations(map[string]string{api.Cordon: "ib0"})
		n.offers(9, "rdma_cm uverbs1")
		h.Equal(t, "exit status", 0, n.Stop(syscall.SIGTERM))
		writes := n.api.Writes()

		n.api.SetDown(true)
		n.start()
		waitUntilUnready(t, n.Process, "the node's labels are not known")
		// The report is made before the components get the state, and the loop counts a scan after.
		h.Eventually(t, "a scan", "1", func() string { return n.Metric("scans_total") })
		h.Equal(t, "an undecided pool", "rdma_cm uverbs1", injected(n.CDIDir, n.cdiName("fabric")))
		h.Equal(t, "a pool with a cordoned HCA", "rdma_cm uverbs1 uverbs2", injected(n.CDIDir, n.cdiName("all")))

		// A name that is kept must not come to give another pool's HCA.
		n.Host.Remove("mlx5_0", "mlx5_1", "mlx5_2")
		n.Host.Add(fakehost.HCA{Name: "mlx5_0", Netdevs: []string{"ib0"}})
		n.Host.Add(fakehost.HCA{Name: "mlx5_9", Netdevs: []string{"ib9"}})
		h.Eventually(t, "after a renumbering", "unresolvable CDI devices "+n.cdiName("fabric"), func() string { return injected(n.CDIDir, n.cdiName("fabric")) })
		h.Equal(t, "writes", writes, n.api.Writes())

		n.api.SetAnnotations(nil)
		n.api.SetDown(false)
		n.WaitForStatus("/readyz", 200)
		n.offers(9, "rdma_cm uverbs0")
	})
}

func TestARestartWithoutTheAPIServerLeavesTheSlicesAlone(t *testing.T) {
	t.Parallel()
	d := newDRANode(t, fakehost.IB(t, 3), fakeapi.Options{}, fleetConfig)
	d.api.SetLabels(map[string]string{"group": "a"})
	d.Process = d.startDriver()
	d.WaitForStatus("/readyz", 200)
	d.Stop(syscall.SIGTERM)
	writes := d.api.Writes()
	d.api.SetDown(true)
	d.Process = d.startDriver()
	waitUntilUnready(t, d.Process, "the node's labels are not known")
	d.api.SetDown(false)
	d.WaitForStatus("/readyz", 200)
	h.Equal(t, "writes", writes, d.api.Writes())
}

func TestACordonedHCAOfAPerHCAPoolIsTaintedAndKeepsItsName(t *testing.T) {
	t.Parallel()
	d := startDRA(t, fakehost.IB(t, 2), fakeapi.Options{}, "configList: [{resourceName: rails, rdmaHcaMax: 4, perHCA: true}]")
	d.waitForDevices("rails", 2)
	d.api.SetAnnotations(map[string]string{api.Cordon: "0000:10:00.0"})
	h.Eventually(t, "untainted shares", 4, func() int { return d.api.Shares("rails") })
	first := d.api.Devices("rails")[0]
	h.Equal(t, "the first device", "pci-0000-10-00-0 shared.dra.rdma/cordon", first.Name+" "+first.Taints[0].Key)
	name := api.DriverName + "/dra=verbs_" + naming.Unique("rails", "rdma/rails")
	h.Equal(t, "its name", "rdma_cm uverbs0", injected(d.CDIDir, name+"_pci-0000-10-00-0"))
	h.Equal(t, "the whole pool's", "rdma_cm uverbs1", injected(d.CDIDir, name))
}

func TestALegacyPluginThatReadsNoNodeKeepsItsConfig(t *testing.T) {
	t.Parallel()
	n := h.NewNode(t, fakehost.IB(t, 3), fakekubelet.Options{}, h.Rails(1, 5))
	p := n.Start(legacyBinary)
	allocatable(t, n, rail0, 5)
	n.SetConfig(fleetConfig)
	p.WaitForLog("has a nodeSelector, but this process does not read its Node; pass --node-name")
	allocatable(t, n, rail0, 5)
}

func TestAKeyThatIsIgnoredLoudly(t *testing.T) {
	t.Parallel()
	d := startDRA(t, fakehost.IB(t, 2), fakeapi.Options{}, "configList: [{resourceName: a, rdmaHcaMax: 5, selectors: {vendors: [15b3], ifName: [ib0]}}]")
	d.waitForDevices("a", 1)
	d.waitForEvent(`RDMAKeyIgnored: ` + d.ConfigFile + `: line 1: configList[0].selectors: the key "ifName" is unknown here`)
	h.Equal(t, "the metric", "1", d.Metric(`problems{reason="RDMAKeyIgnored"}`))
}

func TestInspectExplainsAFleet(t *testing.T) {
	t.Parallel()
	host := fakehost.New(t)
	shapes.HGXB200(host)
	host.Add(fakehost.HCA{Name: "mlx5_ib0", Function: fakehost.Function{PCI: "0101:00:00.0", PCIeRoot: "LNXSYSTM:00/VMBUS:00/1/pci0101:00"}})
	server := fakeapi.StartWithNode(t, fakeapi.Options{})
	server.SetLabels(map[string]string{"group": "a"})
	server.SetAnnotations(map[string]string{api.Cordon: "ib1"})
	dir := t.TempDir()
	for _, test := range []struct {
		config, flags string
		want          []string
	}{
		{fleetConfig, "--node-labels x=y,group=b", []string{"Pool rdma/fabric: 5 shares, access verbs, healthy\n  as defined for nodes with group=b\n  + mlx5_2\n", "No problems."}},
		{fleetConfig, "--node-labels=", []string{"Pool rdma/fabric: not for this node: nodeSelector wants group=a (found no such label)", "Pool rdma/efa: not for this node", "No problems."}},
		{fleetConfig, "", []string{"Pool rdma/fabric: depends on the node's labels", "give inspect --node-labels"}},
		{fleetConfig, "--node-name " + h.NodeName + " --kubeconfig " + server.Kubeconfig, []string{"  + mlx5_0\n", "  - mlx5_1: it is cordoned by the Node's annotation"}},
		{"mode: legacy", "", []string{"Pool rdma/hca: 63 shares", "mlx5_8 is an NVSwitch management function.", "  - mlx5_8: it is an NVSwitch management function, which reaches no other host"}},
		{"configList: [{resourceName: a, rdmaHcaMax: 1, devices: [ib0, ib1, ib12], exclude: {ifNames: ib1}}]", "",
			[]string{"  - mlx5_1: exclude.ifNames has ib1\n", `  ? ifNames: "ib12" matches nothing on this node`}},
	} {
		for _, binary := range []string{legacyBinary, draBinary} {
			args := []string{"inspect", "--host-root", host.Root, "--config-file", writeFile(t, dir+"/config", test.config)}
			stdout, stderr, status := run(t, binary, append(args, strings.Fields(test.flags)...)...)
			h.Equal(t, "exit status after "+stderr, 0, status)
			h.Contains(t, stdout, test.want...)
		}
	}
	stdout, _, _ := run(t, draBinary, "inspect", "--host-root", host.Root, "--config-file", writeFile(t, dir+"/config", "configList: [{resourceName: a, rdmaHcaMax: 1, perHCA: true}]"))
	h.Contains(t, stdout, "  + mlx5_0: pcieRoot pci0000:00\n", "  + mlx5_ib0: no pcieRoot")
}

// The legacy plugin is the image's entrypoint.
func TestArgsMayStartWithAProgram(t *testing.T) {
	t.Parallel()
	for program, want := range map[string]string{
		"/bin/k8s-rdma-shared-dp": "legacy-plugin ", "legacy-plugin": "legacy-plugin ", "/bin/kubelet-plugin": "kubelet-plugin ", "kubelet-plugin": "kubelet-plugin ",
	} {
		stdout, stderr, _ := run(t, legacyBinary, program, "--version")
		h.Contains(t, stdout+stderr, want)
	}
}
