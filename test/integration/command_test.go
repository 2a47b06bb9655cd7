package integration

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/test/checkout"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakekubelet"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

func TestBadStartsExitOne(t *testing.T) {
	t.Parallel()
	n := h.NewNode(t, fakehost.IB(t, 1), fakekubelet.Options{}, h.Rails(1, 5))
	bad := writeFile(t, t.TempDir()+"/bad.yaml", h.Rails(1, -1))
	common := []string{"--config-file", n.ConfigFile, "--host-root", n.Host.Root, "--kubelet-root-dir", n.Kubelet.Root, "--cdi-dir", n.CDIDir}
	dra := "--kubeconfig " + fakeapi.StartWithNode(t, fakeapi.Options{}).Kubeconfig + " --node-name n "
	for _, test := range []struct{ binary, args, want string }{
		{legacyBinary, "-config-file " + bad, bad + `: line 2: configList[0].rdmaHcaMax: "-1" is not allowed`},
		{draBinary, dra + "--config-file " + bad, "from 0 to 65536"},
		{legacyBinary, "--config-file " + bad + ".absent", "no such file"},
		{legacyBinary, "--use-cdi --cdi-dir " + bad, "--cdi-dir must be writable"},
		{legacyBinary, "--use-cdi true", `unknown argument "true"`},
		{legacyBinary, "--no-such-flag", "not defined"},
		{legacyBinary, "--log-level loud", "unknown level"},
		{legacyBinary, "--host-root " + bad, "an archive from inspect --capture"},
		{legacyBinary, "inspect -o xml", "unknown format"},
		{draBinary, "", "--node-name is required"},
		{draBinary, dra + "--layout wide", "unknown layout"},
		{draBinary, dra + "--kubelet-root-dir " + t.TempDir(), "--kubelet-root-dir must be the kubelet's root"},
	} {
		_, stderr, status := run(t, test.binary, append(common, strings.Fields(test.args)...)...)
		if status != 1 || !strings.Contains(stderr, test.want) {
			t.Errorf("%s: status %d, and %q lacks %q", test.args, status, stderr, test.want)
		}
	}
}

func TestVersionAndJSONLog(t *testing.T) {
	t.Parallel()
	stdout, _, _ := run(t, legacyBinary, "-v")
	h.Contains(t, stdout, "legacy-plugin ")
	n := h.NewNode(t, fakehost.IB(t, 1), fakekubelet.Options{}, h.Rails(2, 5))
	p := n.Start(legacyBinary, "--log-format=json", "--log-level=warn")
	allocatable(t, n, rail1, 0)
	var line struct{ Level, Reason string }
	h.Must(t, json.Unmarshal([]byte(p.Log()), &line))
	h.Equal(t, "the one line", "WARN RDMAPoolEmpty", line.Level+" "+line.Reason)
}

func TestInspect(t *testing.T) {
	t.Parallel()
	host := fakehost.IB(t, 1)
	host.Add(fakehost.HCA{Name: "efa_0", Function: fakehost.Function{Vendor: "1d0f", Device: "efa1", Driver: "efa", NUMA: -1}, LinkLayer: "Unknown", NoUmad: true})
	dir := t.TempDir()
	for _, binary := range []string{legacyBinary, draBinary} {
		for config, want := range map[string]int{h.Rails(1, 5): 0, "{": 1, h.Rails(2, 5): 2, h.Rails(1, 0): 2, "configList: [{resourceName: _}]": 2} {
			stdout, _, status := run(t, binary, "--host-root", host.Root, "inspect", "--config-file", writeFile(t, dir+"/config", config))
			h.Equal(t, "exit status for "+config, want, status)
			h.Contains(t, stdout, "efa_0   pf    0000:11:00.0  1d0f:efa1  efa        -        Unknown     100 Gb/sec  1:ACTIVE  -     uverbs1,rdma_cm")
		}
	}

	config := writeFile(t, dir+"/config", h.Rails(2, 5))
	want, err := os.ReadFile("testdata/inspect.json")
	h.Must(t, err)
	live, _, _ := run(t, legacyBinary, "inspect", "-o", "json", "--config-file", config, "--host-root", host.Root, "--capture", dir+"/file.tgz")
	h.Equal(t, "JSON", string(want), live)
	piped, _, _ := run(t, legacyBinary, "inspect", "--host-root", host.Root, "--capture", "-")
	for _, archive := range []string{dir + "/file.tgz", writeFile(t, dir+"/piped.tgz", piped)} {
		replayed, _, _ := run(t, legacyBinary, "inspect", "-o", "json", "--config-file", config, "--host-root", archive)
		h.Equal(t, "JSON of "+archive, live, replayed)
	}
}

func TestTheManualShowsWhatInspectPrints(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile(checkout.Path("docs/reference/inspect.md"))
	h.Must(t, err)
	example := regexp.MustCompile("(?s)\\$ go run ./cmd/legacy-plugin (inspect .*?)\n(.*?)exit status 2\n```").FindStringSubmatch(string(manual))
	if example == nil {
		t.Fatal("the README has no example")
	}
	stdout, _, status := run(t, legacyBinary, strings.Fields(example[1])...)
	h.Equal(t, "output", example[2], stdout)
	h.Equal(t, "exit status", 2, status)
}

func TestMetrics(t *testing.T) {
	t.Parallel()
	n := h.NewNode(t, fakehost.IB(t, 1), fakekubelet.Options{}, h.Rails(2, 5))
	const port = "/sys/class/infiniband/mlx5_0/ports/1/"
	p := n.Start(legacyBinary)
	allocatable(t, n, rail0, 5)
	allocatable(t, n, rail1, 0)
	_ = allocated(n, rail0)
	_ = allocated(n, rail1)
	// The counters appear after the scan, since they are read at each scrape.
	n.Host.Write(port+"counters/port_rcv_data", "10")
	n.Host.Write(port+"counters/symbol_error", "2")
	n.Host.Write(port+"hw_counters/out_of_buffer", "3")
	n.Host.Write(port+"hw_counters/lifespan", "12")
	for series, want := range map[string]string{
		`pool_shares{pool="rdma/rail0"}`: "5", `pool_shares{pool="rdma/rail1"}`: "0",
		`pool_healthy{pool="rdma/rail0"}`: "1", `pool_healthy{pool="rdma/rail1"}`: "0",
		`pool_hcas{pool="rdma/rail0"}`: "1", `pool_member{hca="mlx5_0",pool="rdma/rail0"}`: "1",
		`port_active{hca="mlx5_0",port="1"}`:                                      "1",
		`port_info{hca="mlx5_0",link_layer="InfiniBand",port="1",state="ACTIVE"}`: "1",
		`port_rate_bytes_per_second{hca="mlx5_0",port="1"}`:                       "1.25e+10",
		`port_receive_bytes_total{hca="mlx5_0",port="1"}`:                         "40",
		`port_counter_total{counter="symbol_error",hca="mlx5_0",port="1"}`:        "2",
		`port_counter_total{counter="out_of_buffer",hca="mlx5_0",port="1"}`:       "3",
		`port_counter_total{counter="lifespan",hca="mlx5_0",port="1"}`:            "",
		`calls_total{method="Allocate"}`:                                          "2",
		`call_errors_total{method="Allocate"}`:                                    "1",
		`call_duration_seconds_count{method="Allocate"}`:                          "2",
		`config_reloads_total{result="applied"}`:                                  "0",
	} {
		h.Equal(t, series, want, p.Metric(series))
	}
}

func TestTheManualShowsTheNetworkThatTheLabRuns(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile(checkout.Path("docs/reference/network.md"))
	h.Must(t, err)
	network, err := os.ReadFile(checkout.Path("demo/multus/network.yaml"))
	h.Must(t, err)
	_, definition, _ := strings.Cut(string(network), "apiVersion:")
	h.Contains(t, string(manual), "```yaml\napiVersion:"+definition+"```")
}

func TestTheDefaultAccessOfEachBinary(t *testing.T) {
	t.Parallel()
	root := fakehost.IB(t, 1).Root
	const pool = "{configList: [{resourceName: a, rdmaHcaMax: 1}]}"
	for _, test := range []struct{ config, dra, legacy string }{
		{pool, "verbs", "full"},
		{"config: " + pool, "verbs", "full"},
		{"{kind: ConfigMap, data: {config.json: '" + pool + "'}}", "verbs", "full"},
		{"configList: [{resourceName: a, rdmaHcaMax: 1, access: mad}]", "mad", "mad"},
		{readFile(checkout.Path("deployments/helm/rdma-shared-driver/values.yaml")), "verbs", "verbs"},
		{"mode: legacy", "verbs", "verbs"},
	} {
		file := writeFile(t, t.TempDir()+"/config", test.config)
		for binary, want := range map[string]string{draBinary: test.dra, legacyBinary: test.legacy} {
			stdout, stderr, _ := run(t, binary, "inspect", "--host-root", root, "--config-file", file)
			h.Contains(t, stdout+stderr, "shares, access "+want+",")
		}
	}
}
