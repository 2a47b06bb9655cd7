package integration

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

func TestWithoutAScheduleTheChartGrantsNothingForTheCheck(t *testing.T) {
	t.Parallel()
	manifests := render(t, "{check: {image: any, cordon: true}, monitoring: {prometheusRule: {enabled: true}}}")
	for _, word := range []string{"pods/exec", "nodes/status", "CronJob", "kind: Namespace", "RDMAFabric"} {
		h.Equal(t, "whether the chart has "+word, false, strings.Contains(manifests, word))
	}
}

func TestTheChartsScheduledCheck(t *testing.T) {
	t.Parallel()
	manifests := render(t, `
mode: legacy
fullnameOverride: `+strings.Repeat("long", 16)+`
check: {schedule: "*/10 * * * *", image: "registry.example/check:1", maxAge: 7d}
config: {configList: [{resourceName: b}, {resourcePrefix: vendor.example, resourceName: a}]}
monitoring: {prometheusRule: {enabled: true, runbookURL: "https://wiki.example/rdma"}}`)
	namespace := h.Objects[corev1.Namespace](t, manifests, "Namespace")[0]
	h.Equal(t, "its level", "restricted", namespace.Labels["pod-security.kubernetes.io/enforce"])
	cronJob := h.Objects[batchv1.CronJob](t, manifests, "CronJob")[0]
	h.Equal(t, "the lengths of the names, at Kubernetes' limits", []int{52, 63}, []int{len(cronJob.Name), len(namespace.Name)})
	want := []string{"--image=registry.example/check:1", "--namespace=" + namespace.Name, "--max-age=604800s", "--cordon=false", "--pool=rdma/b", "--pool=vendor.example/a"}
	h.Equal(t, "its arguments", want, cronJob.Spec.JobTemplate.Spec.Template.Spec.Containers[0].Args)
	h.Contains(t, manifests, "> 1209600", "https://wiki.example/rdma#rdmafabriccheckstale")
	// The plugin exports the condition, and so has to read its Node.
	h.Contains(t, strings.Join(h.Objects[appsv1.DaemonSet](t, manifests, "DaemonSet")[0].Spec.Template.Spec.Containers[0].Args, " "), "--node-name")
}

func TestTheScheduledCheckRunsOnAnyNodeThatWorks(t *testing.T) {
	t.Parallel()
	for tolerations, want := range map[string][]corev1.Toleration{
		"null":                 {},
		"[{operator: Exists}]": {},
		`[{key: "", operator: Exists, effect: NoSchedule}, {key: node.kubernetes.io/unreachable, operator: Exists}, {key: team, value: a}]`: {{Key: "team", Value: "a"}},
	} {
		manifests := render(t, `{check: {schedule: "@daily", image: any}, nodeSelector: {gpu: "true"}, imagePullSecrets: [{name: pull}], tolerations: `+tolerations+"}")
		pod := h.Objects[batchv1.CronJob](t, manifests, "CronJob")[0].Spec.JobTemplate.Spec.Template.Spec
		h.Equal(t, "what is left of "+tolerations, want, pod.Tolerations)
		h.Equal(t, "the node selector", map[string]string{"kubernetes.io/os": "linux"}, pod.NodeSelector)
		h.Equal(t, "the pull secrets", []corev1.LocalObjectReference{{Name: "pull"}}, pod.ImagePullSecrets)
	}
}
