package integration

import (
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	drapb "k8s.io/kubelet/pkg/apis/dra/v1"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

// notEvents matches all that the ClusterRole grants.
const notEvents = "/nodes|/resourceslices|/resourceclaims"

// notStarted returns a node whose driver waits for start.
func notStarted(t *testing.T, config string) (d *draNode, start func(args ...string)) {
	t.Parallel()
	d = newDRANode(t, fakehost.IB(t, 3), fakeapi.Options{}, config)
	return d, func(args ...string) { d.Process = d.startDriver(args...) }
}

func (d *draNode) owners() (uids []string) {
	for _, slice := range d.api.Slices() {
		uids = append(uids, string(slice.OwnerReferences[0].UID))
	}
	return uids
}

func TestANodeThatIsMadeAgainOwnsTheSlices(t *testing.T) {
	d, start := notStarted(t, h.Rails(1, 5))
	start()
	h.Eventually(t, "owners", []string{"first"}, d.owners)

	d.api.DeleteNode()
	waitUntilUnready(t, d.Process, `there is no Node "node-1"`)
	d.waitForEvent("RDMANodeMissing")
	h.Eventually(t, "shares", "0", func() string { return d.Metric(`pool_shares{pool="rdma/rail0"}`) })
	d.api.CreateNode("second")
	h.Eventually(t, "owners", []string{"second"}, d.owners)

	// The driver may see nothing but another UID.
	d.api.CreateNode("third")
	h.Eventually(t, "owners", []string{"third"}, d.owners)
	d.WaitForStatus("/readyz", 200)
}

func TestPlaceholdersFollowANodeThatIsMadeAgain(t *testing.T) {
	d, start := notStarted(t, h.Rails(3, 5))
	d.api.SetAllocatable(corev1.ResourceList{rail0: resource.MustParse("0")})
	start("--legacy-placeholders")
	allocatable(t, d.Node, rail0, 0)

	// The new Node lists neither pool. Only the kubelet's checkpoint tells of rail1.
	writeFile(t, d.Kubelet.Root+"/device-plugins/kubelet_internal_checkpoint", `{"Data": {"PodDeviceEntries": [{"ResourceName": "rdma/rail1"}]}}`)
	d.api.CreateNode("second")
	allocatable(t, d.Node, rail1, 0)
	h.Equal(t, "the placeholder from before", 0, d.Kubelet.Allocatable(rail0))
	h.Equal(t, "a pool that no device plugin has served", -1, d.Kubelet.Allocatable("rdma/rail2"))
}

func TestANodeNameThatIsNoNode(t *testing.T) {
	d, start := notStarted(t, h.Rails(1, 5))
	d.api.DeleteNode()
	start()
	waitUntilUnready(t, d.Process, `there is no Node "node-1"`, "--node-name")
	h.Equal(t, "slices", 0, len(d.api.Slices()))
}

func TestAFailedReadOfAClaimEndsReadiness(t *testing.T) {
	t.Parallel()
	for code, want := range map[int]string{
		http.StatusUnauthorized:       "401 Unauthorized: the server says no; delete the driver's pod",
		http.StatusForbidden:          "403 Forbidden: the server says no; restore the driver's RBAC",
		http.StatusServiceUnavailable: "so pods cannot start: 503 Service Unavailable",
	} {
		t.Run(http.StatusText(code), func(t *testing.T) {
			d, start := notStarted(t, h.Rails(1, 5))
			start()
			d.WaitForStatus("/readyz", 200)
			d.api.Refuse(code, notEvents)
			request := &drapb.NodePrepareResourcesRequest{Claims: []*drapb.Claim{{Namespace: "default", Name: "a", Uid: "a"}}}
			_, err := drapb.NewDRAPluginClient(d.Kubelet.Plugin(api.DriverName).Conn).NodePrepareResources(t.Context(), request)
			if err == nil {
				t.Fatal("Prepare worked")
			}
			status, body := d.Probe("/readyz")
			h.Equal(t, "/readyz", 503, status)
			h.Contains(t, body, "get a ResourceClaim", want)

			// No further pod is needed to find that the fault is over.
			d.api.Allow()
			d.WaitForStatus("/readyz", 200)
		})
	}
}

func TestAStartWithoutRBACNamesTheRefusal(t *testing.T) {
	t.Parallel()
	for _, layout := range []string{"auto", "capacity"} {
		t.Run(layout, func(t *testing.T) {
			d, start := notStarted(t, h.Rails(1, 5))
			d.api.Refuse(http.StatusForbidden, notEvents)
			start("--layout", layout)
			waitUntilUnready(t, d.Process, "the server says no")
			d.waitForEvent("RDMAAccessRefused: the API server does not let the driver get its Node: 403 Forbidden: the server says no")
			d.api.Allow()
			d.WaitForStatus("/readyz", 200)
			h.Equal(t, "shares", 5, d.api.Shares("rail0"))
		})
	}
}

func TestAPassingRefusalIsNoProblem(t *testing.T) {
	d, start := notStarted(t, h.Rails(1, 5))
	start()
	d.WaitForStatus("/readyz", 200)
	d.api.Refuse(http.StatusForbidden, notEvents)
	d.SetConfig(h.Rails(1, 6))
	h.Eventually(t, "a few refused writes", true, func() bool { return d.api.Refused.Load() >= 3 })
	status, _ := d.Get("/readyz")
	h.Equal(t, "/readyz", 200, status)
	d.api.Allow()
	h.Eventually(t, "shares", 6, func() int { return d.api.Shares("rail0") })
	h.Equal(t, "events", nil, d.api.Events())
	h.Equal(t, "problems in the log", 0, strings.Count(d.Log(), "Found a problem"))
}

func TestNothingCountsAsOfferedBeforeItIsPublished(t *testing.T) {
	t.Parallel()
	d := startDRA(t, fakehost.IB(t, 1), fakeapi.Options{Down: true}, h.Rails(2, 5))
	d.WaitForLog("Registered with the kubelet")
	h.Equal(t, "pool_shares", "0", d.Metric(`pool_shares{pool="rdma/rail0"}`))
	_, status := d.Probe("/status")
	h.Contains(t, status, `"pending": true`)
	d.api.SetDown(false)
	h.Eventually(t, "pool_shares", "5", func() string { return d.Metric(`pool_shares{pool="rdma/rail0"}`) })
	d.waitForEvent("RDMAPoolEmpty: pool rdma/rail1")
}
