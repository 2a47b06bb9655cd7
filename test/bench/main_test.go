//go:build lab

// Package bench measures the figures of docs/reference/performance.md. "make bench" runs it.
//
// Each benchmark reports its own metrics, and fails if one is past its bound. It takes the two sides of a ratio
// in turns, so that both see the same machine.
package bench

import (
	"math"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/rdma-shared/rdma-shared-driver/test/checkout"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakekubelet"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeruntime"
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

// unbounded is the bound of a figure that is only reported.
const unbounded = math.MaxFloat64

// compare reports the median of each side, and holds their ratio to a bound.
func compare(b *testing.B, rounds int, bound float64, base, subject func() time.Duration) {
	var bases, subjects []time.Duration
	for range rounds {
		bases = append(bases, base())
		subjects = append(subjects, subject())
	}
	hold(b, median(subjects)/median(bases), bound, "ratio")
	report(b, median(bases), "base-ms")
	report(b, median(subjects), "subject-ms")
}

// hold reports a figure, and fails the benchmark if it is past its bound.
func hold(b *testing.B, value, bound float64, unit string) {
	b.Helper()
	report(b, value, unit)
	if value > bound || math.IsNaN(value) {
		b.Errorf("%s is %.4g, past its bound of %g", unit, value, bound)
	}
}

func report(b *testing.B, value float64, unit string) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(value, unit)
}

// driver is either binary, serving rail0 and up on a made-up node. It watches its Node over TLS.
type driver struct {
	*h.Node
	*h.Process
	plugin       string // "legacy" or "dra"
	api          *fakeapi.Server
	runtime      *fakeruntime.Runtime
	podResources *fakeruntime.PodResources
	hook         string // the program's path; the legacy plugin has it only with --use-cdi
	// shares returns the healthy shares of rail0 that the kubelet or the API server knows of.
	shares func() int
}

func startDriver(b *testing.B, plugin string, host *fakehost.Host, config string, args ...string) driver {
	d := driver{plugin: plugin, Node: h.NewNode(b, host, fakekubelet.Options{}, config), api: fakeapi.StartWithNode(b, fakeapi.Options{})}
	d.runtime = fakeruntime.New(b).Start()
	d.podResources = fakeruntime.ServePodResources(b, d.Kubelet.Root)
	host.ShowMounts()
	d.hook = b.TempDir() + "/rdma-hook"
	args = append(args, "--hook-dir", filepath.Dir(d.hook), "--nri-socket", d.runtime.Socket, "--node-name", h.NodeName, "--kubeconfig", d.api.Kubeconfig)
	if plugin == "legacy" {
		d.Process = d.Start(legacyBinary, append(args, "--report-health")...)
		d.shares = func() int { return max(d.Kubelet.Allocatable("rdma/rail0"), 0) }
	} else {
		d.Process = d.Start(draBinary, args...)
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
