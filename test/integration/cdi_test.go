package integration

import (
	"os"
	"path/filepath"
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

// These are the nodes of mlx5_0 in a pool with no access, through DRA and through the legacy plugin.
const (
	firstHCA       = "rdma_cm uverbs0"
	firstHCALegacy = "issm0 rdma_cm umad0 uverbs0"
)

func TestALostCDIFileComesBack(t *testing.T) {
	withBoth(t, twoHCAs, h.Rails(1, 5), func(t *testing.T, s served) {
		s.WaitForStatus("/readyz", 200)
		files, err := filepath.Glob(s.CDIDir + "/*")
		h.Must(t, err)
		// A lost directory takes all files with it, and they come back one after another.
		contents := func() map[string]string {
			all := map[string]string{}
			for _, path := range files {
				all[path] = readFile(path)
			}
			return all
		}
		want := contents()
		for name, damage := range map[string]func(path, content string){
			"deleted":   func(path, _ string) { h.Must(t, os.Remove(path)) },
			"truncated": func(path, _ string) { h.Must(t, os.Truncate(path, 0)) },
			"cut short": func(path, _ string) { h.Must(t, os.Truncate(path, 100)) },
			"edited":    func(path, content string) { writeFile(t, path, strings.ReplaceAll(content, "uverbs0", "uverbs1")) },
			"gone with its directory": func(path, _ string) {
				h.Must(t, os.Rename(filepath.Dir(path), t.TempDir()+"/moved"))
			},
			"replaced by a FIFO": func(path, _ string) {
				h.Must(t, syscall.Mkfifo(s.CDIDir+"/fifo", 0o644))
				h.Must(t, os.Rename(s.CDIDir+"/fifo", path))
			},
		} {
			for _, path := range files {
				damage(path, want[path])
				h.Eventually(t, "the files after "+filepath.Base(path)+" was "+name, want, contents)
			}
		}
		h.Equal(t, "nodes", s.firstHCA, s.nodes())
		s.WaitForStatus("/readyz", 200)
	})
}

// readFile returns "" for anything but a plain file.
func readFile(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	data, _ := os.ReadFile(path)
	return string(data)
}

// heedingModes returns a program that runs binary so that a file's mode binds it even as root, as in the chart's pods.
func heedingModes(t *testing.T, binary string) string {
	if os.Getuid() != 0 {
		return binary
	}
	return script(t, "setpriv --pdeathsig=keep --inh-caps=-dac_override --bounding-set=-dac_override "+binary)
}

// swapUnderReadOnlyCDI makes the CDI directory read-only, and gives the nodes of ib0's HCA to ib1's, and the other
// way round. The HCA of ib2 keeps its nodes. It returns how to make the directory writable again.
func swapUnderReadOnlyCDI(t *testing.T, n *h.Node, p *h.Process) (repair func()) {
	h.Must(t, os.Chmod(n.CDIDir, 0o555))
	repair = func() { h.Must(t, os.Chmod(n.CDIDir, 0o755)) }
	t.Cleanup(repair)
	for _, node := range []string{"infiniband_verbs/uverbs", "infiniband_mad/umad", "infiniband_mad/issm"} {
		n.Host.Write("/sys/class/"+node+"0/ibdev", "mlx5_1")
		n.Host.Write("/sys/class/"+node+"1/ibdev", "mlx5_0")
	}
	h.Must(t, p.Process.Signal(syscall.SIGHUP))
	waitUntilUnready(t, p, "pool rdma/rail0 cannot be handed out", "permission denied")
	return repair
}

func TestPrepareNeverGivesAnotherHCA(t *testing.T) {
	t.Parallel()
	d := newDRANode(t, fakehost.IB(t, 3), fakeapi.Options{}, h.Rails(3, 5))
	d.Process = d.Start(heedingModes(t, draBinary), "--node-name", h.NodeName, "--kubeconfig", d.api.Kubeconfig)
	d.WaitForStatus("/readyz", 200)
	repair := swapUnderReadOnlyCDI(t, d.Node, d.Process)

	h.Contains(t, d.prepareNow(d.claimFor("shared-0"))[0], "does not give the nodes of pool rdma/rail0", "permission denied")
	h.Eventually(t, "untainted shares of rail0", 0, func() int { return d.api.Shares("rail0") })
	h.Equal(t, "shares of the pool whose nodes are as before", 5, d.api.Shares("rail2"))
	d.waitForEvent("RDMACDIUnusable")

	stream, err := healthapi.NewDRAResourceHealthClient(d.Kubelet.Plugin(api.DriverName).Conn).NodeWatchResources(t.Context(), &healthapi.NodeWatchResourcesRequest{})
	h.Must(t, err)
	d.Host.SetState("mlx5_2", fakehost.Down)
	h.Eventually(t, "health goes on", true, func() bool {
		report, err := stream.Recv()
		h.Must(t, err)
		return strings.Contains(report.String(), "mlx5_2 port 1 is DOWN")
	})
	h.Eventually(t, "untainted shares of rail2", 0, func() int { return d.api.Shares("rail2") })

	repair()
	h.Equal(t, "nodes", "rdma_cm uverbs1", d.prepare(d.claimFor("shared-0"))[0])
	h.Eventually(t, "shares of rail0", 5, func() int { return d.api.Shares("rail0") })
}

func TestAllocateNeverGivesAnotherHCA(t *testing.T) {
	t.Parallel()
	n := h.NewNode(t, fakehost.IB(t, 3), fakekubelet.Options{}, h.Rails(3, 5))
	p := n.Start(heedingModes(t, legacyBinary), "--use-cdi", "--report-health")
	p.WaitForStatus("/readyz", 200)
	repair := swapUnderReadOnlyCDI(t, n, p)

	h.Contains(t, allocated(n, rail0), "does not give the nodes of pool rdma/rail0", "permission denied")
	allocatable(t, n, rail0, 0)
	h.Equal(t, "pool_healthy", "0", p.Metric(`pool_healthy{pool="rdma/rail0"}`))
	_, err := n.Kubelet.Allocate("rdma/rail2", "0")
	h.Must(t, err)
	n.Host.SetState("mlx5_2", fakehost.Down)
	allocatable(t, n, "rdma/rail2", 0)

	repair()
	allocatable(t, n, rail0, 5)
	response, err := n.Kubelet.Allocate(rail0, "0")
	h.Must(t, err)
	h.Equal(t, "nodes", "issm1 rdma_cm umad1 uverbs1", injected(n.CDIDir, response.GetCdiDevices()[0].GetName()))
}

func TestPrepareWaitsForALostFile(t *testing.T) {
	t.Parallel()
	d := startDRA(t, fakehost.IB(t, 1), fakeapi.Options{}, h.Rails(1, 5))
	d.WaitForStatus("/readyz", 200)
	h.Must(t, os.Remove(d.CDIDir+"/shared.dra.rdma-dra.json"))
	h.Equal(t, "nodes", firstHCA, d.prepareNow(d.claimFor("shared-0"))[0])
}
