// Package usage shows Prometheus who uses the pools. It reads all at each scrape, and leaves out what it cannot read.
package usage

import (
	"context"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/internal/agent/cgroups"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/podresources"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
)

// lists spaces the calls of all scrapes. Anyone who reaches the port can scrape, and the kubelet's allowance of 100
// calls a second is needed for the containers that start.
var lists = rate.NewLimiter(rate.Every(100*time.Millisecond), 1)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(report.MetricPrefix+name, help, labels, nil)
}

var (
	poolSharesUsed = describe("pool_shares_used", "Shares that pods on the node hold.", "pool")
	podShares      = describe("pod_shares", "Shares that the pod holds. A claim counts for each pod that has it.", "namespace", "pod", "pool")
	podHandles     = describe("pod_hca_handles", "How often the pod has the HCA open.", "namespace", "pod", "hca")
	podObjects     = describe("pod_hca_objects", "The pod's queue pairs, memory regions and other objects on the HCA.", "namespace", "pod", "hca")
	handlesLimit   = describe("pod_hca_handles_limit", "The most handles that the pod may have. Absent if there is no limit.", "namespace", "pod", "hca")
	objectsLimit   = describe("pod_hca_objects_limit", "The most objects that the pod may have. Absent if there is no limit.", "namespace", "pod", "hca")
)

// Holding is some shares of a pool that a pod holds. Pods that have one claim have the same Holding.
type Holding struct {
	// Pool is the pool's name.
	Pool string
	// Of tells holdings apart.
	Of podresources.Name
	// Shares is nil if the number cannot be read.
	Shares *int
}

// Counter returns the holdings of each pod in the pools of one front end.
type Counter func(ctx context.Context, pods []*podresources.Pod, pools []pool.Pool) map[podresources.Name][]Holding

// CountDevices is the Counter of the device plugin API.
func CountDevices(_ context.Context, pods []*podresources.Pod, pools []pool.Pool) map[podresources.Name][]Holding {
	holdings := map[podresources.Name][]Holding{}
	for _, p := range pools {
		name := p.Name()
		for _, pod := range pods {
			if ids, held := pod.Devices[name]; held {
				holdings[pod.Name] = append(holdings[pod.Name], Holding{Pool: name, Of: pod.Name, Shares: new(len(ids))})
			}
		}
	}
	return holdings
}

// Collector is a prometheus.Collector. Set the exported fields before the first scrape.
type Collector struct {
	Kubelet *podresources.Kubelet
	Count   Counter
	// Cgroups returns the cgroup of each pod with RDMA nodes. If it is nil, no metric names a pod.
	Cgroups func() map[podresources.Name]cgroups.Pod

	state watch.Value[*pool.State]
}

// Apply makes state the one whose pools are counted.
func (c *Collector) Apply(_ context.Context, state *pool.State) error {
	c.state.Set(state)
	return nil
}

// Describe sends the descriptions of all metrics.
func (*Collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{poolSharesUsed, podShares, podHandles, podObjects, handlesLimit, objectsLimit} {
		out <- desc
	}
}

// Collect asks the kubelet once, however many pods there are.
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	state := c.state.Get()
	if state == nil || len(state.Pools) == 0 {
		return
	}
	ctx := context.Background()
	time.Sleep(lists.Reserve().Delay())
	pods, err := c.Kubelet.List(ctx)
	if err != nil {
		klog.FromContext(ctx).V(4).Info("The kubelet does not tell who holds the pools", "cause", err)
	} else {
		c.collectShares(out, state, c.Count(ctx, pods, state.Pools))
	}
	if c.Cgroups != nil {
		collectCgroups(out, state, pods, c.Cgroups())
	}
}

func (c *Collector) collectShares(out chan<- prometheus.Metric, state *pool.State, holdings map[podresources.Name][]Holding) {
	var all []Holding
	for pod, held := range holdings {
		all = append(all, held...)
		if c.Cgroups == nil {
			continue
		}
		for pool, shares := range sum(held) {
			send(out, podShares, shares, pod.Namespace, pod.Name, pool)
		}
	}
	used := sum(all)
	for _, p := range state.Pools {
		shares, held := used[p.Name()]
		if !held {
			shares = new(0)
		}
		send(out, poolSharesUsed, shares, p.Name())
	}
}

// sum adds up the shares of each pool, and counts a claim once. A sum is nil if any of its parts is.
func sum(holdings []Holding) map[string]*int {
	sums := map[string]*int{}
	counted := map[Holding]bool{}
	for _, h := range holdings {
		identity := Holding{Pool: h.Pool, Of: h.Of}
		if counted[identity] {
			continue
		}
		counted[identity] = true
		before, begun := sums[h.Pool]
		switch {
		case !begun:
			sums[h.Pool] = h.Shares
		case before == nil || h.Shares == nil:
			sums[h.Pool] = nil
		default:
			sums[h.Pool] = new(*before + *h.Shares)
		}
	}
	return sums
}

func collectCgroups(out chan<- prometheus.Metric, state *pool.State, pods []*podresources.Pod, dirs map[podresources.Name]cgroups.Pod) {
	grants := map[podresources.Name]podresources.Grants{}
	for _, pod := range pods {
		grants[pod.Name] = pod.Grants
	}
	for pod, dir := range dirs {
		held := map[string]bool{}
		for i := range state.Pools {
			for _, hca := range grants[pod].HCAsOf(&state.Pools[i]) {
				held[hca.Name] = true
			}
		}
		// A file that cannot be read gives no counts, and so no series.
		used, _ := dir.Used()
		limits, _ := dir.Limits()
		for hca, counts := range used {
			// The kernel lists every HCA. A privileged pod holds none, and may use any.
			if held[hca] || counts.Handles != nil && *counts.Handles > 0 {
				send(out, podHandles, counts.Handles, pod.Namespace, pod.Name, hca)
				send(out, podObjects, counts.Objects, pod.Namespace, pod.Name, hca)
			}
		}
		for hca, counts := range limits {
			send(out, handlesLimit, counts.Handles, pod.Namespace, pod.Name, hca)
			send(out, objectsLimit, counts.Objects, pod.Namespace, pod.Name, hca)
		}
	}
}

// send sends nothing for a value that is nil.
func send(out chan<- prometheus.Metric, desc *prometheus.Desc, value *int, labels ...string) {
	if value == nil {
		return
	}
	for i, label := range labels {
		labels[i] = strings.ToValidUTF8(label, "?")
	}
	out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(*value), labels...)
}
