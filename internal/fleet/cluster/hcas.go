package cluster

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/cordon"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
)

// startDelay is the time that a container may take from getting its devices to running.
const startDelay = 10 * time.Second

// Host tells which HCAs the holders on one node have. No object of the API server names those of a whole pool.
type Host struct {
	Drivers []Driver
	// Report is that of the first driver. All drivers of a node have the same pools.
	Report *report.Report

	cordon []cordon.Entry
	// pods are by namespace/name. They are read only where an HCA is cordoned.
	pods map[string]*corev1.Pod
}

// ByNode groups drivers, and keeps their order.
func ByNode(drivers []Driver) map[string][]Driver {
	byNode := map[string][]Driver{}
	for _, d := range drivers {
		byNode[d.Spec.NodeName] = append(byNode[d.Spec.NodeName], d)
	}
	return byNode
}

// Host asks the first of a node's drivers. It returns nil if the user may not.
func (c *Client) Host(ctx context.Context, v *View, drivers []Driver) (*Host, error) {
	r, err := c.Report(ctx, drivers[0])
	if r == nil {
		return nil, err
	}
	node := drivers[0].Spec.NodeName
	host := &Host{Drivers: drivers, Report: r, cordon: v.Cordons[node], pods: map[string]*corev1.Pod{}}
	if !slices.ContainsFunc(r.Pools, report.Pool.HasCordoned) {
		return host, nil
	}
	err = Each(ctx, c.CoreV1().Pods("").List, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node}, func(pod *corev1.Pod) {
		host.pods[pod.Namespace+"/"+pod.Name] = pod
	})
	return host, err
}

// HCAsOf returns the HCAs that a holder has. They are not known if its pool or its own HCA has gone since it started.
func (h *Host) HCAsOf(holder Holder) (hcas []string, known bool) {
	if own := holder.OwnHCAs(h.Report); len(own) > 0 {
		return own, true
	}
	pool := h.Report.Pool(holder.Pool)
	if pool.Name == "" || pool.PerHCA {
		return nil, false
	}
	// An HCA that has no address for the pool's network may have had one when the pod started.
	hcas = slices.Concat(pool.HCAs, rejectedBy(report.NetworkCheck, pool))
	for _, hca := range CordonedIn(pool) {
		if h.keepsCordoned(holder, hca) {
			hcas = append(hcas, hca)
		}
	}
	slices.Sort(hcas)
	return hcas, len(hcas) > 0 || pool.HasCordoned()
}

// keepsCordoned reports whether a holder of a whole pool has an HCA in spite of its cordon. In doubt it has.
func (h *Host) keepsCordoned(holder Holder, hca string) bool {
	if holder.Plugin == Legacy && slices.ContainsFunc(h.Drivers, Driver.IgnoresCordon) {
		return true
	}
	pod := h.pods[holder.Namespace+"/"+holder.Pod]
	since := h.cordonedSince(hca)
	if pod == nil || since.IsZero() {
		return true
	}
	admitted := pod.CreationTimestamp
	if pod.Status.StartTime != nil {
		admitted = *pod.Status.StartTime
	}
	if admitted.After(since) {
		return false
	}
	// Through CDI, a container that restarts gets the pool as it is then. The legacy plugin need not have used CDI.
	return holder.Plugin == Legacy || !allStartedAfter(pod, since.Add(startDelay))
}

// cordonedSince returns the time of the earliest entry that stands for an HCA, or the zero time if that is not known.
func (h *Host) cordonedSince(hca string) (since time.Time) {
	for _, entry := range h.cordon {
		if slices.Contains(h.Report.HCAsCalled(entry.HCA), hca) && (since.IsZero() || entry.Since.Before(since)) {
			since = entry.Since
		}
	}
	return since
}

// allStartedAfter is false for a pod in which no container runs.
func allStartedAfter(pod *corev1.Pod, moment time.Time) bool {
	running := 0
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if container.State.Running == nil {
			continue
		}
		if !container.State.Running.StartedAt.After(moment) {
			return false
		}
		running++
	}
	return running > 0
}

// OwnHCAs returns the HCAs that a holder has claimed one by one, from a perHCA pool.
func (h Holder) OwnHCAs(r *report.Report) (hcas []string) {
	for _, hca := range r.HCAs {
		if slices.Contains(h.devices, hca.ID) {
			hcas = append(hcas, hca.Name)
		}
	}
	return hcas
}

// CordonedIn returns the HCAs that the Node's cordon has taken out of a pool.
func CordonedIn(pool report.Pool) []string { return rejectedBy(report.CordonCheck, pool) }

func rejectedBy(check api.Selector, pool report.Pool) (hcas []string) {
	for _, rejection := range pool.Rejected {
		if rejection.Selector == check {
			hcas = append(hcas, rejection.HCA)
		}
	}
	return hcas
}
