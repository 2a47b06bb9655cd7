package plan

import (
	"fmt"
	"strings"
	"testing"

	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/engine"
	corev1 "k8s.io/api/core/v1"
)

func installationOf(t *testing.T, files ...string) (*installation, error) {
	t.Helper()
	values := &Values{}
	for _, file := range files {
		if err := values.AddFile([]byte(file)); err != nil {
			return nil, err
		}
	}
	return render(t.Context(), engine.Engine{}, common.DefaultCapabilities, "system/rdma", values)
}

func TestWhatValuesInstall(t *testing.T) {
	const (
		chartList = `"configList":[{"access":"verbs","rdmaHcaMax":63,"resourceName":"hca"}]`
		own       = `{"configList":[{"resourceName":"a"}]}`
	)
	for files, want := range map[string]string{
		"":                                       "dra [dra] {" + chartList + "}",
		"mode: both | image: {tag: a}":           "both [dralegacy] {" + chartList + "}",
		"mode: both\n---\nmode: legacy":          "legacy [legacy] {" + chartList + "}",
		"config: {periodicUpdateInterval: 0}":    "dra [dra] {" + chartList + `,"periodicUpdateInterval":0}`,
		"config: {a: 1} | config: '" + own + "'": "dra [dra] " + own,
		"config: {configList: null}":             "missing property 'configList'",
		"configList: []":                         "this is no values file",
		"[a]":                                    "cannot unmarshal",
		"mode: DRA":                              "'/mode': value must be one of",
		"dra: {layout: --help}":                  "'/dra/layout': value must be one of",
		"a: [":                                   "yaml: line 1",
		"allowedNamespaces: {rdma/x: []}":        `there is no pool "rdma/x"`,
	} {
		installed, err := installationOf(t, strings.Split(files, " | ")...)
		got := fmt.Sprint(err)
		if err == nil {
			plugins := ""
			for _, d := range installed.drivers {
				plugins += d.Plugin()
			}
			got = fmt.Sprintf("%s%s [%s] %s", installed.refusal, installed.Mode, plugins, strings.Join(strings.Fields(string(installed.config)), ""))
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: want %s, got %s", files, want, got)
		}
	}
}

func TestWhereTheDriverIsPlaced(t *testing.T) {
	for _, test := range []struct {
		values, taint   string
		runsThere, want bool
	}{
		{"", "nvidia.com/gpu", false, true},
		{"", "node.kubernetes.io/unschedulable", false, true},
		{"", "node-role.kubernetes.io/control-plane", false, false},
		{"", "node-role.kubernetes.io/control-plane", true, true},
		{"tolerations: [{operator: Exists}]", "any", false, true},
		{"nodeSelector: {group: a}", "nvidia.com/gpu", true, true},
		{"nodeSelector: {group: b}", "nvidia.com/gpu", true, false},
	} {
		node := &corev1.Node{Spec: corev1.NodeSpec{Taints: []corev1.Taint{{Key: test.taint, Effect: corev1.TaintEffectNoSchedule}}}}
		node.Labels = map[string]string{"group": "a", corev1.LabelOSStable: "linux"}
		installed, err := installationOf(t, test.values)
		if err != nil || installed.placesDriverOn(node, test.runsThere) != test.want {
			t.Errorf("%+v: %v", test, err)
		}
	}
}
