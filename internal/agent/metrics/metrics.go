// Package metrics counts the kubelet's calls, and shows them to Prometheus with the pools and the ports.
package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rdma-shared/rdma-shared-driver/internal/report"
)

// Metrics are those of one process. They are a prometheus.Collector, and safe for concurrent use.
type Metrics struct {
	calls, errors *prometheus.CounterVec
	latency       *prometheus.HistogramVec
}

// New returns metrics that have counted no call.
func New() *Metrics {
	method := []string{"method"}
	return &Metrics{
		calls: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: report.MetricPrefix + "calls_total",
			Help: "Calls from the kubelet.",
		}, method),
		errors: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: report.MetricPrefix + "call_errors_total",
			Help: "Calls that failed, also for just one claim.",
		}, method),
		latency: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:    report.MetricPrefix + "call_duration_seconds",
			Help:    "Time taken to answer a call.",
			Buckets: prometheus.ExponentialBuckets(0.0001, 4, 9),
		}, method),
	}
}

// Observe counts a call that began at start and has now ended.
func (m *Metrics) Observe(method string, start time.Time, failed bool) {
	m.calls.WithLabelValues(method).Inc()
	m.latency.WithLabelValues(method).Observe(time.Since(start).Seconds())
	// Asking for the counter makes it show as 0, so that a rate is right at the first failure.
	errors := m.errors.WithLabelValues(method)
	if failed {
		errors.Inc()
	}
}

// Describe sends the descriptions of the calls' metrics.
func (m *Metrics) Describe(out chan<- *prometheus.Desc) {
	m.calls.Describe(out)
	m.errors.Describe(out)
	m.latency.Describe(out)
}

// Collect sends the calls' metrics.
func (m *Metrics) Collect(out chan<- prometheus.Metric) {
	m.calls.Collect(out)
	m.errors.Collect(out)
	m.latency.Collect(out)
}
