package podcheck

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/naming"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
)

func TestSharesOfAContainer(t *testing.T) {
	const claim = `{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: held, namespace: default}, status: {allocation: {devices: {results: [
  {request: one, driver: shared.dra.rdma, pool: n/%s, device: pci-b}, {request: all, driver: shared.dra.rdma, pool: n/%s, device: shared-0}]}}}}`
	server := fakeapi.Start(t, fmt.Sprintf(claim, naming.Unique("rails", "rdma/rails"), naming.Unique("ib", "x/ib")), fakeapi.Options{})
	config, err := clientcmd.BuildConfigFromFlags("", server.Kubeconfig)
	if err != nil {
		t.Fatal(err)
	}
	client := &cluster.Client{Interface: kubernetes.NewForConfigOrDie(config)}
	r := &report.Report{
		HCAs: []report.HCA{{Name: "a", ID: "pci-a"}, {Name: "b", ID: "pci-b"}},
		Pools: []report.Pool{
			{Name: "rdma/rails", Settings: api.Settings{PerHCA: true}, HCAs: []string{"a", "b"}},
			{Name: "x/ib", HCAs: []string{"a"}, Rejected: []report.Rejection{{HCA: "b", Selector: report.CordonCheck}}},
		},
	}
	const pod = `{metadata: {namespace: default}, spec: {resourceClaims: [{name: c, resourceClaimName: held}], containers: [{name: main, resources: {%s}}]}, status: {%s}}`
	const mapped = "extendedResourceClaimStatus: {resourceClaimName: held, requestMappings: [{containerName: main, resourceName: rdma/rails, requestName: one}]}"
	for _, test := range []struct{ resources, status, forAdmin, forTenant string }{
		{"limits: {cpu: 1}", "", "{true [] [] 0}", "{true [] [] 0}"},
		{"limits: {x/ib: 1}", "", "{false [a] [b] 0}", "{false [] [] 0}"},
		{"limits: {nvidia.com/gpu: 1}", "", "{true [] [] 0}", "{false [] [] 0}"},
		{"limits: {nvidia.com/gpu: 1}, claims: [{name: c, request: one}]", "", "{false [b] [] 0}", "{false [] [] 1}"},
		{"claims: [{name: c, request: all}]", "", "{false [a] [b] 0}", "{false [] [] 0}"},
		{"limits: {rdma/rails: 1}", mapped, "{false [b] [] 0}", "{false [] [] 1}"},
	} {
		var p corev1.Pod
		if err := yaml.Unmarshal(fmt.Appendf(nil, "---\n"+pod, test.resources, test.status), &p); err != nil {
			t.Fatal(err)
		}
		for r, want := range map[*report.Report]string{r: test.forAdmin, nil: test.forTenant} {
			shares := SharesOf(t.Context(), client, &p, &p.Spec.Containers[0], r)
			if got := fmt.Sprintf("{%t %s %s %d}", shares.None, shares.HCAs, shares.Withheld, shares.Count); got != want {
				t.Errorf("%s, with a report %t: got %s, want %s", test.resources, r != nil, got, want)
			}
		}
	}
}
