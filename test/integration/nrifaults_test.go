package integration

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakekubelet"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeruntime"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

const cappedAndFree = `configList:
  - {resourceName: capped, rdmaHcaMax: 200, memlock: 16Mi}
  - {resourceName: free, rdmaHcaMax: 200}
`

// nriNode is a node with the pools of cappedAndFree, whose driver has not started yet.
type nriNode struct {
	*h.Node
	t       *testing.T
	kubelet *fakeruntime.PodResources
	runtime *fakeruntime.Runtime
}

func newNRINode(t *testing.T) nriNode {
	n := h.NewNode(t, fakehost.IB(t, 1), fakekubelet.Options{}, cappedAndFree)
	return nriNode{Node: n, t: t, kubelet: fakeruntime.ServePodResources(t, n.Kubelet.Root), runtime: fakeruntime.New(t).Start()}
}

func (n nriNode) startDriver() *h.Process {
	p := n.Start(inheriting(n.t, legacyBinary), "--nri-socket", n.runtime.Socket)
	p.WaitForStatus("/readyz", 200)
	n.runtime.WaitForPlugins(1)
	return p
}

// create makes the container of a pod that holds a pool, and returns its limit.
func (n nriNode) create(pod, pool string) string {
	n.kubelet.Grant(pod, []string{"rdma/" + pool}, nil)
	return n.runtime.Create(fakeruntime.Container(pod, "uverbs0"))
}

func TestScrapesLeaveTheKubeletsAllowanceToContainers(t *testing.T) {
	t.Parallel()
	n := newNRINode(t)
	n.kubelet.Limited.Store(true)
	address := n.startDriver().Address()
	var scrapers sync.WaitGroup
	for range 4 {
		scrapers.Go(func() {
			for range 8 {
				scrape(address)
			}
		})
	}
	scrapers.Wait()
	h.Equal(t, "calls that the kubelet refused", 0, n.kubelet.Refusals.Load())

	ctx, stop := context.WithCancel(t.Context())
	defer scrapers.Wait()
	defer stop()
	scrapers.Go(func() {
		for ctx.Err() == nil {
			scrape(address)
		}
	})
	for i := range 50 {
		h.Equal(t, "the cap", sixteenMi, n.create(fmt.Sprint("capped-", i), "capped"))
		h.Equal(t, "no cap", "unlimited", n.create(fmt.Sprint("free-", i), "free"))
	}
}

func TestAKubeletThatHangsIsAskedOnceAndTheCapHolds(t *testing.T) {
	t.Parallel()
	n := newNRINode(t)
	p := n.startDriver()
	n.kubelet.Hangs.Store(true)
	h.Equal(t, "the cap", sixteenMi, n.create("capped", "capped"))
	h.Equal(t, "the least generous", sixteenMi, n.create("free", "free"))
	if calls := n.kubelet.Calls.Load(); calls > 1 {
		t.Errorf("%d calls have waited", calls)
	}
	waitForProblem(t, p, "default/capped started when the kubelet did not tell its pools, so it has a memlock limit of 16Mi, though", true)

	n.kubelet.Hangs.Store(false)
	waitForProblem(t, p, "default/free started when the kubelet did not tell its pools, so it has a memlock limit of 16Mi in place of unlimited", true)
	h.Equal(t, "containers named", 1, strings.Count(status(p), "RDMAMemlockMissed"))
}

func TestAVerdictWithoutTheKubeletIsMadeAgain(t *testing.T) {
	t.Parallel()
	n := newNRINode(t)
	n.runtime.Create(fakeruntime.Container("stranger", "uverbs0"))
	p := n.startDriver()
	waitForProblem(t, p, "pod default/stranger", true)
	n.kubelet.Grant("stranger", []string{"example.com/vf"}, nil)
	waitForProblem(t, p, "RDMAMemlockMissed", false)
}

func TestARuntimeThatHangsUpIsTriedAgainAtOnce(t *testing.T) {
	t.Parallel()
	n := h.NewNode(t, fakehost.IB(t, 1), fakekubelet.Options{}, h.Rails(1, 5))
	socket := fakeruntime.New(t).Socket
	listener, err := net.Listen("unix", socket)
	h.Must(t, err)
	defer listener.Close()
	hangUps := fakeruntime.HangUpAfterRegistration(listener)
	p := n.Start(inheriting(t, legacyBinary), "--nri-socket", socket)
	// A plugin that waits for its time-out at each attempt says that the runtime does not answer.
	waitForProblem(t, p, "the runtime hung up", true)
	if hangUps.Load() < 3 {
		t.Errorf("only %d attempts", hangUps.Load())
	}
}
