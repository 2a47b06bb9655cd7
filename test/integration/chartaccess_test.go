package integration

import (
	"fmt"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/naming"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

// The lab shows what the policy refuses, since only an API server can run it.
func TestChartClosesAPool(t *testing.T) {
	t.Parallel()
	manifests := render(t, "mode: legacy\nallowedNamespaces: {rdma/hca: [team-a, '123']}")
	policies := h.Objects[admissionv1.ValidatingAdmissionPolicy](t, manifests, "ValidatingAdmissionPolicy")
	h.Equal(t, "policies", 1, len(policies))
	h.Equal(t, "the failure policy", admissionv1.Fail, *policies[0].Spec.FailurePolicy)
	h.Contains(t, policies[0].Spec.MatchConditions[0].Expression, `endsWith("-`+naming.Hash("rdma/hca")+`")`)

	kubeconfig := fakeapi.Start(t, manifests, fakeapi.Options{}).Kubeconfig
	stdout, _, _ := kubectlRDMA(t, kubeconfig, "why refused -n team-b")
	h.Contains(t, stdout, "One that asks for rdma/hca is refused")
	_, stderr, _ := kubectlRDMA(t, kubeconfig, "why refused -n 123")
	h.Contains(t, stderr, `there is no pod "refused"`)

	for values, want := range map[string]string{
		"allowedNamespaces: {hca: [a]}":           `allowedNamespaces: there is no pool "hca"; use one of [rdma/hca]`,
		"allowedNamespaces: {rdma/hca: team-a}":   "allowedNamespaces",
		"allowedNamespaces: {rdma/hca: [team-*]}": "allowedNamespaces",
		"allowedNamespaces: {rdma/hca: null}":     "allowedNamespaces",
	} {
		_, err := h.Render(values)
		h.Contains(t, fmt.Sprint(err), want)
	}
	_, err := h.Render("mode: legacy\nallowedNamespaces: {rdma/hca: []}", "--api-versions", "apps/v1/DaemonSet")
	h.Contains(t, fmt.Sprint(err), "allowedNamespaces needs ValidatingAdmissionPolicy")
}

func TestChartStoresTheCheckImage(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{"": "", "check: null": "", "check: {image: 'example.com/a:1'}": "example.com/a:1"} {
		h.Equal(t, values, want, h.Objects[corev1.ConfigMap](t, render(t, values), "ConfigMap")[0].Annotations[api.CheckImage])
	}
}
