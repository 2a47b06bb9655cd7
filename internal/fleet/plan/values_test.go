package plan

import (
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rdma-shared/rdma-shared-driver/test/checkout"
)

func valuesOf(t *testing.T, files ...string) (*Values, error) {
	t.Helper()
	v, err := NewValues()
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range files {
		if err := v.Add([]byte(file)); err != nil {
			return nil, err
		}
	}
	return v, nil
}

func TestTheDefaultsAreTheCharts(t *testing.T) {
	text, err := os.ReadFile(checkout.Chart() + "/values.yaml")
	if err != nil {
		t.Fatal(err)
	}
	chart := &Values{}
	if err := chart.Add(text); err != nil {
		t.Fatal(err)
	}
	// An empty map in the chart is as good as none.
	defaults, _ := valuesOf(t, "{dra: {deviceClassNames: {}}, allowedNamespaces: {}, nodeSelector: {}}")
	if !reflect.DeepEqual(chart, defaults) {
		t.Errorf("the chart has %+v, and the plan %+v", chart, defaults)
	}
}

func TestFilesMergeAsInHelm(t *testing.T) {
	const chartList = `"configList":[{"access":"verbs","rdmaHcaMax":63,"resourceName":"hca"}]`
	for files, want := range map[string]string{
		"":                                       "dra {" + chartList + "}",
		"mode: both | image: {tag: a}":           "both {" + chartList + "}",
		"Mode: both":                             "dra {" + chartList + "}",
		"config: {periodicUpdateInterval: 0}":    "dra {" + chartList + `,"periodicUpdateInterval":0}`,
		"config: {configList: [yes, 0x10]}":      `dra {"configList":[true,16]}`,
		"config: {a: 1, configList: null}":       `dra {"a":1}`,
		"config: {a: 1} | config: 'any text'":    "dra any text",
		"config: text | config: {configList: 1}": `dra {"configList":1}`,
		"configList: []":                         "this is no values file",
		"[a]":                                    "this is no values file",
		"mode: DRA":                              `unknown mode "DRA"`,
		"dra: {layout: --help}":                  `unknown dra.layout "--help"`,
		"config: [a]":                            "config must be a map",
		"a: [":                                   "yaml: line 1",
	} {
		v, err := valuesOf(t, strings.Split(files, " | ")...)
		got := fmt.Sprint(err)
		if err == nil {
			config, _ := v.Config.file()
			got = v.Mode + " " + string(config)
		}
		if !strings.HasPrefix(got, want) {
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
		node.Labels = map[string]string{"group": "a"}
		if v, _ := valuesOf(t, test.values); v.placesDriverOn(node, test.runsThere) != test.want {
			t.Errorf("%+v", test)
		}
	}
}
