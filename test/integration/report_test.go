package integration

import (
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"

	healthapi "k8s.io/kubelet/pkg/apis/dra-health/v1"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakekubelet"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

const perHCAPool = "configList: [{resourceName: each, rdmaHcaMax: 8, perHCA: true}]"

func TestStatusIsWhatInspectPrints(t *testing.T) {
	withBoth(t, twoHCAs, h.Rails(3, 5)+"  - {resourceName: each, rdmaHcaMax: 8, perHCA: true}", func(t *testing.T, s served) {
		s.WaitForStatus("/readyz", 200)
		want, _, _ := run(t, s.Path, "inspect", "-o", "json", "--config-file", s.ConfigFile, "--host-root", s.Host.Root)
		_, got := s.Probe("/status")
		h.Equal(t, "/status", want, got)
		h.Equal(t, "the metric of the problem", "1", s.Metric(`problems{reason="RDMAPoolEmpty"}`))
	})
}

func TestInspectSeesWhatTheFrontEndSees(t *testing.T) {
	t.Parallel()
	host := fakehost.IB(t, 3)
	for _, test := range []struct {
		binary, args, config, want string
		status                     int
	}{
		{draBinary, "", perHCAPool, "Pool rdma/each: 8 shares on each HCA, access verbs, healthy", 0},
		{draBinary, "--layout=slots", perHCAPool, "Pool rdma/each: LEFT OUT", 2},
		{draBinary, "--layout=slots -o json", perHCAPool, `"healthy": false`, 2},
		{legacyBinary, "", perHCAPool, "Pool rdma/each: LEFT OUT", 2},
		{draBinary, "--layout=slots --max-slots=3", h.Rails(1, 5), "offers 3 of its 5 shares", 0},
		{draBinary, "", "configList: [{resourcePrefix: " + strings.Repeat("p", 65) + ", resourceName: a, rdmaHcaMax: 1}]", "shorten resourcePrefix", 2},
		{draBinary, "--layout=wide", perHCAPool, "", 1},
	} {
		args := []string{"inspect", "--host-root", host.Root, "--config-file", writeFile(t, t.TempDir()+"/config", test.config)}
		stdout, _, status := run(t, test.binary, append(args, strings.Fields(test.args)...)...)
		h.Equal(t, "exit status with "+test.args, test.status, status)
		h.Contains(t, stdout, test.want)
	}
}

func TestAPerHCAPoolCountsTheSharesOfAllHCAs(t *testing.T) {
	t.Parallel()
	d := startDRA(t, fakehost.IB(t, 3), fakeapi.Options{}, perHCAPool)
	d.WaitForStatus("/readyz", 200)
	h.Equal(t, "pool_shares", "24", d.Metric(`pool_shares{pool="rdma/each"}`))
}

func TestACounterThatCannotBeReadIsLeftOut(t *testing.T) {
	withBoth(t, twoHCAs, h.Rails(2, 5), func(t *testing.T, s served) {
		const first, second = "/sys/class/infiniband/mlx5_0/ports/1/counters/", "/sys/class/infiniband/mlx5_1/ports/1/counters/"
		s.Host.Write(first+"link_downed", "N/A (no PMA)")
		h.Must(t, syscall.Mkfifo(s.Host.Root+first+"symbol_error", 0o644))
		s.Host.Write(second+"symbol_error", "2")
		s.WaitForStatus("/readyz", 200)

		scraped := make(chan string, 1)
		go func() { scraped <- scrape(s.Address()) }()
		h.Eventually(t, "scrapes that have ended", 1, func() int { return len(scraped) })
		metrics := <-scraped
		h.Equal(t, "the FIFO", "", h.Sample(metrics, `port_counter_total{counter="symbol_error",hca="mlx5_0",port="1"}`))
		h.Equal(t, "the text", "", h.Sample(metrics, `port_counter_total{counter="link_downed",hca="mlx5_0",port="1"}`))
		h.Equal(t, "the other port", "2", h.Sample(metrics, `port_counter_total{counter="symbol_error",hca="mlx5_1",port="1"}`))
		s.SetConfig(h.Rails(2, 6))
		s.waitForShares("rail0", 6)
	})
}

func TestScrapersThatStopReadingTimeOut(t *testing.T) {
	t.Parallel()
	// A Unix socket or a TCP connection takes a lot before a write blocks, so the scrape must be large.
	host := fakehost.IB(t, 1)
	n := h.NewNode(t, host, fakekubelet.Options{}, h.Rails(1, 5))
	for i := range 1000 {
		host.Write(fmt.Sprintf("/sys/class/infiniband/mlx5_0/ports/1/hw_counters/%0200d", i), "1")
	}
	p := n.Start(legacyBinary)
	p.WaitForStatus("/readyz", 200)
	dialer := net.Dialer{Control: func(_, _ string, conn syscall.RawConn) error {
		// A small window and small segments keep the server's send buffer small too.
		return conn.Control(func(fd uintptr) {
			_ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 1024)
			_ = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG, 128)
		})
	}}
	for range 4 {
		conn, err := dialer.Dial("tcp", p.Address())
		h.Must(t, err)
		defer conn.Close()
		_, err = fmt.Fprint(conn, "GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n")
		h.Must(t, err)
		_, err = conn.Read(make([]byte, 1))
		h.Must(t, err)
	}
	p.WaitForStatus("/metrics", 503)
	p.WaitForStatus("/metrics", 200)
}

func TestPoolsAreServedWhileAnotherProgramHasThePort(t *testing.T) {
	t.Parallel()
	other, err := net.Listen("tcp", "127.0.0.1:0")
	h.Must(t, err)
	defer other.Close()
	n := h.NewNode(t, fakehost.IB(t, 1), fakekubelet.Options{}, h.Rails(1, 5))
	socket := n.Kubelet.Root + "/probe.sock"
	p := n.Start(legacyBinary, "--http-address", other.Addr().String(), "--probe-socket", socket)
	allocatable(t, n, rail0, 5)
	p.WaitForLog("another program listens on " + other.Addr().String())

	probe := func(route string) string {
		stdout, stderr, status := run(t, probeBinary, "--socket", socket, route)
		return fmt.Sprint(status, " ", stdout, stderr)
	}
	h.Equal(t, "/readyz", "0 ok\n", probe("/readyz"))
	h.Contains(t, probe("/status"), "RDMAHTTPPortInUse")
	n.Kubelet.Stop()
	h.Eventually(t, "/readyz", "1 pool rdma/rail0 is not registered with the kubelet\n", func() string { return probe("/readyz") })

	other.Close()
	p.WaitForStatus("/healthz", 200)
	h.Equal(t, "exit status", 0, p.Stop(syscall.SIGTERM))
	h.Contains(t, probe("/healthz"), "1 the driver does not answer")
}

func TestTheLargestHealthReportFits(t *testing.T) {
	t.Parallel()
	host := fakehost.IB(t, 8)
	for i := range 8 {
		host.SetState(fmt.Sprint("mlx5_", i), fakehost.Down)
	}
	config := "configList:\n"
	for i := range 256 {
		config += fmt.Sprintf("  - {resourceName: pool%d, rdmaHcaMax: 128}\n", i)
	}
	for _, node := range []string{h.NodeName, strings.Repeat("n", 200)} {
		// Publishing all those slices would only slow the test down.
		d := startDRA(t, host, fakeapi.Options{Down: true}, config, "--layout=slots", "--node-name", node)
		d.WaitForLog("Registered with the kubelet")
		// The client has gRPC's default limit, as the kubelet's does.
		stream, err := healthapi.NewDRAResourceHealthClient(d.Kubelet.Plugin(api.DriverName).Conn).NodeWatchResources(t.Context(), &healthapi.NodeWatchResourcesRequest{})
		h.Must(t, err)
		unhealthy := map[string]bool{}
		h.Eventually(t, "unhealthy devices", 256*128, func() int {
			report, err := stream.Recv()
			h.Must(t, err)
			for _, device := range report.GetDevices() {
				if device.GetHealth() == healthapi.HealthStatus_UNHEALTHY {
					unhealthy[device.GetDevice().GetPoolName()+device.GetDevice().GetDeviceName()] = true
				}
			}
			return len(unhealthy)
		})
		d.Stop(syscall.SIGTERM)
	}
}

func TestOversizedInputIsRefused(t *testing.T) {
	t.Parallel()
	long := writeFile(t, t.TempDir()+"/config", "configList: [{resourceName: a, rdmaHcaMax: 1, devices: ["+strings.Repeat("x", 900_000)+"]}]")
	_, stderr, status := run(t, legacyBinary, "inspect", "--host-root", fakehost.IB(t, 1).Root, "--config-file", long)
	h.Equal(t, "exit status", 1, status)
	h.Contains(t, stderr, "line 1: configList[0].devices[0]", "the limit of 1024 bytes")
	text, err := os.ReadFile(long)
	h.Must(t, err)
	if _, err := h.Render(h.Values(string(text))); err == nil {
		t.Error("the chart takes it")
	}
}

func TestTheHostsPortKeepsTheReportToItself(t *testing.T) {
	const config = "configList: [{resourceName: rail0, rdmaHcaMax: 5, env: {A: an-admins-text}}]"
	withBoth(t, twoHCAs, config, func(t *testing.T, s served) {
		s.WaitForStatus("/readyz", 200)
		s.SetConfig("configList: [{resourceName: rail0, access: an-admins-typo}]")
		h.Eventually(t, "the config is rejected", "1", func() string { return s.Metric("config_rejected") })
		s.Kubelet.Stop()
		waitUntilUnready(t, s.Process, "kubelet")
		_, report := s.Probe("/status")
		h.Contains(t, report, "an-admins-text", "an-admins-typo")

		const remedy = `; an admin can run "kubectl rdma inspect NODE"` + "\n"
		for route, want := range map[string]string{
			"/status":         "404 the report is not on this port" + remedy,
			"/status?o=table": "404 the report is not on this port" + remedy,
			"/readyz":         "503 the driver is not ready" + remedy,
			"/healthz":        "200 ok\n",
		} {
			code, body := s.Get(route)
			h.Equal(t, route, want, fmt.Sprint(code, " ", body))
		}
		_, scrape := s.Get("/metrics")
		h.Equal(t, "the metrics have an admin's text", false, strings.Contains(scrape, "an-admins"))
	})
}
