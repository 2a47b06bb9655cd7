//go:build lab

package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rdma-shared/rdma-shared-driver/test/checkout"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakekubelet"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeruntime"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

// local runs a program on this machine, in dir.
func local(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(interrupted, program, args...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s %v: %v\n%s", program, args, err, out)
	}
	return string(out)
}

// listenOn starts a server on a free loopback address, which it gets in place of ADDRESS, and returns that.
func listenOn(t *testing.T, dir, program string, args ...string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	h.Must(t, err)
	address := listener.Addr().String()
	listener.Close()
	cmd := exec.CommandContext(interrupted, program, strings.Fields(strings.ReplaceAll(strings.Join(args, " "), "ADDRESS", address))...)
	cmd.Dir = dir
	h.Must(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	return address
}

// startPrometheus runs one with the rules.yaml in dir and one scrape job. It returns a function that counts a query's series.
func startPrometheus(t *testing.T, dir, job, interval string) func(query string) int {
	const config = "{global: {scrape_interval: %s, evaluation_interval: %[1]s}, rule_files: [rules.yaml], scrape_configs: [{job_name: pods, %s}]}"
	h.Must(t, os.WriteFile(dir+"/prometheus.yml", fmt.Appendf(nil, config, interval, job), 0o644))
	address := listenOn(t, dir, checkout.Cached("prometheus/usr/bin/prometheus"), "--config.file=prometheus.yml --storage.tsdb.path=data --web.listen-address=ADDRESS")
	return func(query string) int {
		out, _ := exec.Command(checkout.Cached("prometheus/usr/bin/promtool"), "query", "instant", "http://"+address, query).Output()
		return strings.Count(string(out), " => ")
	}
}

type custom[Spec any] struct {
	metav1.TypeMeta
	Metadata metav1.ObjectMeta
	Spec     Spec
}

type podMonitor struct {
	Selector            metav1.LabelSelector
	PodMetricsEndpoints []struct {
		Interval    string
		HonorLabels bool
		Relabelings json.RawMessage
	}
}

// checkRunbook checks that each alert links to a heading of the runbook.
func checkRunbook(t *testing.T, rules json.RawMessage) {
	var spec struct {
		Groups []struct {
			Rules []struct {
				Alert       string
				Annotations map[string]string
			}
		}
	}
	h.Must(t, json.Unmarshal(rules, &spec))
	runbook, err := os.ReadFile(checkout.Path("docs/runbook.md"))
	h.Must(t, err)
	for _, rule := range spec.Groups[0].Rules {
		h.Equal(t, "the link", "docs/runbook.md#"+strings.ToLower(rule.Alert), rule.Annotations["runbook_url"])
		h.Contains(t, string(runbook), "\n## "+rule.Alert+"\n")
	}
}

// A real Prometheus scrapes the real binary through the PodMonitor's relabelings, and answers every query of
// the dashboard and the alerts. The host is made up, because soft-RoCE has no byte counters.
func TestMonitoring(t *testing.T) {
	host := fakehost.IB(t, 2)
	// mlx5_2 is ACTIVE, and bad in every other way.
	bad := host.Add(fakehost.HCA{Name: "mlx5_2"})
	host.SetRate("mlx5_2", 50)
	host.SetPCIe(bad, fakehost.Link{Speed: 16, Width: 8}, fakehost.Link{Speed: 16, Width: 16})
	host.SetPCIe(path.Dir(bad), fakehost.Link{Speed: 16, Width: 8}, fakehost.Link{Speed: 16, Width: 16})
	for _, counter := range []string{"counters/link_downed", "counters/symbol_error"} {
		host.SetPort("mlx5_2", counter, "7")
	}
	for _, counter := range []string{"hw_counters/local_ack_timeout_err", "hw_counters/np_cnp_sent", "counters/port_xmit_packets"} {
		host.SetPort("mlx5_0", counter, "0")
	}
	for _, counter := range []string{"port_rcv_data", "port_xmit_data", "symbol_error"} {
		host.Write("/sys/class/infiniband/mlx5_0/ports/1/counters/"+counter, "1")
	}
	host.SetState("mlx5_1", fakehost.Down)
	n := h.NewNode(t, host, fakekubelet.Options{}, h.Rails(3, 5)+`  - {resourceName: one, rdmaHcaMax: 1, devices: [ib0], podLimits: {handles: 4, objects: 10}}
  - {resourceName: all, rdmaHcaMax: 5, selectors: {vendors: [15b3]}}
exclude: {}`)
	runtime := fakeruntime.New(t).Start()
	fakeruntime.ServePodResources(t, n.Kubelet.Root).Grant("busy", []string{"rdma/one"}, nil)
	host.Write("/sys/fs/cgroup/cgroup.controllers", "rdma")
	fakeruntime.AddCgroup(host, "busy", "mlx5_0")
	host.Write(fakeruntime.Cgroup("busy")+"/rdma.current", "mlx5_0 hca_handle=1 hca_object=9")
	runtime.Create(fakeruntime.Container("busy", "uverbs0"))
	// That container has missed its memlock, unless the runtime's limit is high. The plugin takes its own for the runtime's.
	launcher := t.TempDir() + "/launch"
	h.Must(t, os.WriteFile(launcher, []byte("#!/bin/sh\nulimit -l 64\nexec \"$PLUGIN\" \"$@\"\n"), 0o755))
	t.Setenv("PLUGIN", checkout.Cached("image/linux-amd64/legacy-plugin"))
	plugin := n.Start(launcher, "--pod-metrics", "--nri-socket", runtime.Socket)
	plugin.WaitForStatus("/readyz", 200)
	_, err := n.Kubelet.Allocate("rdma/rail0", "0")
	h.Must(t, err)
	n.SetConfig("{")

	_, port, _ := strings.Cut(plugin.Address(), ":")
	manifests, err := h.Render("", "-f", checkout.Path("demo/monitoring/values.yaml"), "--set", "legacy.port="+port+",check.schedule=@daily,check.image=any")
	h.Must(t, err)
	dir := t.TempDir()
	promtool := checkout.Cached("prometheus/usr/bin/promtool")
	rules := h.Objects[custom[json.RawMessage]](t, manifests, "PrometheusRule")[0].Spec
	h.Must(t, os.WriteFile(dir+"/rules.yaml", rules, 0o644))
	h.Contains(t, local(t, dir, promtool, "check", "rules", "rules.yaml"), "15 rules found")
	checkRunbook(t, rules)
	local(t, dir, "cp", checkout.Path("test/e2e/testdata/alerts-over-time.yaml"), ".")
	local(t, dir, promtool, "test", "rules", "alerts-over-time.yaml")

	relabelings := h.Objects[custom[podMonitor]](t, manifests, "PodMonitor")[0].Spec.PodMetricsEndpoints[0].Relabelings
	series := startPrometheus(t, dir, fmt.Sprintf(`relabel_configs: %s, static_configs: [{targets: [127.0.0.1], labels: {
    __meta_kubernetes_pod_ip: 127.0.0.1, __meta_kubernetes_pod_node_name: node-1, __meta_kubernetes_pod_label_app_kubernetes_io_component: legacy}}]`,
		strings.NewReplacer("sourceLabels", "source_labels", "targetLabel", "target_label").Replace(string(relabelings))), "1s")

	// The counters rise only after Prometheus has seen them. Those of mlx5_0 are no errors of its link.
	h.Eventually(t, "scrapes", 1, func() int { return series("rdma_shared_build_info") })
	host.SetPort("mlx5_2", "counters/link_downed", "10")
	host.SetPort("mlx5_2", "counters/symbol_error", "90")
	host.SetPort("mlx5_0", "hw_counters/local_ack_timeout_err", "900")
	host.SetPort("mlx5_0", "hw_counters/np_cnp_sent", "90")
	for _, alert := range []string{
		`"RDMAPortDown",hca="mlx5_1",port="1"`, `"RDMAPortFlapping",hca="mlx5_2",port="1",alertstate="firing"`, `"RDMAPortSlow",hca="mlx5_2",port="1"`,
		`"RDMAPCIeDegraded",hca="mlx5_2"`, `"RDMALinkErrors",hca="mlx5_2",port="1"`, `"RDMAMemlockMissed"`,
		`"RDMAPoolNearlyFull",pool="rdma/one"`, `"RDMAPodNearItsLimit",namespace="default",pod="busy"`,
		`"RDMAPoolEmpty",pool="rdma/rail2"`, `"RDMAPoolUnhealthy",pool="rdma/rail1"`, `"RDMAConfigRejected"`, `"RDMAKeyIgnored"`,
		`"RDMARetransmissions",hca="mlx5_0",port="1"`, `"RDMAFabricCheckStale"`,
	} {
		h.Eventually(t, alert, 1, func() int { return series(`ALERTS{node="node-1",alertname=` + alert + "}") })
	}
	h.Equal(t, "alerts", 14, series("ALERTS"))
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	for _, configMap := range h.Objects[corev1.ConfigMap](t, manifests, "ConfigMap") {
		if text, ok := configMap.Data["rdma-shared-driver.json"]; ok {
			h.Must(t, json.Unmarshal([]byte(text), &dashboard))
		}
	}
	h.Equal(t, "panels", 18, len(dashboard.Panels))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			h.Eventually(t, target.Expr, true, func() bool { return series(strings.ReplaceAll(target.Expr, "$node", "node-1")) > 0 })
		}
	}
}
