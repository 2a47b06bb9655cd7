package integration

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	healthapi "k8s.io/kubelet/pkg/apis/dra-health/v1"
	"sigs.k8s.io/yaml"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakekubelet"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

// draNode is a node with the DRA driver on it.
type draNode struct {
	*h.Node
	*h.Process
	t   *testing.T
	api *fakeapi.Server
}

// newDRANode returns a node on which the driver does not run yet.
func newDRANode(t *testing.T, host *fakehost.Host, cluster fakeapi.Options, config string) *draNode {
	return &draNode{t: t, api: fakeapi.StartWithNode(t, cluster), Node: h.NewNode(t, host, fakekubelet.Options{}, config)}
}

func startDRA(t *testing.T, host *fakehost.Host, cluster fakeapi.Options, config string, args ...string) *draNode {
	d := newDRANode(t, host, cluster, config)
	d.Process = d.startDriver(args...)
	return d
}

func (d *draNode) startDriver(args ...string) *h.Process {
	return d.Start(draBinary, append([]string{"--node-name", h.NodeName, "--kubeconfig", d.api.Kubeconfig}, args...)...)
}

func (d *draNode) waitForDevices(name string, want int) {
	d.t.Helper()
	h.Eventually(d.t, "devices of "+name, want, func() int { return len(d.api.Devices(name)) })
}

func (d *draNode) waitForEvent(text string) {
	d.t.Helper()
	h.Eventually(d.t, "an Event with "+text, true, func() bool {
		return strings.Contains(strings.Join(d.api.Events(), "\n"), text)
	})
}

func TestPublishedSlice(t *testing.T) {
	t.Parallel()
	host := fakehost.New(t)
	host.Add(fakehost.HCA{Name: "mlx5_0", Netdevs: []string{"ib0"}, Function: fakehost.Function{PCIeRoot: "pci0000:3a", NUMA: 1}})
	host.Add(fakehost.HCA{Name: "mlx5_1", Netdevs: []string{"ib1"}, Function: fakehost.Function{PCIeRoot: "pci0000:3a", Device: "101b"}})
	d := startDRA(t, host, fakeapi.Options{}, "configList: [{resourcePrefix: mellanox, resourceName: hca_a, rdmaHcaMax: 1000, devices: [ib0, ib1]}]")
	d.waitForDevices("hca_a", 1)
	got, err := yaml.Marshal(d.api.Slices()[0].Spec)
	h.Must(t, err)
	want, err := os.ReadFile("testdata/slice.yaml")
	h.Must(t, err)
	h.Equal(t, "slice", string(want), string(got))
}

func TestLayouts(t *testing.T) {
	t.Parallel()
	const config = "configList: [{resourceName: a, rdmaHcaMax: 1000}, {resourceName: each, rdmaHcaMax: 3, perHCA: true}]"
	for name, test := range map[string]struct {
		cluster       fakeapi.Options
		args          string
		devices, each int
		log           string
	}{
		"1.37":              {fakeapi.Options{}, "", 1, 2, "layout=capacity"},
		"1.35, gate on":     {fakeapi.Options{Version: "v1.35.1-eks-abc"}, "", 1, 2, "layout=capacity"},
		"1.35, gate off":    {fakeapi.Options{Version: "v1.35.1", NoCapacity: true}, "", 128, 0, "layout=slots"},
		"1.34, gate on":     {fakeapi.Options{Version: "v1.34.3"}, "", 128, 0, "offers 128 of its 1000 shares"},
		"slots":             {fakeapi.Options{}, "--layout=slots --max-slots=70", 70, 0, "rdma/each is left out"},
		"capacity, no gate": {fakeapi.Options{NoCapacity: true}, "--layout=capacity", 128, 0, "published as slots"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := startDRA(t, fakehost.IB(t, 2), test.cluster, config, strings.Fields(test.args)...)
			d.waitForDevices("a", test.devices)
			d.waitForDevices("each", test.each)
			d.WaitForLog(test.log)
			h.Eventually(t, "the metric", fmt.Sprint(d.api.Shares("a")), func() string { return d.Metric(`pool_shares{pool="rdma/a"}`) })
			for _, slice := range d.api.Slices() {
				if len(slice.Spec.Devices) > 64 {
					t.Errorf("%d devices in a slice", len(slice.Spec.Devices))
				}
			}
		})
	}
}

func TestDRAHealth(t *testing.T) {
	t.Parallel()
	for name, whileDown := range map[string][]string{"taints": {"shared.dra.rdma/unhealthy:NoSchedule"}, "no taints": nil} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := startDRA(t, fakehost.IB(t, 1), fakeapi.Options{NoTaints: whileDown == nil}, h.Rails(1, 5))
			d.WaitForStatus("/readyz", 200)
			stream, err := healthapi.NewDRAResourceHealthClient(d.Kubelet.Plugin(api.DriverName).Conn).NodeWatchResources(t.Context(), &healthapi.NodeWatchResourcesRequest{})
			h.Must(t, err)
			expect := func(health string, taints []string) {
				t.Helper()
				h.Eventually(t, "the stream", "shared-0 "+health, func() string {
					report, err := stream.Recv()
					h.Must(t, err)
					device := report.GetDevices()[0]
					return fmt.Sprint(device.GetDevice().GetDeviceName(), " ", device.GetHealth(), device.GetMessage())
				})
				h.Eventually(t, "the devices' taints", taints, func() (got []string) {
					for _, device := range d.api.Devices("rail0") {
						got = append(got, "")
						for _, taint := range device.Taints {
							got[0] += taint.Key + ":" + string(taint.Effect)
						}
					}
					return got
				})
			}
			expect("HEALTHY", []string{""})
			d.Host.SetState("mlx5_0", fakehost.Init)
			expect("UNHEALTHYrequireActive is any, and mlx5_0 port 1 is INIT", whileDown)
			h.Equal(t, "Prepare ignores health", firstHCA, d.prepare(d.claimFor("shared-0"))[0])
			d.Host.SetState("mlx5_0", fakehost.Active)
			expect("HEALTHY", []string{""})
			d.Host.Remove("mlx5_0")
			expect("UNHEALTHYthe host has no HCA", nil)
		})
	}
}

func TestEventsOnTheNode(t *testing.T) {
	t.Parallel()
	d := startDRA(t, fakehost.IB(t, 2), fakeapi.Options{}, h.Rails(2, 5))
	d.waitForDevices("rail1", 1)
	for i, step := range []struct {
		cause func()
		want  string
	}{
		{func() { d.Host.Remove("mlx5_1") }, "Node node-1 RDMAPoolEmpty: pool rdma/rail1 is empty: ifNames wants ib1, found ib0"},
		{func() { d.Host.SetState("mlx5_0", fakehost.Down) }, "Node node-1 RDMAPoolUnhealthy: pool rdma/rail0 is unhealthy"},
		{func() { d.SetConfig("{") }, "Node node-1 RDMAConfigRejected: " + d.ConfigFile + ": line "},
	} {
		step.cause()
		h.Eventually(t, "events", i+1, func() int { return len(d.api.Events()) })
		h.Contains(t, d.api.Events()[i], step.want)
	}
}

func TestDRAOutlastsItsPeers(t *testing.T) {
	t.Parallel()
	d := startDRA(t, fakehost.IB(t, 1), fakeapi.Options{Down: true}, h.Rails(1, 5))
	d.WaitForLog("Cannot choose a layout")
	d.WaitForLog("Registered with the kubelet")
	d.WaitForStatus("/healthz", 200)
	d.WaitForStatus("/readyz", 503)
	d.api.SetDown(false)
	d.waitForDevices("rail0", 1)
	d.WaitForStatus("/readyz", 200)

	d.api.SetDown(true)
	d.SetConfig(h.Rails(1, 6))
	d.WaitForLog("shares=6")
	d.api.SetDown(false)
	h.Eventually(t, "shares after an outage", 6, func() int { return d.api.Shares("rail0") })

	d.Kubelet.Stop()
	d.WaitForStatus("/readyz", 503)
	d.WaitForStatus("/healthz", 200)
	d.api.DeleteSlices()
	d.Kubelet.Resume()
	d.waitForDevices("rail0", 1)
	d.WaitForStatus("/readyz", 200)

	h.Must(t, os.Remove(d.Kubelet.Root+"/plugins_registry/shared.dra.rdma-reg.sock"))
	h.Eventually(t, "registrations", 3, func() int { return strings.Count(d.Log(), "Registered with the kubelet") })

	writes := d.api.Writes()
	h.Equal(t, "exit status", 0, d.Stop(syscall.SIGTERM))
	h.Equal(t, "CDI files after the exit", []string{"shared.dra.rdma-dra.json"}, fileNames(d.CDIDir))
	d.startDriver().WaitForStatus("/readyz", 200)
	h.Equal(t, "API writes over a restart", writes, d.api.Writes())
}

func TestRefusedSlicesAreNoSecret(t *testing.T) {
	t.Parallel()
	d := startDRA(t, fakehost.IB(t, 1), fakeapi.Options{}, h.Rails(1, 5))
	d.waitForDevices("rail0", 1)
	d.api.Refuse(http.StatusForbidden, "(POST|PUT) .*/resourceslices")
	d.SetConfig(h.Rails(1, 6))
	h.Eventually(t, "/readyz names the cause", true, func() bool {
		code, body := d.Probe("/readyz")
		return code == 503 && strings.Contains(body, "the server says no")
	})
	h.Eventually(t, "events", 1, func() int { return len(d.api.Events()) })
	h.Contains(t, d.api.Events()[0], "RDMASlicesRefused", "the server says no")
	d.api.Allow()
	d.WaitForStatus("/readyz", 200)
	h.Equal(t, "shares", 6, d.api.Shares("rail0"))
}

func TestDRARegistersAgainAfterARefusal(t *testing.T) {
	t.Parallel()
	d := &draNode{t: t, api: fakeapi.StartWithNode(t, fakeapi.Options{}), Node: h.NewNode(t, fakehost.IB(t, 1), fakekubelet.Options{Refusals: 1}, h.Rails(1, 5))}
	p := d.startDriver()
	p.WaitForStatus("/readyz", 200)
	h.Contains(t, p.Log(), "refused the registration: not now")
}

func TestPlaceholdersFollowADevicePlugin(t *testing.T) {
	t.Parallel()
	d := newDRANode(t, fakehost.IB(t, 3), fakeapi.Options{}, h.Rails(3, 5))
	none := resource.MustParse("0")
	some := resource.MustParse("5")
	d.api.SetAllocatable(corev1.ResourceList{rail0: none, rail1: some})
	p := d.startDriver("--legacy-placeholders")
	sockets := func() int {
		names, _ := filepath.Glob(d.Kubelet.Root + "/plugins_registry/rdma-shared-*")
		return len(names)
	}
	allocatable(t, d.Node, rail0, 0)
	h.Equal(t, "placeholders while a device plugin serves rail1", 1, sockets())
	d.api.SetAllocatable(corev1.ResourceList{rail0: none, rail1: none})
	allocatable(t, d.Node, rail1, 0)
	h.Equal(t, "placeholders, and none for rail2, which no device plugin has served", 2, sockets())
	d.waitForDevices("rail0", 1)

	// On the way back, the legacy plugin starts before this driver is replaced.
	d.Start(legacyBinary)
	allocatable(t, d.Node, rail0, 5)
	p.WaitForStatus("/readyz", 200)
	h.Equal(t, "exit status", 0, p.Stop(syscall.SIGTERM))
	allocatable(t, d.Node, rail0, 5)
}

func TestLongNamesFit(t *testing.T) {
	t.Parallel()
	name := "A." + strings.Repeat("b_", 30) + "Z"
	node := strings.Repeat("n", 253)
	d := startDRA(t, fakehost.IB(t, 1), fakeapi.Options{}, fmt.Sprintf("configList: [{resourceName: %s, rdmaHcaMax: 1}, {resourcePrefix: %s, resourceName: x, rdmaHcaMax: 1}]",
		name, strings.Repeat("p", 65)), "--node-name", node)
	d.api.AddManifests("{apiVersion: v1, kind: Node, metadata: {uid: long, name: " + node + "}}")
	d.waitForDevices(name, 1)
	d.WaitForLog("shorten resourcePrefix")
	if slices.ContainsFunc(d.api.Slices(), func(s *resourceapi.ResourceSlice) bool { return len(s.Spec.Pool.Name) > 253 }) {
		t.Error("a pool's name is too long")
	}
}
