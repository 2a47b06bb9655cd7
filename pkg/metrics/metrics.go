// Package metrics shows the pools, the ports and the driver to Prometheus.
package metrics

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
)

const prefix = "rdma_shared_"

// Metrics are those of one process. They are safe for concurrent use.
type Metrics struct {
	calls, errors *prometheus.CounterVec
	latency       *prometheus.HistogramVec
}

// New returns metrics that have counted no call.
func New() *Metrics {
	method := []string{"method"}
	return &Metrics{
		calls:  prometheus.NewCounterVec(prometheus.CounterOpts{Name: prefix + "calls_total", Help: "Calls from the kubelet."}, method),
		errors: prometheus.NewCounterVec(prometheus.CounterOpts{Name: prefix + "call_errors_total", Help: "Calls that failed, also for just one claim."}, method),
		latency: prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: prefix + "call_duration_seconds", Help: "Time taken to answer a call.",
			Buckets: prometheus.ExponentialBuckets(0.0001, 4, 9)}, method),
	}
}

// Observe counts a call that began at start and has now ended.
func (m *Metrics) Observe(method string, start time.Time, failed bool) {
	m.calls.WithLabelValues(method).Inc()
	m.latency.WithLabelValues(method).Observe(time.Since(start).Seconds())
	m.errors.WithLabelValues(method).Add(number(failed))
}

// Handler serves the metrics. It reads the loop's status and the host's counters at each scrape.
func (m *Metrics) Handler(loop *pool.Loop, offered func(*pool.Pool) int, plugin, version string) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(m.calls, m.errors, m.latency, collector{loop, offered, plugin, version})
	// Few scrapes at a time bound the load on the HCAs' firmware. A compressor would cost a megabyte.
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4, DisableCompression: true})
}

type collector struct {
	loop            *pool.Loop
	offered         func(*pool.Pool) int
	plugin, version string
}

// Describe sends nothing, which lets Collect send any metric.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	status := c.loop.Status()
	s := sample{out: out}
	s.with("plugin", c.plugin).with("version", c.version).send("build_info", "Always 1.", 1)
	if status.State == nil {
		return
	}
	s.send("config_rejected", "1 while the config file is broken and the last good one is served.", number(status.ConfigRejected))
	s.send("scans_total", "Scans of the host.", float64(status.Scans))
	const reloads = "Changes of the config file."
	s.with("result", "applied").send("config_reloads_total", reloads, float64(status.Reloads))
	s.with("result", "rejected").send("config_reloads_total", reloads, float64(status.Rejects))

	for _, p := range status.State.Pools {
		s := s.with("pool", p.Name())
		s.send("pool_shares", "Shares on offer, taken or not. 0 if the pool is empty or left out.", float64(c.offered(&p)))
		s.send("pool_hcas", "HCAs in the pool.", float64(len(p.HCAs)))
		s.send("pool_healthy", "1 if the pool is not empty and meets its requireActive.", number(p.Healthy()))
		for _, hca := range p.HCAs {
			s.with("hca", hca.Name).send("pool_member", "1 for each HCA of the pool.", 1)
		}
	}
	for _, hca := range status.State.Members() {
		for _, port := range hca.Ports {
			c.collectPort(s.with("hca", hca.Name).with("port", strconv.Itoa(port.Number)), hca.Name, port)
		}
	}
}

func (c collector) collectPort(s sample, hca string, port host.Port) {
	s.send("port_active", "1 if the port is ACTIVE.", number(port.Active()))
	s.with("state", port.State).with("link_layer", port.LinkLayer).send("port_info", "Always 1.", 1)
	rate, _, _ := strings.Cut(port.Rate, " Gb/sec")
	if gigabits, err := strconv.ParseFloat(rate, 64); err == nil {
		s.send("port_rate_bytes_per_second", "The link's rate.", gigabits*1e9/8)
	}
	for name, value := range host.Counters(c.loop.HostRoot, hca, port.Number) {
		switch name {
		case "port_rcv_data": // Both count words of four bytes.
			s.send("port_receive_bytes_total", "Bytes received.", 4*float64(value))
		case "port_xmit_data":
			s.send("port_transmit_bytes_total", "Bytes sent.", 4*float64(value))
		default:
			s.with("counter", name).send("port_counter_total", "The port's other counters and hw_counters, by the kernel's names.", float64(value))
		}
	}
}

// sample is a set of labels, and where to send values that carry them.
type sample struct {
	out           chan<- prometheus.Metric
	names, values []string
}

func (s sample) with(name, value string) sample {
	n := len(s.names)
	return sample{s.out, append(s.names[:n:n], name), append(s.values[:n:n], strings.ToValidUTF8(value, "?"))}
}

func (s sample) send(name, help string, value float64) {
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	s.out <- prometheus.MustNewConstMetric(prometheus.NewDesc(prefix+name, help, s.names, nil), kind, value, s.values...)
}

func number(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
