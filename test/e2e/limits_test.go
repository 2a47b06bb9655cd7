//go:build lab

package e2e

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/rdma-shared/rdma-shared-driver/test/checkout"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
	"github.com/rdma-shared/rdma-shared-driver/test/lab"
)

const limitPools = `config.configList=[
	{"resourceName": "hca", "rdmaHcaMax": 63},
	{"resourceName": "split", "rdmaHcaMax": 1000, "maxSharesPerRequest": 4},
	{"resourceName": "rails", "rdmaHcaMax": 63, "perHCA": true}]`

// admit returns the object that the API server would store for a manifest, and its warnings.
func (c cluster) admit(manifest string) (stored, warnings string) {
	cmd := exec.CommandContext(interrupted, checkout.Cached("kubernetes/kubectl"),
		"--kubeconfig", c.Kubeconfig, "--cache-dir", c.Dir+"/kube-cache", "create", "--dry-run=server", "-o", "yaml", "-f", "-")
	var stderr strings.Builder
	cmd.Stdin = strings.NewReader("---\n" + manifest)
	cmd.Stderr = &stderr
	out, _ := cmd.Output() // A refusal is in stderr.
	return string(out), stderr.String()
}

// admitted returns a pod's counts of all but CPU and memory, its annotation, and the advice of any warning.
func (c cluster) admitted(manifest string) string {
	stored, warnings := c.admit(manifest)
	var pod corev1.Pod
	h.Must(c.t, yaml.Unmarshal([]byte(stored), &pod))
	var parts []string
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		var counts []string
		for name, limit := range container.Resources.Limits {
			if request := container.Resources.Requests[name]; strings.Contains(string(name), "/") {
				counts = append(counts, limit.String()+"/"+request.String())
			}
		}
		slices.Sort(counts)
		parts = append(parts, counts...)
	}
	if _, warning, found := strings.Cut(warnings, "warn-limits': "); found {
		warnings = warning
	}
	return strings.Join(strings.Fields(strings.Join(append(parts, pod.Annotations["shared.dra.rdma/asked"], warnings), " ")), " ")
}

// wantAdmitted waits for the first case, since the API server takes a moment to load new policies.
func (c cluster) wantAdmitted(cases ...[2]string) {
	c.t.Helper()
	h.Eventually(c.t, cases[0][0], cases[0][1], func() string { return c.admitted(cases[0][0]) })
	for _, test := range cases[1:] {
		h.Equal(c.t, test[0], test[1], c.admitted(test[0]))
	}
}

func TestLimitsAtAdmission(t *testing.T) {
	c := startWith(t, lab.Options{NoGuest: true})
	install := func(settings string) { c.must(c.Install("--set-json", limitPools, "--set", settings)) }
	pod := func(limits string) string { return limitsPod("a", limits) }
	const claimShares = " in container main can never be placed; ask for 1, which gives the same devices; " +
		"or claim the DeviceClass hca.rdma with capacity.requests.shares; or use the chart's mode both"

	install("mode=dra")
	c.wantAdmitted(
		[2]string{pod("rdma/hca: 8"), "1/1 main:rdma/hca=8"},
		[2]string{pod("rdma/hca: 1, cpu: 8"), "1/1"},
		[2]string{pod("rdma/hca: 31, example.com/gpu: 8, memory: 1Gi"), "1/1 8/8 main:rdma/hca=31"},
		[2]string{pod("example.com/gpu: 8"), "8/8"},
		[2]string{pod(""), ""},
		[2]string{pod("rdma/split: 4"), "4/4"},
		[2]string{pod("rdma/split: 500"), "1/1 main:rdma/split=500"},
		[2]string{pod("rdma/rails: 8"), "8/8"},
		[2]string{pod("deviceclass.resource.kubernetes.io/hca.rdma: 2"), "1/1 main:deviceclass.resource.kubernetes.io/hca.rdma=2"},
		[2]string{strings.Replace(userPod("a", "initContainers: ["+sleeper("init", "limits: {rdma/hca: 2}")+"], containers: ["+
			sleeper("side", "")+", "+sleeper("main", "limits: {rdma/hca: 8}")+"]"), "{name: a}", "{name: a, annotations: {b: c}}", 1),
			"1/1 1/1 init:rdma/hca=2,main:rdma/hca=8"},
	)
	c.wantAdmitted(
		[2]string{pod("rdma/hca: 32"), "32/32 rdma/hca: 32" + claimShares},
		[2]string{pod("rdma/hca: 1k"), "1k/1k rdma/hca: 1k" + claimShares},
	)
	_, refusal := c.admit(userPod("a", "containers: ["+sleeper("main", "limits: {rdma/hca: 8}, requests: {rdma/hca: 4}")+"]"))
	h.Contains(t, refusal, "must be equal to rdma/hca limit of 8")
	const jobOf = "{apiVersion: batch/v1, kind: Job, metadata: {name: a}, spec: {template: {spec: {restartPolicy: Never, containers: [%s]}}}}"
	_, warnings := c.admit(fmt.Sprintf(jobOf, sleeper("main", "limits: {rdma/hca: 8}")))
	h.Equal(t, "a Job whose pods will be lowered", "", warnings)
	_, warnings = c.admit(fmt.Sprintf(jobOf, sleeper("main", "limits: {rdma/hca: 32}")))
	h.Contains(t, warnings, "rdma/hca: 32"+claimShares)

	install("dra.fitLimits=false")
	c.wantAdmitted([2]string{pod("rdma/hca: 8"), "8/8 rdma/hca: 8" + claimShares})
	install("dra.layout=slots")
	c.wantAdmitted(
		[2]string{pod("rdma/hca: 8"), "8/8"},
		[2]string{pod("rdma/hca: 33"), "33/33 rdma/hca: 33 in container main can never be placed; the most is 32; ask for 1, which gives the same devices, or use the chart's mode both"},
	)
	install("mode=both")
	c.wantAdmitted(
		[2]string{pod("rdma/hca: 63"), "63/63"},
		[2]string{pod("rdma/hca: 64"), "64/64 rdma/hca: 64 in container main can never be placed; a node has 63 shares; ask for 1, which gives the same devices, or raise rdmaHcaMax"},
		[2]string{pod("rdma/rails: 1"), "1/1 rdma/rails: 1 in container main can never be placed; this pool has perHCA: claim the DeviceClass rails.rdma, in the capacity layout"},
	)
}

func TestTheWarningOnKubernetes134(t *testing.T) {
	c := startWith(t, lab.Options{NoGuest: true, Old: true})
	c.must(c.Install("--set", "mode=both"))
	c.wantAdmitted(
		[2]string{limitsPod("a", "rdma/hca: 64"), "64/64 rdma/hca: 64 in container main can never be placed; a node has 63 shares; ask for 1, which gives the same devices, or raise rdmaHcaMax"},
		[2]string{limitsPod("a", "rdma/hca: 8"), "8/8"},
	)
}

func TestALargeLimitBesideEightPods(t *testing.T) {
	c := start(t)
	c.install()
	var pods []string
	for i := range 8 {
		pods = append(pods, fmt.Sprint("single-", i))
		c.create(limitsPod(pods[i], "rdma/hca: 1"))
	}
	c.ready(pods...)
	c.create(limitsPod("large", "rdma/hca: 8"), limitsPod("most", "rdma/hca: 32"))
	c.ready("large")
	c.has("large", verbs, "rxe0", "rxe1", "rxe2")
	c.pending("most")
}
