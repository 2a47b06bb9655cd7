package integration

import (
	"net"
	"strings"
	"syscall"
	"testing"

	nriapi "github.com/containerd/nri/pkg/api"

	"github.com/rdma-shared/rdma-shared-driver/internal/naming"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakekubelet"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeruntime"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

const memlockPools = `configList:
  - {resourceName: free, rdmaHcaMax: 9, devices: [ib0]}
  - {resourceName: plain, rdmaHcaMax: 9, devices: [ib0], memlock: inherit}
  - {resourceName: small, rdmaHcaMax: 9, devices: [ib1], memlock: 16Mi}
  - {resourceName: tiny, rdmaHcaMax: 9, devices: [ib1], memlock: 16Ki}
  - {resourceName: wide, rdmaHcaMax: 9, devices: [ib1, ib2], memlock: 1Gi}
  - {resourceName: rails, rdmaHcaMax: 9, devices: [ib3, ib4], memlock: 2Gi, perHCA: true}
`

const sixteenMi, oneGi, twoGi = "16777216", "1073741824", "2147483648"

func idOf(pool string) string { return naming.Unique(pool, "rdma/"+pool) }

func status(p *h.Process) string {
	_, body := p.Probe("/status")
	return body
}

func waitForProblem(t *testing.T, p *h.Process, text string, want bool) {
	t.Helper()
	h.Eventually(t, "/status has "+text, want, func() bool { return strings.Contains(status(p), text) })
}

// inheriting returns a program that runs binary as under a runtime with a memlock limit of 64 KiB, whatever this machine's is.
func inheriting(t *testing.T, binary string) string {
	return script(t, `sh -c 'ulimit -l 64; exec "$0" "$@"' `+binary)
}

func TestMemlockFollowsTheShares(t *testing.T) {
	t.Parallel()
	n := h.NewNode(t, fakehost.IB(t, 6), fakekubelet.Options{}, memlockPools)
	kubelet := fakeruntime.ServePodResources(t, n.Kubelet.Root)
	runtime := fakeruntime.New(t).Start()
	n.Start(inheriting(t, legacyBinary), "--nri-socket", runtime.Socket).WaitForStatus("/readyz", 200)

	for _, test := range []struct {
		name, nodes         string
		limits, claims, cdi string // the pools that the kubelet and the runtime tell of
		unlisted            bool
		want                string
	}{
		{name: "a limit", nodes: "uverbs0", limits: "free", want: "unlimited"},
		{name: "a claim", nodes: "uverbs1", claims: "small", want: sixteenMi},
		{name: "inherit, on the HCA of another pool", nodes: "uverbs0", limits: "plain", want: "none"},
		{name: "the most generous of two", nodes: "uverbs1 uverbs2", limits: "small", claims: "wide", want: oneGi},
		{name: "more than inherit", nodes: "uverbs0 uverbs1", limits: "plain small", want: sixteenMi},
		{name: "less than inherit", nodes: "uverbs0 uverbs1", limits: "plain tiny", want: "none"},
		{name: "privileged", nodes: "uverbs0 uverbs1 uverbs2 uverbs3 uverbs4 uverbs5", want: "none"},
		{name: "another device plugin's", nodes: "uverbs0", limits: "vf", want: "none"},
		{name: "a claim's other request", nodes: "uverbs1", claims: "free small", want: sixteenMi},
		{name: "that on the same HCA", nodes: "uverbs0", claims: "free plain", cdi: "plain", want: "none"},
		{name: "init, by its nodes", nodes: "uverbs1", unlisted: true, want: "16384"},
		{name: "init, of one rail", nodes: "uverbs4", unlisted: true, want: twoGi},
		{name: "init, of no pool", nodes: "uverbs5", unlisted: true, want: "none"},
		{name: "init, by its CDI name", nodes: "uverbs0", cdi: "plain", unlisted: true, want: "none"},
	} {
		c := fakeruntime.Container(test.name, strings.Fields(test.nodes)...)
		var limits, claims []string
		for pool := range strings.FieldsSeq(test.limits) {
			limits = append(limits, "rdma/"+pool)
		}
		for pool := range strings.FieldsSeq(test.claims) {
			claims = append(claims, h.NodeName+"/"+idOf(pool))
		}
		for pool := range strings.FieldsSeq(test.cdi) {
			c.CDIDevices = append(c.CDIDevices, &nriapi.CDIDevice{Name: "shared.dra.rdma/dra=full_" + idOf(pool)})
		}
		if !test.unlisted {
			kubelet.Grant(test.name, limits, claims)
		}
		h.Equal(t, test.name, test.want, runtime.Create(c))
	}

	calls := kubelet.Calls.Load()
	forged := fakeruntime.Container("a limit")
	forged.Annotations = map[string]string{"cdi.k8s.io/x": "shared.dra.rdma/dra=full_" + idOf("free")}
	h.Equal(t, "no nodes", "none", runtime.Create(forged))
	limited := fakeruntime.Container("a limit", "uverbs0")
	limited.Rlimits = []*nriapi.POSIXRlimit{{Type: "RLIMIT_MEMLOCK", Hard: 1, Soft: 1}}
	h.Equal(t, "a limit from elsewhere", "none", runtime.Create(limited))
	h.Equal(t, "calls to the kubelet for those", calls, kubelet.Calls.Load())

	kubelet.NoGet.Store(true)
	h.Equal(t, "with an old kubelet", sixteenMi, runtime.Create(fakeruntime.Container("a claim", "uverbs1")))
	n.SetConfig(strings.Replace(memlockPools, "16Mi", "2Gi", 1))
	h.Eventually(t, "after an edit", twoGi, func() string { return runtime.Create(fakeruntime.Container("a claim", "uverbs1")) })
}

func TestTwoProcessesSetOneLimit(t *testing.T) {
	t.Parallel()
	runtime := fakeruntime.New(t).Start()
	d := startDRA(t, fakehost.IB(t, 1), fakeapi.Options{}, h.Rails(1, 5), "--nri-socket", runtime.Socket)
	d.Start(legacyBinary, "--nri-socket", runtime.Socket)
	runtime.WaitForPlugins(2)
	h.Equal(t, "the limit", "unlimited", runtime.Create(fakeruntime.Container("a", "uverbs0")))
}

func TestAContainerThatMissedItsLimitIsNamed(t *testing.T) {
	t.Parallel()
	d := newDRANode(t, fakehost.IB(t, 6), fakeapi.Options{}, memlockPools)
	kubelet := fakeruntime.ServePodResources(t, d.Kubelet.Root)
	runtime := fakeruntime.New(t).Start()
	kubelet.Grant("privileged", nil, nil)
	kubelet.Grant("inherits", []string{"rdma/plain"}, nil)
	kubelet.Grant("early", []string{"rdma/small"}, nil)
	early := fakeruntime.Container("early", "uverbs1")
	for _, c := range []*nriapi.Container{fakeruntime.Container("privileged", "uverbs0"), fakeruntime.Container("inherits", "uverbs0"), early} {
		runtime.Create(c)
	}

	startDriver := func() *h.Process {
		return d.Start(inheriting(t, draBinary), "--node-name", h.NodeName, "--kubeconfig", d.api.Kubeconfig, "--nri-socket", runtime.Socket)
	}
	d.Process = startDriver()
	d.waitForEvent("container main of pod default/early started while the driver was away, so it has the runtime's memlock limit in place of 16Mi")
	h.Equal(t, "containers named", 1, strings.Count(status(d.Process), "RDMAMemlockMissed"))
	d.WaitForStatus("/readyz", 200)

	// The next process names one more, and not the one that got its limit before that.
	kubelet.Grant("served", []string{"rdma/free"}, nil)
	h.Equal(t, "the limit", "unlimited", runtime.Create(fakeruntime.Container("served", "uverbs0")))
	d.Stop(syscall.SIGTERM)
	late := fakeruntime.Container("late", "uverbs0")
	runtime.Create(late)
	d.Process = startDriver()
	waitForProblem(t, d.Process, "pod default/late", true)
	h.Equal(t, "containers named", 2, strings.Count(status(d.Process), "RDMAMemlockMissed"))
	runtime.Exit(early)
	runtime.Exit(late)
	waitForProblem(t, d.Process, "RDMAMemlockMissed", false)
}

func TestARuntimeWithoutNRIIsAProblemAndNoFault(t *testing.T) {
	t.Parallel()
	n := h.NewNode(t, fakehost.IB(t, 1), fakekubelet.Options{}, h.Rails(1, 5))
	runtime := fakeruntime.New(t)
	p := n.Start(inheriting(t, legacyBinary), "--nri-socket", runtime.Socket)
	waitForProblem(t, p, "disable = false", true)
	p.WaitForStatus("/readyz", 200)

	n.SetConfig("configList: [{resourceName: a, rdmaHcaMax: 1, memlock: inherit}]")
	waitForProblem(t, p, "RDMANRIUnavailable", false)
	n.SetConfig(h.Rails(1, 5))
	waitForProblem(t, p, "RDMANRIUnavailable", true)

	runtime.Start().WaitForPlugins(1)
	waitForProblem(t, p, "RDMANRIUnavailable", false)
	h.Equal(t, "the limit", "unlimited", runtime.Create(fakeruntime.Container("a", "uverbs0")))
}

func TestARuntimeThatHangsHoldsNothingUp(t *testing.T) {
	t.Parallel()
	n := h.NewNode(t, fakehost.IB(t, 1), fakekubelet.Options{}, h.Rails(1, 5))
	runtime := fakeruntime.New(t)
	silent, err := net.ListenUnix("unix", &net.UnixAddr{Name: runtime.Socket})
	h.Must(t, err)
	silent.SetUnlinkOnClose(false)
	defer silent.Close()
	n.Start(legacyBinary, "--nri-socket", runtime.Socket)
	allocatable(t, n, rail0, 5)
	// The first connection stays open and unanswered.
	runtime.Start().WaitForPlugins(1)
}
