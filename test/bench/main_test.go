//go:build lab

// Package bench measures the figures of docs/performance.md. "make bench" runs it.
//
// Each benchmark reports its own metrics, and takes the two sides of a ratio in turns, so that both see the same machine.
package bench

import (
	"slices"
	"testing"
	"time"

	"github.com/rdma-shared/rdma-shared-driver/test/checkout"
	"github.com/rdma-shared/rdma-shared-driver/test/fakeapi"
	"github.com/rdma-shared/rdma-shared-driver/test/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakekubelet"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

// The binaries of the image.
var (
	legacyBinary = checkout.Cached("image/linux-amd64/legacy-plugin")
	draBinary    = checkout.Cached("image/linux-amd64/kubelet-plugin")
)

func timed(run func()) time.Duration {
	start := time.Now()
	run()
	return time.Since(start)
}

func median(samples []time.Duration) float64 {
	slices.Sort(samples)
	return samples[len(samples)/2].Seconds() * 1000
}

// compare reports the median of each side and their ratio.
func compare(b *testing.B, rounds int, base, subject func() time.Duration) {
	var bases, subjects []time.Duration
	for range rounds {
		bases, subjects = append(bases, base()), append(subjects, subject())
	}
	report(b, median(subjects)/median(bases), "ratio")
	report(b, median(bases), "base-ms")
	report(b, median(subjects), "subject-ms")
}

func report(b *testing.B, value float64, unit string) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(value, unit)
}

// driver is either binary, serving rail0 and up on a made-up node.
type driver struct {
	*h.Node
	*h.Process
	api *fakeapi.Server
	// shares returns the healthy shares of rail0 that the kubelet or the API server knows of.
	shares func() int
}

func startDriver(b *testing.B, plugin string, host *fakehost.Host, config string, args ...string) driver {
	d := driver{Node: h.NewNode(b, host, fakekubelet.Options{}, config), api: fakeapi.Start(b, fakeapi.Options{})}
	if plugin == "legacy" {
		d.Process = d.Start(legacyBinary, append(args, "--report-health")...)
		d.shares = func() int { return max(d.Kubelet.Allocatable("rdma/rail0"), 0) }
	} else {
		d.Process = d.Start(draBinary, append(args, "--node-name", h.NodeName, "--kubeconfig", d.api.Kubeconfig)...)
		d.shares = func() int { return d.api.Shares("rail0") }
	}
	d.WaitForStatus("/readyz", 200)
	h.Eventually(b, "shares", true, func() bool { return d.shares() > 0 })
	return d
}

func (d driver) waitForShares(b *testing.B, want int) {
	b.Helper()
	h.Eventually(b, "shares", want, d.shares)
}
