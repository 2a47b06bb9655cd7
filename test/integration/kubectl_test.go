package integration

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/test/checkout"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

const kubectlPools = `configList:
- {resourcePrefix: mellanox, resourceName: hca_a, rdmaHcaMax: 5, devices: [ib0], sharesMax: 3}
- {resourceName: rails, rdmaHcaMax: 2, perHCA: true}
- {resourceName: down, rdmaHcaMax: 2, devices: [ib2]}
- {resourceName: none, rdmaHcaMax: 2, devices: [ib9]}
`

// madeUpCluster returns the chart's objects, and node-1 with the real driver's slices. mlx5_1 is cordoned there, and
// mlx5_2 is down. On the tainted node-2 a device plugin serves mellanox/hca_a.
func madeUpCluster(t *testing.T) string {
	host := fakehost.IB(t, 3)
	host.SetState("mlx5_2", fakehost.Down)
	d := newDRANode(t, host, fakeapi.Options{}, kubectlPools)
	d.api.SetAnnotations(map[string]string{api.Cordon: "mlx5_1"})
	d.startDriver().WaitForStatus("/readyz", 200)

	const limited = `{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: default}, status: {phase: %s},
  spec: {nodeName: node-2, initContainers: [{resources: {limits: {mellanox/hca_a: 2}}}], containers: [{resources: {limits: {mellanox/hca_a: 1, example.com/gpu: 1}}}]}}`
	objects := []string{
		render(t, h.Values(kubectlPools)),
		`{apiVersion: v1, kind: Node, metadata: {name: node-1, annotations: {shared.dra.rdma/cordon: mlx5_1}}, status: {capacity: {mellanox/hca_a: 0}}}`,
		`{apiVersion: v1, kind: Node, metadata: {name: node-2}, spec: {taints: [{key: old, effect: NoSchedule}]},
  status: {capacity: {mellanox/hca_a: 3, example.com/gpu: 8}, allocatable: {mellanox/hca_a: 3}}}`,
		fmt.Sprintf(limited, "limited", "Running"), fmt.Sprintf(limited, "done", "Succeeded"),
	}
	for _, slice := range d.api.Slices() {
		slice = slice.DeepCopy()
		slice.TypeMeta = metav1.TypeMeta{APIVersion: "resource.k8s.io/v1", Kind: "ResourceSlice"}
		objects = append(objects, asJSON(t, slice))
	}
	scheduler := h.NewScheduler(h.Classes(t, kubectlPools))
	hold := func(namespace string, request resourceapi.DeviceRequest, pods ...string) {
		claim, err := scheduler.Try(t.Context(), d.api.Slices(), resourceapi.DeviceClaim{Requests: []resourceapi.DeviceRequest{request}})
		h.Must(t, err)
		scheduler.Hold(claim)
		claim.TypeMeta = metav1.TypeMeta{APIVersion: "resource.k8s.io/v1", Kind: "ResourceClaim"}
		claim.Namespace = namespace
		for _, pod := range pods {
			claim.Status.ReservedFor = append(claim.Status.ReservedFor, resourceapi.ResourceClaimConsumerReference{Resource: "pods", Name: pod})
		}
		objects = append(objects, asJSON(t, claim))
	}
	hold("default", h.Request("r", "hca-a.mellanox", 1, 3), "left", "right")
	hold("other", h.Request("r", "rails.rdma", 1, 0), "rail")
	return strings.Join(objects, "\n---\n")
}

func asJSON[T any](t *testing.T, object T) string {
	text, err := json.Marshal(object)
	h.Must(t, err)
	return string(text)
}

// serveLists returns the kubeconfig of a user who may not read the URLs that match forbidden.
func serveLists(t *testing.T, objects, forbidden string) string {
	return fakeapi.Start(t, objects, fakeapi.Options{Forbidden: forbidden}).Kubeconfig
}

func kubectlRDMA(t *testing.T, kubeconfig, args string) (stdout, stderr string, status int) {
	t.Helper()
	return run(t, kubectlBinary, append(strings.Fields(args), "--kubeconfig", kubeconfig)...)
}

// asTenant is what a user with rights in one namespace may not read.
const asTenant = `/v1/(nodes|pods|configmaps|resourceslices|resourceclaims|deviceclasses|devicetaintrules)[?]`

func TestKubectlStatusAndPods(t *testing.T) {
	t.Parallel()
	objects := madeUpCluster(t)
	admin := serveLists(t, objects, "")
	for _, args := range []string{"status mellanox/hca_a", "pods -A rdma/rails"} {
		stdout, _, _ := kubectlRDMA(t, admin, args)
		h.Contains(t, readFile(checkout.Path("docs/kubectl.md")), "$ kubectl rdma "+args+"\n"+stdout+"```")
	}
	stdout, stderr, _ := kubectlRDMA(t, admin, "status")
	h.Equal(t, "status", `POOL             NODES   SHARES   USED   FREE   NOT HEALTHY
mellanox/hca_a   2       8        5      3      <none>
rdma/down        1       2        0      0      node-1
rdma/none        1       0        0      0      node-1
rdma/rails       1       4        1      1      node-1

POOL             NODE     SHARES   USED   FREE   STATE       CORDON
mellanox/hca_a   node-1   5        3      2      healthy     mlx5_1
mellanox/hca_a   node-2   3        2      1      healthy     <none>
rdma/down        node-1   2        0      0      unhealthy   mlx5_1
rdma/none        node-1   0        0      0      empty       mlx5_1
rdma/rails       node-1   4        1      1      unhealthy   mlx5_1
`, stdout+stderr)

	stdout, _, _ = kubectlRDMA(t, admin, "status mellanox/hca_a --node node-2 -o json")
	h.Equal(t, "JSON", `{"pools":[{"name":"mellanox/hca_a","node":"node-2","shares":3,"used":2,"free":1,"healthy":true,"state":"healthy",`+
		`"through":{"legacy":{"shares":3,"used":2,"free":1}}}]}`, strings.Join(strings.Fields(stdout), ""))

	stdout, _, _ = kubectlRDMA(t, admin, "pods -A --node node-1 -o wide")
	h.Equal(t, "pods", `NAMESPACE   POD     POOL             SHARES   NODE     HCAS     THROUGH   CLAIM
default     left    mellanox/hca_a   3        node-1   mlx5_0   dra       claim-1
default     right   mellanox/hca_a   3        node-1   mlx5_0   dra       claim-1
other       rail    rdma/rails       1        node-1   mlx5_0   dra       claim-2
`, stdout)

	stdout, stderr, status := kubectlRDMA(t, serveLists(t, objects, "/v1/resourceclaims[?]"), "status -o yaml rdma/rails")
	h.Equal(t, "exit status without the claims", 0, status)
	h.Equal(t, "a count that is not known", false, strings.Contains(stdout, "used"))
	h.Contains(t, stderr, `you may not "list resourceclaims.resource.k8s.io --all-namespaces"`)

	tenant := serveLists(t, objects, asTenant)
	stdout, stderr, _ = kubectlRDMA(t, tenant, "pods")
	h.Contains(t, stdout+stderr, "left    mellanox/hca_a   3        node-1   <unknown>", `you may not "list nodes"`)
	_, stderr, status = kubectlRDMA(t, tenant, "status")
	h.Equal(t, "a tenant's exit status", 1, status)
	h.Contains(t, stderr, `you may not "list resourceslices.resource.k8s.io"`)

	completer := t.TempDir() + "/kubectl_complete-rdma"
	h.Must(t, os.Symlink(kubectlBinary, completer))
	stdout, _, _ = run(t, completer, "pods", "--kubeconfig", admin, "rdma/r")
	h.Equal(t, "completion", "rdma/rails\n:4\n", stdout)
}

func TestKubectlNamesThatMatchNothing(t *testing.T) {
	t.Parallel()
	unserved := render(t, h.Values("configList: [{resourceName: efa, rdmaHcaMax: 1}]"))
	objects := madeUpCluster(t) + "\n---\n" + unserved
	for _, test := range []struct {
		args, forbidden string
		status          int
		words           string
	}{
		{"status rdma/rials", "", 1, `there is no pool "rdma/rials"; did you mean rdma/rails?`},
		{"status -o json rdma/rails hca_a", "", 1, "did you mean mellanox/hca_a?"},
		{"pods -A rdma/rials", "", 1, "did you mean rdma/rails?"},
		{"status --node node-3", "", 1, `there is no node "node-3"`},
		{"pods --node node-3", "", 1, `there is no node "node-3"`},
		{"status", "", 0, "no node offers rdma/efa."},
		{"status rdma/efa", "", 0, "no node offers rdma/efa."},
		{"pods -A rdma/none", "", 0, "No pod holds a pool."},
		// A tenant cannot know which pools there are.
		{"pods rdma/rials", asTenant, 0, "No pod holds a pool in default namespace."},
	} {
		_, stderr, status := kubectlRDMA(t, serveLists(t, objects, test.forbidden), test.args)
		h.Equal(t, "exit status of "+test.args, test.status, status)
		h.Contains(t, stderr, test.words)
	}
}

func TestKubectlTakesTheOIDCAuthProvider(t *testing.T) {
	t.Parallel()
	// The token is good until the year 2286, so its issuer is never asked.
	token := "e30." + base64.RawURLEncoding.EncodeToString([]byte(`{"exp": 9999999999}`)) + ".unsigned"
	user := fmt.Sprintf("auth-provider: {name: oidc, config: {idp-issuer-url: unused, client-id: test, id-token: %s}}", token)
	server := fakeapi.Start(t, "{apiVersion: v1, kind: Node, metadata: {name: node-1}, status: {capacity: {rdma/ib: 1}}}", fakeapi.Options{User: user, Token: token})
	stdout, stderr, _ := kubectlRDMA(t, server.Kubeconfig, "status")
	h.Contains(t, stdout+stderr, "rdma/ib   node-1")
}

// kubectl rdma would take no pod of the chart for the driver if the chart lost one of the marks that it looks for.
func TestKubectlTrustsTheChartsPods(t *testing.T) {
	t.Parallel()
	manifests := render(t, h.Values(kubectlPools)+"mode: both\n")
	for _, daemonSet := range h.Objects[appsv1.DaemonSet](t, manifests, "DaemonSet") {
		pod := corev1.Pod{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: daemonSet.Spec.Template.ObjectMeta, Spec: daemonSet.Spec.Template.Spec}
		pod.Name = daemonSet.Name
		pod.Namespace = daemonSet.Namespace
		pod.Spec.NodeName = "node-1"
		pod.Status.Phase = corev1.PodRunning
		manifests += "\n---\n" + asJSON(t, pod)
	}
	server := fakeapi.Start(t, manifests, fakeapi.Options{Missing: "resource.k8s.io", Probe: func(stdout io.Writer, _ string) { fmt.Fprintln(stdout, "the report") }})
	for _, plugin := range []string{"dra", "legacy"} {
		stdout, stderr, _ := kubectlRDMA(t, server.Kubeconfig, "inspect node-1 --plugin "+plugin)
		h.Equal(t, plugin, "the report\n", stdout+stderr)
	}
	_, stderr, _ := kubectlRDMA(t, server.Kubeconfig, "status")
	h.Contains(t, stderr, "no node offers mellanox/hca_a")
}
