package config_test

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/pkg/config"
)

func TestKeysForAFleet(t *testing.T) {
	file := parse(t, `configList:
- resourceName: a
  nodeSelector: &ib {example.com/fabric: IB, gpu: true, version: 1.10, empty: ""}
  exclude: {rdmaDevices: mlx5_4, Vendors: [0x8086], ifNames: []}
  minActiveHCAs: 8
  optional: yes
- {resourceName: a, nodeSelector: {<<: *ib, gpu: "false"}, exclude: {}}
- {resourceName: a, nodeSelector: {}}`)
	base := api.Pool{ResourcePrefix: "rdma", ResourceName: "a", Selectors: api.Selectors{}, Settings: usualSettings}
	want := []api.Pool{base, base, base}
	want[0].NodeSelector = map[string]string{"example.com/fabric": "IB", "gpu": "true", "version": "1.10", "empty": ""}
	want[0].Exclude = api.Selectors{api.RdmaDevices: {"mlx5_4"}, api.Vendors: {"8086"}}
	want[0].MinActiveHCAs = 8
	want[0].Optional = true
	want[1].NodeSelector = map[string]string{"example.com/fabric": "IB", "gpu": "false", "version": "1.10", "empty": ""}
	if diff := cmp.Diff(want, file.Pools); diff != "" || len(file.Warnings) > 0 {
		t.Error(diff, file.Warnings)
	}
}

func TestMistakesInKeysForAFleet(t *testing.T) {
	const first = "configList:\n- {resourceName: a, nodeSelector: {x: y}}\n- resourceName: a\n  "
	var many []string
	for i := range 65 {
		many = append(many, fmt.Sprintf("l%d: v", i))
	}
	for keys, want := range map[string]string{
		"nodeSelector: {x: y, z: w}":      `line 3: configList[1]: the name "rdma/a" is already that of configList[0], which applies on every node`,
		"nodeSelector:":                   `line 4: configList[1].nodeSelector: "" is not a map of labels`,
		"nodeSelector: x=z":               `line 4: configList[1].nodeSelector: "x=z" is not a map of labels`,
		"nodeSelector: {x=z}":             `line 4: configList[1].nodeSelector["x=z"]: no Node can have a label of this name`,
		"nodeSelector: {x: }":             `line 4: configList[1].nodeSelector["x"]: the label has no value`,
		"nodeSelector: {x: [a, b]}":       `line 4: configList[1].nodeSelector["x"]: a list is not a single value`,
		"nodeSelector: {x: a*}":           `line 4: configList[1].nodeSelector["x"]: no label can have the value "a*"`,
		"nodeSelector: {x: a, x: b}":      `line 4: configList[1].nodeSelector: line 4: mapping key "x" already defined`,
		"exclude: [mlx5_4]":               `line 4: configList[1].exclude: a list is not a map`,
		"exclude: {devices: [ib0]}":       `line 4: configList[1].exclude: the key "devices" is unknown here`,
		"exclude: {vendors: [intel]}":     `line 4: configList[1].exclude.vendors[0]: "intel" is not allowed`,
		"exclude: {ifNames: ['ib0,ib1']}": `line 4: configList[1].exclude.ifNames[0]: "ib0,ib1" is not allowed`,
		"minActiveHCAs: all":              `line 4: configList[1].minActiveHCAs: "all" is not allowed`,
		"optional: maybe":                 `line 4: configList[1].optional: "maybe" is not allowed`,

		"nodeSelector: {" + strings.Join(many, ", ") + "}": "line 4: configList[1].nodeSelector: there are more labels than the limit of 64",
	} {
		_, err := config.Parse("c", []byte(first+keys))
		if got := fmt.Sprint(err); !strings.HasPrefix(got, "c: "+want) || strings.Contains(got, "\n") {
			t.Errorf("%s\ngot  %v\nwant %s", keys, err, want)
		}
	}
}

func indent(text, by string) string {
	return by + strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n"+by) + "\n"
}

func configMap(text string) string {
	return "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: rdma-devices}\ndata:\n  config.json: |\n" + indent(text, "    ")
}

const otherManifests = `---
{apiVersion: v1, kind: ConfigMap, data: {config.json: '{"resourceList": []}'}}
---
{apiVersion: apps/v1, kind: DaemonSet, spec: {}}
---
`

func TestAConfigInsideAnotherFile(t *testing.T) {
	policy := "kind: NicClusterPolicy\nspec:\n  sriovDevicePlugin: {config: '{}'}\n  rdmaSharedDevicePlugin:\n    config: |\n" + indent(cleanJSON, "      ")
	for name, text := range map[string]string{
		"a ConfigMap":           configMap(cleanJSON),
		"with YAML":             configMap(cleanYAML),
		"with tabs":             configMap(strings.ReplaceAll(cleanJSON, "  ", "\t")),
		"with CRLF":             strings.ReplaceAll(configMap(cleanJSON), "\n", "\r\n"),
		"among others":          otherManifests + configMap(cleanJSON) + otherManifests,
		"a NicClusterPolicy":    otherManifests + policy,
		"from kubectl -o json":  `{"kind": "List", "items": [{"kind": "ConfigMap", "data": {"config.json": ` + strconv.Quote(cleanJSON) + `}}]}`,
		"a string in values":    "mode: legacy\nconfig: |\n" + indent(cleanJSON, "  "),
		"a quoted string":       "config: " + strconv.Quote(cleanJSON),
		"the operator's values": "nfd: {enabled: true}\nrdmaSharedDevicePlugin:\n  config: >\n" + indent(cleanJSON, "    "),
	} {
		if diff := cmp.Diff(&config.File{Config: clean}, parse(t, text)); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}

func TestMistakesInsideAnotherFile(t *testing.T) {
	broken := strings.Replace(cleanJSON, "63", `"many"`, 1)
	for text, want := range map[string]string{
		configMap(broken):                    `c: line 12: configList[1].rdmaHcaMax: "many" is not allowed`,
		"\nconfig: " + strconv.Quote(broken): `c: line 2: config: line 7: configList[1].rdmaHcaMax: "many" is not allowed`,
		otherManifests:                       "c: there is no pool in these manifests",
		configMap(cleanJSON) + "---\n" + configMap(cleanJSON):   "c: line 23: data.config.json: this is a second config, after the one at line 5",
		configMap("config: " + strconv.Quote(cleanJSON)):        "c: line 6: config: this is a string inside a string",
		"mode: dra\nconfigs: {configList: [{resourceName: a}]}": "c: line 1: there is no pool",
	} {
		if _, err := config.Parse("c", []byte(text)); !strings.HasPrefix(fmt.Sprint(err), want) {
			t.Errorf("%s\ngot  %v\nwant %s", text, err, want)
		}
	}
}

func TestValuesThatLeaveThePoolsToTheChart(t *testing.T) {
	for text, want := range map[string]bool{
		"mode: legacy\nnodeSelector: {a: b}":  true,
		"config: {periodicUpdateInterval: 5}": true,
		"config: {configList: []}":            false,
		"config: {configLst: [{}]}":           false,
		"mode: legacy\nresourceName: a":       false,
		"{}":                                  false,
	} {
		if _, err := config.Parse("c", []byte(text)); err == nil || errors.Is(err, config.ErrChartDefault) != want {
			t.Errorf("%s: got %v", text, err)
		}
	}
}
