package integration

import (
	"fmt"
	"os"
	"path"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakekubelet"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

const rail0, rail1 = "rdma/rail0", "rdma/rail1"

func allocatable(t *testing.T, n *h.Node, name string, want int) {
	t.Helper()
	h.Eventually(t, "allocatable "+name, want, func() int { return n.Kubelet.Allocatable(name) })
}

// allocated returns the nodes of an Allocate without CDI, or the error.
func allocated(n *h.Node, name string) string {
	response, err := n.Kubelet.Allocate(name, "0")
	if err != nil {
		return err.Error()
	}
	var nodes []string
	for _, device := range response.GetDevices() {
		nodes = append(nodes, path.Base(device.GetHostPath()))
	}
	return strings.Join(nodes, " ")
}

func TestLegacyServesPools(t *testing.T) {
	t.Parallel()
	n := h.NewNode(t, fakehost.IB(t, 3), fakekubelet.Options{}, `{"configList": [
		{"resourcePrefix": "mellanox", "resourceName": "a", "rdmaHcaMax": 1000, "devices": ["ib0", "ib1"], "access": "mad"},
		{"resourceName": "a", "rdmaHcaMax": 2, "devices": ["ib0", "ib1"]},
		{"resourceName": "empty", "rdmaHcaMax": 2, "devices": ["ib9"]},
		{"resourceName": "each", "rdmaHcaMax": 2, "perHCA": true},
		{"resourcePrefix": "example_prefix", "resourceName": "x", "rdmaHcaMax": 2}]}`)
	p := n.Start(legacyBinary)
	allocatable(t, n, "mellanox/a", 1000)
	allocatable(t, n, "rdma/a", 2)
	allocatable(t, n, "rdma/empty", 0)
	devices := n.Kubelet.Plugin("mellanox/a").Devices
	h.Equal(t, "first and last ID", "0 999", devices[0].GetID()+" "+devices[999].GetID())

	response, err := n.Kubelet.Allocate("mellanox/a", "7", "8")
	h.Must(t, err)
	var want, got []string
	for _, name := range strings.Fields("uverbs0 umad0 rdma_cm uverbs1 umad1") {
		want = append(want, fmt.Sprintf("/dev/infiniband/%s /dev/infiniband/%[1]s rwm", name))
	}
	for _, d := range response.GetDevices() {
		got = append(got, d.GetHostPath()+" "+d.GetContainerPath()+" "+d.GetPermissions())
	}
	h.Equal(t, "devices", want, got)
	h.Contains(t, allocated(n, "rdma/empty"), "pool rdma/empty is empty: ifNames wants ib9, found ib0, ib1, ib2")
	h.Contains(t, p.Log(), "pool rdma/each is left out", `example_prefix/x\" is left out`)
	h.Equal(t, "sockets", 3, len(fileNames(n.Kubelet.Root+"/plugins_registry")))
	h.Equal(t, "CDI files", nil, fileNames(n.CDIDir))
}

func TestLegacyFaults(t *testing.T) {
	t.Parallel()
	faults := map[string]func(*testing.T, *h.Node, *h.Process){
		"the kubelet restarts": func(t *testing.T, n *h.Node, _ *h.Process) {
			for range 3 {
				n.Kubelet.Stop()
				n.Kubelet.Resume()
				allocatable(t, n, rail0, 5)
			}
		},
		"the kubelet is down for a while": func(_ *testing.T, n *h.Node, p *h.Process) {
			n.Kubelet.Stop()
			p.WaitForStatus("/readyz", 503)
			p.WaitForLog("the kubelet hung up")
			p.WaitForStatus("/healthz", 200)
			n.Kubelet.Resume()
		},
		"the socket is deleted": func(t *testing.T, n *h.Node, _ *h.Process) {
			socket := n.Kubelet.Plugin(rail0).Socket
			h.Must(t, os.Remove(socket))
			h.Eventually(t, "the socket is back", true, func() bool { _, err := os.Stat(socket); return err == nil })
		},
		"a new pod starts, and the old one exits": func(t *testing.T, n *h.Node, old *h.Process) {
			next := n.Start(legacyBinary)
			next.WaitForLog("Registered")
			old.WaitForLog("another process has the socket")
			h.Equal(t, "exit status", 0, old.Stop(syscall.SIGTERM))
			next.WaitForStatus("/readyz", 200)
			h.Equal(t, "registrations of the old pod", 1, strings.Count(old.Log(), "Registered"))
		},
		"a new pod starts, and exits again": func(_ *testing.T, n *h.Node, old *h.Process) {
			next := n.Start(legacyBinary)
			old.WaitForLog("another process has the socket")
			next.Stop(syscall.SIGTERM)
			old.WaitForStatus("/readyz", 200)
		},
		"the plugin is killed": func(t *testing.T, n *h.Node, p *h.Process) {
			p.Stop(syscall.SIGKILL)
			allocatable(t, n, rail0, -1)
			n.Start(legacyBinary)
		},
	}
	for way, options := range map[string]fakekubelet.Options{"registry": {}, "kubelet.sock": {NoRegistry: true}} {
		start := func(t *testing.T, options fakekubelet.Options) (*h.Node, *h.Process) {
			t.Parallel()
			n := h.NewNode(t, fakehost.IB(t, 1), options, h.Rails(1, 5))
			p := n.Start(legacyBinary)
			allocatable(t, n, rail0, 5)
			p.WaitForStatus("/readyz", 200)
			return n, p
		}
		for name, fault := range faults {
			t.Run(way+"/"+name, func(t *testing.T) {
				n, p := start(t, options)
				fault(t, n, p)
				h.Eventually(t, "Allocate", "uverbs0 umad0 issm0 rdma_cm", func() string { return allocated(n, rail0) })
				allocatable(t, n, rail0, 5)
			})
		}
		t.Run(way+"/the kubelet refuses at first", func(t *testing.T) {
			options := options
			options.Refusals = 2
			_, p := start(t, options)
			h.Contains(t, p.Log(), "refused the registration: not now")
		})
	}
}

func TestLegacyLeavesAnUnwatchedRegistry(t *testing.T) {
	t.Parallel()
	n := h.NewNode(t, fakehost.IB(t, 1), fakekubelet.Options{IgnoreRegistry: true}, h.Rails(1, 5))
	n.Start(legacyBinary)
	allocatable(t, n, rail0, 5)
	h.Equal(t, "sockets in the registry", nil, fileNames(n.Kubelet.Root+"/plugins_registry"))
}

func TestLegacySignals(t *testing.T) {
	t.Parallel()
	n := h.NewNode(t, fakehost.IB(t, 1), fakekubelet.Options{}, h.Rails(1, 5))
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT} {
		p := n.Start(legacyBinary, "-use-cdi")
		allocatable(t, n, rail0, 5)
		h.Must(t, p.Process.Signal(syscall.SIGHUP))
		h.Eventually(t, "scans after SIGHUP", "2", func() string { return p.Metric("scans_total") })
		h.Equal(t, "exit status on "+signal.String(), 0, p.Stop(signal))
		allocatable(t, n, rail0, -1)
		h.Equal(t, "sockets", nil, fileNames(n.Kubelet.Root+"/plugins_registry"))
		h.Equal(t, "CDI files", 2, len(fileNames(n.CDIDir)))
	}
}

func TestLegacyHealth(t *testing.T) {
	t.Parallel()
	for flag, whileDown := range map[string]int{"--report-health=false": 5, "--report-health": 0} {
		t.Run(flag, func(t *testing.T) {
			t.Parallel()
			n := h.NewNode(t, fakehost.IB(t, 1), fakekubelet.Options{}, "periodicUpdateInterval: 0\n"+h.Rails(1, 5))
			p := n.Start(legacyBinary, flag)
			allocatable(t, n, rail0, 5)
			n.Host.SetState("mlx5_0", fakehost.Down)
			h.Eventually(t, "health", "0", func() string { return p.Metric(`pool_healthy{pool="rdma/rail0"}`) })
			allocatable(t, n, rail0, whileDown)
			h.Equal(t, "capacity", 5, len(n.Kubelet.Plugin(rail0).Devices))
			n.Host.SetState("mlx5_0", fakehost.Active)
			allocatable(t, n, rail0, 5)
		})
	}
}

func TestLegacyCDI(t *testing.T) {
	t.Parallel()
	n := h.NewNode(t, fakehost.IB(t, 3), fakekubelet.Options{}, `configList:
- {resourceName: rail0, rdmaHcaMax: 5, devices: [ib0, ib1], access: verbs}
- {resourceName: rail1, rdmaHcaMax: 5, devices: [ib1, ib2], access: mad}
- {resourceName: empty, rdmaHcaMax: 5, devices: [ib9]}`)
	spec := "{cdiVersion: 0.5.0, kind: %s, devices: [{name: %q, containerEdits: {env: [A=net-rdma]}}]}"
	writeFile(t, n.CDIDir+"/nvidia.com-gpu.json", fmt.Sprintf(spec, "nvidia.com/gpu", "0"))
	writeFile(t, n.CDIDir+"/nvidia.com_similar.yaml", fmt.Sprintf(spec, "nvidia.com/net-rdma-2", "0"))
	writeFile(t, n.CDIDir+"/nvidia.com_rail0.yaml", fmt.Sprintf(spec, "nvidia.com/net-rdma", "0000:11:00.0"))
	n.Start(legacyBinary, "--use-cdi")

	// One container asks for both pools, which overlap.
	var names []string
	annotations := map[string]string{}
	for _, pool := range []string{rail0, rail1} {
		allocatable(t, n, pool, 5)
		response, err := n.Kubelet.Allocate(pool, "0")
		h.Must(t, err)
		name := response.GetCdiDevices()[0].GetName()
		names = append(names, name)
		for key, value := range response.GetAnnotations() {
			annotations[key] = value
			h.Equal(t, "annotation", name, value)
		}
	}
	h.Equal(t, "annotations", 2, len(annotations))
	h.Equal(t, "stored name", "shared.dra.rdma/legacy=verbs_rail0-adfecfe9", names[0])
	h.Equal(t, "nodes", "rdma_cm umad1 umad2 uverbs0 uverbs1 uverbs2", injected(n.CDIDir, names...))
	h.Equal(t, "the original's name", "rdma_cm umad1 uverbs1", injected(n.CDIDir, "nvidia.com/net-rdma=0000:11:00.0"))
	others := []string{"nvidia.com-gpu.json", "nvidia.com_similar.yaml"}
	h.Equal(t, "files", append(others, "shared.dra.rdma-legacy.json", "shared.dra.rdma-original.json"), fileNames(n.CDIDir))

	n.Host.Remove("mlx5_0", "mlx5_1", "mlx5_2")
	h.Eventually(t, "files with no HCA left", others, func() []string { return fileNames(n.CDIDir) })
}

// The types of each API group cost memory, and one import of client-go's scheme links them all.
func TestLegacyLinksOnlyTheCoreTypes(t *testing.T) {
	t.Parallel()
	imports, stderr, _ := run(t, "go", "list", "-deps", "./cmd/legacy-plugin")
	h.Equal(t, "API groups"+stderr, []string{"k8s.io/api/core/v1"}, regexp.MustCompile(`k8s\.io/api/.*`).FindAllString(imports, -1))
}
