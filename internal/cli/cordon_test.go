package cli

import (
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	cmdutil "k8s.io/kubectl/pkg/cmd/util"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
)

// connect returns the options of a command that prints nothing.
func connect(t *testing.T, server *fakeapi.Server) *common {
	t.Helper()
	o := &common{}
	o.Out = io.Discard
	o.ErrOut = io.Discard
	if err := o.Complete(cmdutil.NewFactory(&genericclioptions.ConfigFlags{KubeConfig: &server.Kubeconfig}), nil); err != nil {
		t.Fatal(err)
	}
	return o
}

func getNode(t *testing.T, server *fakeapi.Server) *corev1.Node {
	t.Helper()
	node, err := connect(t, server).client.CoreV1().Nodes().Get(t.Context(), "node-1", metav1.GetOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return node
}

func wantCordon(t *testing.T, server *fakeapi.Server, want string) {
	t.Helper()
	if got := getNode(t, server).Annotations[api.Cordon]; got != want {
		t.Errorf("the cordon is %q, and not %q", got, want)
	}
}

// annotatedNode is node-1 with more metadata, and the legacy pool rdma/ib.
func annotatedNode(annotations, more string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Node, metadata: {name: node-1, annotations: {%s}, %s}, status: {capacity: {rdma/ib: 9}}}", annotations, more)
}

func TestACordonStaysWithItsCard(t *testing.T) {
	var names atomic.Pointer[[2]string]
	names.Store(&[2]string{"mlx5_0", "mlx5_1"})
	server := fakeapi.Start(t, join(annotatedNode("", ""), driver("dra")), fakeapi.Options{Probe: func(stdout io.Writer, _ string) {
		fmt.Fprintf(stdout, `{"hcas": [{"name": %q, "pciAddress": "0000:3b:00.0"}, {"name": %q, "pciAddress": "0000:5e:00.0"}]}`, names.Load()[0], names.Load()[1])
	}})
	prints(t, server, "cordon node-1 mlx5_0 --reason=cable", "has cordoned: mlx5_0")
	wantCordon(t, server, "0000:3b:00.0")
	prints(t, server, "status", "NODE CORDONED STORED AS SINCE REASON node-1 mlx5_0 0000:3b:00.0 20", "Z cable")

	names.Store(&[2]string{"mlx5_1", "mlx5_0"})
	prints(t, server, "cordon node-1 mlx5_0 --reason=slow", "has cordoned: mlx5_1, mlx5_0")
	wantCordon(t, server, "0000:3b:00.0,0000:5e:00.0")
	prints(t, server, "uncordon node-1 mlx5_0", "has cordoned: mlx5_1")
	prints(t, server, "status -o json", `"cordons": [ { "node": "node-1", "hca": "0000:3b:00.0", "name": "mlx5_1", "reason": "cable"`, "!slow")

	names.Store(&[2]string{"mlx5_7", "mlx5_8"})
	prints(t, server, "uncordon node-1 mlx5_1", "has no HCA cordoned")
	if left := getNode(t, server).Annotations; len(left) > 0 {
		t.Errorf("left on the Node: %v", left)
	}
}

func TestWhatACordonIsStoredAs(t *testing.T) {
	const hcas = `{"hcas": [
  {"name": "pf", "pciAddress": "0000:3b:00.0", "netdevs": [{"name": "p0"}, {"name": "bond0"}]},
  {"name": "sf", "pciAddress": "0000:3b:00.0", "netdevs": [{"name": "p0s1"}]},
  {"name": "alone", "pciAddress": "0000:5e:00.0", "netdevs": [{"name": "p1"}, {"name": "bond0"}]},
  {"name": "rxe0", "netdevs": [{"name": "eth0"}]}, {"name": "bare"}]}`
	for typed, want := range map[string]string{
		"alone": "0000:5e:00.0", "p1": "0000:5e:00.0", "5E:00.0": "0000:5e:00.0", "pf": "p0", "sf": "p0s1",
		"0000:3b:00.0": "0000:3b:00.0", "bond0": "bond0", "rxe0": "eth0", "bare": "bare", "absent": "absent",
	} {
		server := fakeapi.Start(t, join(annotatedNode("", ""), driver("dra")), fakeapi.Options{Probe: answers(hcas)})
		if err := connect(t, server).cordon(t.Context(), "node-1", []string{typed}, ""); err != nil {
			t.Fatal(err)
		}
		wantCordon(t, server, want)
	}
}

func TestACordonKeepsWhatOthersWrote(t *testing.T) {
	const written = `managedFields: [{time: "2026-03-01T10:00:00Z", fieldsV1: {"f:metadata": {"f:annotations": {"f:` + api.Cordon + `": {}}}}}]`
	server := fakeapi.Start(t, join(annotatedNode(api.Cordon+`: "mlx5_0,gone"`, written), driver("dra")), fakeapi.Options{Probe: answers(smallReport)})
	prints(t, server, "status", "mlx5_0,gone", "!REASON")
	prints(t, server, "cordon node-1 mlx5_1")
	wantCordon(t, server, "mlx5_0,gone,mlx5_1")
	prints(t, server, "cordon node-1 ib0 --reason=a\x1b[2J\nb")
	prints(t, server, "cordon node-1 ib0", "has cordoned: mlx5_0, gone, mlx5_1")
	prints(t, server, "status", `mlx5_0 0000:3b:00.0 2026-03-01T10:00:00Z a\u001b[2J\u000ab`)
	prints(t, server, "cordon node-1 ib0 --reason="+strings.Repeat("x", 1001), "error: --reason: 1001 bytes are more than the limit of 1000")
}

func TestTheCheckImageComesFromATrustedConfigMap(t *testing.T) {
	withImage := func(namespace, image string) string {
		return strings.Replace(configMap(namespace, "config", "rdma"), "metadata: {", "metadata: {annotations: {"+api.CheckImage+": "+image+"}, ", 1)
	}
	lookAlike := join(labelledPod("a-tenant", "dra", false, kubeletDir), withImage("a-tenant", "forged"), driver("dra"))
	for want, own := range map[string]string{"": configMap("system", "config", "rdma"), "real": withImage("system", "real")} {
		got, err := connect(t, fakeapi.Start(t, join(lookAlike, own), fakeapi.Options{})).client.CheckImage(t.Context())
		if got != want || err != nil {
			t.Errorf("want %q, got %q and %v", want, got, err)
		}
	}
}
