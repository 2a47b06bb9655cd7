package metrics

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	corev1 "k8s.io/api/core/v1"

	"github.com/rdma-shared/rdma-shared-driver/internal/agent/loop"
	"github.com/rdma-shared/rdma-shared-driver/internal/fabricready"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
)

// reportCollector shows the report to Prometheus.
type reportCollector struct {
	plugin, version string
	loop            *loop.Loop
	current         func() *report.Report
	counters        *counterReader
}

// ReportHandler serves the metrics of the report, and those of more collectors. current returns the report as of now,
// or nil before the first scan.
func ReportHandler(loop *loop.Loop, current func() *report.Report, plugin, version string, more ...prometheus.Collector) http.Handler {
	registry := prometheus.NewRegistry()
	counters := &counterReader{source: host.Counters}
	registry.MustRegister(&reportCollector{plugin: plugin, version: version, loop: loop, current: current, counters: counters})
	registry.MustRegister(more...)
	// Few scrapes at a time bound the load on the HCAs' firmware. A compressor would cost a megabyte.
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4, DisableCompression: true})
}

// Describe sends nothing, which lets Collect send any metric.
func (*reportCollector) Describe(chan<- *prometheus.Desc) {}

// Collect reads the ports' counters afresh.
func (m *reportCollector) Collect(out chan<- prometheus.Metric) {
	s := sample{out: out}
	s.with("plugin", m.plugin).with("version", m.version).send("build_info", "Always 1.", 1)
	r := m.current()
	if r == nil {
		return
	}
	collectLoop(s, m.loop.Status())
	if m.loop.Node != nil {
		status, _ := m.loop.Node.Follow()
		collectCheck(s, fabricready.Of(status.Node))
	}
	collectProblems(s, r)
	collectHCAProblems(s, r)
	for _, p := range r.Pools {
		collectPool(s.with("pool", p.Name), p)
	}
	for _, hca := range r.Members {
		for _, port := range hca.Ports {
			s := s.with("hca", hca.Name).with("port", strconv.Itoa(port.Number))
			collectPort(s, host.Port(port))
			collectCounters(s, m.counters.read(m.loop.HostRoot, hca.Name, port.Number))
		}
	}
}

func collectLoop(s sample, status loop.Status) {
	s.send("config_rejected", "1 while the config file is broken and the last good one is served.", number(status.ConfigRejected))
	s.send("scans_total", "Scans of the host.", float64(status.Scans))
	const reloads = "Changes of the config file."
	s.with("result", "applied").send("config_reloads_total", reloads, float64(status.Reloads))
	s.with("result", "rejected").send("config_reloads_total", reloads, float64(status.Rejects))
}

// collectCheck sends nothing for a node that the scheduled check has never seen.
func collectCheck(s sample, condition *corev1.NodeCondition) {
	if condition == nil {
		return
	}
	for _, status := range []corev1.ConditionStatus{corev1.ConditionTrue, corev1.ConditionFalse, corev1.ConditionUnknown} {
		s.with("status", strings.ToLower(string(status))).send("fabric_ready", "1 for the status that the Node's condition RDMAFabricReady has.", number(condition.Status == status))
	}
	s.send("fabric_check_age_seconds", "The time since the scheduled check last wrote that condition.", time.Since(condition.LastHeartbeatTime.Time).Seconds())
}

func collectProblems(s sample, r *report.Report) {
	counts := map[string]float64{}
	for _, p := range r.Problems {
		counts[p.Reason]++
	}
	for reason, count := range counts {
		s.with("reason", reason).send("problems", "Problems that hold now. kubectl rdma inspect has their messages.", count)
	}
}

func collectHCAProblems(s sample, r *report.Report) {
	type place struct{ hca, port, reason string }
	counts := map[place]float64{}
	for _, p := range r.Problems {
		at := place{hca: p.HCA, reason: p.Reason}
		if p.Port != 0 {
			at.port = strconv.Itoa(p.Port)
		}
		if p.HCA != "" {
			counts[at]++
		}
	}
	for at, count := range counts {
		s.with("hca", at.hca).with("port", at.port).with("reason", at.reason).send("hca_problems", "Problems of one HCA or port that hold now.", count)
	}
}

func collectPool(s sample, p report.Pool) {
	s.send("pool_shares", "Shares on offer, taken or not. 0 if the pool is empty, left out or not published.", float64(p.Published()))
	s.send("pool_hcas", "HCAs in the pool.", float64(len(p.HCAs)))
	s.send("pool_healthy", "1 if new pods can get the pool, and it meets its requireActive and minActiveHCAs.", number(p.Healthy))
	for _, hca := range p.HCAs {
		s.with("hca", hca).send("pool_member", "1 for each HCA of the pool.", 1)
	}
}

func collectPort(s sample, port host.Port) {
	s.send("port_active", "1 if the port is ACTIVE.", number(port.Active()))
	s.with("state", port.State).with("link_layer", port.LinkLayer).send("port_info", "Always 1.", 1)
	s.send("port_flaps", "How often the link went down within the last hour, since the driver started.", float64(port.Flaps))
	if gigabits := port.Gigabits(); gigabits > 0 {
		s.send("port_rate_bytes_per_second", "The link's rate.", gigabits*1e9/8)
	}
}

func collectCounters(s sample, counters map[string]uint64) {
	// InfiniBand counts data in words.
	const wordBytes = 4
	for name, value := range counters {
		switch name {
		case "port_rcv_data":
			s.send("port_receive_bytes_total", "Bytes received.", wordBytes*float64(value))
		case "port_xmit_data":
			s.send("port_transmit_bytes_total", "Bytes sent.", wordBytes*float64(value))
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

// with returns a sample with one more label. It leaves s as it is.
func (s sample) with(name, value string) sample {
	s.names = append(slices.Clip(s.names), name)
	s.values = append(slices.Clip(s.values), strings.ToValidUTF8(value, "?"))
	return s
}

func (s sample) send(name, help string, value float64) {
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	s.out <- prometheus.MustNewConstMetric(prometheus.NewDesc(report.MetricPrefix+name, help, s.names, nil), kind, value, s.values...)
}

func number(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
