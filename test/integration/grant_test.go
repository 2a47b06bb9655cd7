package integration

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakekubelet"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

func configWith(keys string) string {
	return "configList: [{resourceName: rail0, rdmaHcaMax: 5, " + keys + "}]"
}

// variablesOf returns those that a CDI name gives a container, or the error.
func variablesOf(dir, name string) string {
	spec, err := inject(dir, name)
	if err != nil {
		return err.Error()
	}
	return strings.Join(spec.Process.Env, " ")
}

func TestAShareGivesThePoolsVariables(t *testing.T) {
	t.Parallel()
	const (
		keys = `dscp: 26, env: {UCX_IB_TRAFFIC_CLASS: "96", A: "=b \e[2J"}`
		want = "A==b \x1b[2J MC_IB_TC=106 NCCL_IB_TC=106 NVSHMEM_IB_TRAFFIC_CLASS=106 UCX_IB_TRAFFIC_CLASS=96"
	)
	t.Run("through CDI", func(t *testing.T) {
		t.Parallel()
		d := startDRA(t, fakehost.IB(t, 1), fakeapi.Options{}, configWith(keys))
		d.Start(legacyBinary, "--use-cdi")
		waitForVariables := func(want string) {
			t.Helper()
			for _, kind := range []string{"dra", "legacy"} {
				h.Eventually(t, "the variables", want, func() string { return variablesOf(d.CDIDir, "shared.dra.rdma/"+kind+"=full_"+idOf("rail0")) })
			}
		}
		waitForVariables(want)
		_, table := d.Probe("/status?o=table")
		h.Contains(t, table, "dscp 26", `containers get A="=b \x1b[2J"`)

		d.SetConfig("\n" + configWith("dscp: 106"))
		d.WaitForLog("line 2: configList[0].dscp: 106 is above 63")
		waitForVariables(want)
		d.SetConfig(configWith("env: {B: c}"))
		waitForVariables("B=c")
	})
	t.Run("without CDI", func(t *testing.T) {
		t.Parallel()
		n := h.NewNode(t, fakehost.IB(t, 1), fakekubelet.Options{}, configWith(keys))
		n.Start(legacyBinary)
		h.Eventually(t, "shares", 5, func() int { return n.Kubelet.Allocatable("rdma/rail0") })
		response, err := n.Kubelet.Allocate("rdma/rail0", "0")
		h.Must(t, err)
		h.Equal(t, "the variables", "map["+strings.NewReplacer("==", ":=", "=", ":").Replace(want)+"]", fmt.Sprint(response.GetEnvs()))
	})
}

func TestTheChartPassesVariablesOnUnchangedOrRefusesThem(t *testing.T) {
	t.Parallel()
	manifests, err := h.Render(h.Values(configWith(`env: {A: "010", B: "{{ .Values }} <a> $(B)\n"}`)))
	h.Must(t, err)
	file := writeFile(t, t.TempDir()+"/config.json", h.Objects[corev1.ConfigMap](t, manifests, "ConfigMap")[0].Data["config.json"])
	stdout, _, _ := run(t, legacyBinary, "inspect", "--host-root", fakehost.IB(t, 1).Root, "--config-file", file)
	h.Contains(t, stdout, `A="010"`, `B="{{ .Values }} <a> $(B)\n"`)

	for keys, want := range map[string]string{
		"env: {A: 010}":              "env.A: 8 is a number or a boolean",
		"env: {A: yes}":              "env.A: true is a number or a boolean",
		"env: {A-B: c}":              "A-B",
		"env: [{name: A, value: b}]": "/env",
		"dscp: 106":                  "/dscp",
	} {
		_, err := h.Render(h.Values(configWith(keys)))
		h.Contains(t, fmt.Sprint(err), want)
	}
}
