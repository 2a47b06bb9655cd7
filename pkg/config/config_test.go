package config_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/pkg/config"
)

const cleanJSON = `{
  "periodicUpdateInterval": 300,
  "configList": [
    {"resourcePrefix": "mellanox", "resourceName": "hca_a", "rdmaHcaMax": 1000, "devices": ["ib0", "ib1"]},
    {
      "resourceName": "site-roce",
      "rdmaHcaMax": 63,
      "selectors": {"vendors": ["15b3"], "deviceIDs": ["1017"], "linkTypes": ["ether"]},
      "access": "verbs"
    }
  ]
}
`

const cleanYAML = `periodicUpdateInterval: 300
configList:
  - resourcePrefix: mellanox
    resourceName: hca_a
    rdmaHcaMax: 1000
    devices: [ib0, ib1]
  - resourceName: site-roce
    rdmaHcaMax: 63
    selectors:
      vendors:
        - 15b3
      deviceIDs: ["1017"]
      linkTypes: [ether]
    access: verbs
`

var usualSettings = api.Settings{Access: api.AccessVerbs, RequireActive: api.RequireAny, MaxSharesPerRequest: 1}

var clean = api.Config{PeriodicUpdateInterval: 300 * time.Second, Pools: []api.Pool{
	{ResourcePrefix: "mellanox", ResourceName: "hca_a", RdmaHcaMax: 1000, Selectors: api.Selectors{api.IfNames: {"ib0", "ib1"}},
		Settings: usualSettings},
	{ResourcePrefix: "rdma", ResourceName: "site-roce", RdmaHcaMax: 63,
		Selectors: api.Selectors{api.Vendors: {"15b3"}, api.DeviceIDs: {"1017"}, api.LinkTypes: {"ether"}},
		Settings:  usualSettings},
}}

func parse(t *testing.T, text string) *config.File {
	t.Helper()
	file, err := config.Parse("c", []byte(text))
	if err != nil {
		t.Fatalf("%v\nin:\n%s", err, text)
	}
	return file
}

// pool returns a config of one pool with more keys.
func pool(keys string) string { return "configList: [{resourceName: a, " + keys + "}]" }

func TestVariantsGiveTheSamePools(t *testing.T) {
	edit := func(text string, pairs ...string) string { return strings.NewReplacer(pairs...).Replace(text) }
	variants := map[string]string{
		"JSON with comments": "// pools\n" + edit(cleanJSON, `300,`, `300, # seconds`, `"ib1"]`, "\"ib1\" // \"ib2\", ib3\n]", `63,`, `/* 128/2-1 */ 63,`),
		"trailing commas":    edit(cleanJSON, `"ib1"]`, `"ib1",]`, `"verbs"`, `"verbs",`),
		"JSON escapes":       edit(cleanJSON, "hca_a", `hca\u005fa`),
		"break before colon": edit(cleanJSON, `"rdmaHcaMax":`, "\"rdmaHcaMax\"\n:"),
		"minified":           edit(cleanJSON, " ", "", "\n", ""),
		"single quotes":      edit(cleanJSON, `"`, `'`),
		"no quotes":          edit(cleanJSON, `"`, ``),
		"empty lists":        edit(cleanJSON, `"vendors"`, `"ifNames": [], "drivers": null, "vendors"`, `"access"`, `"devices": [], "access"`, `"devices": ["ib0"`, `"selectors": {}, "devices": ["ib0"`),
		"Helm values":        "mode: dra\nimage: {tag: x}\nconfig:\n  " + edit(cleanYAML, "\n", "\n  "),
		"document markers":   "---\n" + cleanYAML + "...\n---\n",
		"tabs of eight":      edit(cleanYAML, "        ", "\t"),
		"tabs of four":       edit(cleanYAML, "    ", "\t"),
		"tab after a dash":   edit(cleanYAML, "- 15b3", "-\t15b3"),
		"a lone value":       edit(cleanYAML, "[ether]", "ether"),
		"merge key":          edit(cleanYAML, "rdmaHcaMax: 63", "<<: {rdmaHcaMax: 63, access: full}"),
	}
	for format, text := range map[string]string{"JSON": cleanJSON, "YAML": cleanYAML} {
		utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		for name, variant := range map[string]string{
			"clean": text, "BOM": "\ufeff" + text, "UTF-16": utf16,
			"CRLF": edit(text, "\n", "\r\n"), "CR": edit(text, "\n", "\r"), "trailing blanks": edit(text, "\n", " \t\n"),
			"tabs": edit(text, "  ", "\t"), "tab after a colon": edit(text, ": ", ":\t"), "no-break spaces": edit(text, " ", "\u00a0"),
			"key case":       edit(text, "configList", "CONFIGLIST", "rdmaHcaMax", "RdmaHCAMax", "deviceIDs", "deviceIds"),
			"value case":     edit(text, "15b3", "0X15B3", "ether", "Ethernet", "verbs", "Verbs"),
			"quoted numbers": edit(text, "1000", `"1000"`, "300", `"300"`),
			"bare ID":        edit(text, `"1017"`, "1017"), "bare hex ID": edit(text, `"1017"`, "0x1017"),
		} {
			variants[format+", "+name] = variant
		}
	}
	for name, text := range variants {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(&config.File{Config: clean}, parse(t, text)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestSpellings(t *testing.T) {
	for _, test := range []struct {
		selector api.Selector
		want     string
		typed    []string
	}{
		{api.DeviceIDs, "0017", []string{"0017", "17", "0x17"}},
		{api.DeviceIDs, "1e10", []string{"1e10", "1E10"}},
		{api.LinkTypes, "infiniband", []string{"IB", "InfiniBand", "link/infiniband", "32"}},
		{api.LinkTypes, "ether", []string{"eth", "RoCE", "1", `"link/ether 0c:42:a1:00:00:01 brd ff:ff:ff:ff:ff:ff"`}},
		{api.Drivers, "mlx5_core", []string{"MLX5_CORE", "/sys/bus/pci/drivers/mlx5_core", "../../../bus/pci/drivers/mlx5_core/"}},
		{api.IfNames, "eth0.7", []string{"eth0.7@eth0", `"eth0.7:"`, `"5: eth0.7@eth0: <BROADCAST,UP> mtu 1500"`, "/sys/class/net/eth0.7", `" eth0.7\n"`}},
		{api.IfNames, "ib[^0]", []string{`"ib[!0]"`}},
		{api.PCIAddresses, "0000:3b:00.0", []string{`"3B:00.0"`, `"00000000:3B:00.0"`, `"/sys/devices/pci0000:3a/0000:3a:00.0/0000:3b:00.0/net/ib0"`}},
		{api.PCIAddresses, "10000:01:00.0", []string{`"10000:01:00.0"`}},
		{api.FunctionTypes, "vf", []string{"VF"}},
	} {
		for _, typed := range test.typed {
			file := parse(t, pool(fmt.Sprintf("selectors: {%s: [%s]}", test.selector, typed)))
			if diff := cmp.Diff(api.Selectors{test.selector: {test.want}}, file.Pools[0].Selectors); diff != "" || len(file.Warnings) > 0 {
				t.Errorf("%s: %v\n%s", typed, file.Warnings, diff)
			}
		}
	}
}

func TestDefaults(t *testing.T) {
	want := api.Config{PeriodicUpdateInterval: time.Minute, Pools: []api.Pool{{ResourcePrefix: "rdma", ResourceName: "a",
		Selectors: api.Selectors{}, Settings: usualSettings}}}
	if diff := cmp.Diff(want, parse(t, pool(`resourcePrefix: ""`)).Config); diff != "" {
		t.Error(diff)
	}
}

func TestWarnings(t *testing.T) {
	for _, test := range []struct {
		text  string
		pools int
		want  string
	}{
		{"periodicUpdate: 300\n" + pool(""), 1, `c: line 1: the key "periodicUpdate" is unknown here, and is ignored; did you mean "periodicUpdateInterval"?`},
		{pool(`selectors: {vendors: [15b3], devices: ["1017"]}`), 1, `selectors: the key "devices" is unknown here, and is ignored, so a pool may give more than was meant; put "devices" beside a pool's resourceName, or use "deviceIDs"`},
		{pool(`devices: [ib0], rdmaHcaMaxx: 3`), 1, `did you mean "rdmaHcaMax"?`},
		{pool(`selectors: {vendors: [mellanox]}`), 1, `vendors[0]: "mellanox" matches no HCA`},
		{pool(`devices: ["ib0, ib1"]`), 1, "one netdev or glob for each item"},
		{pool(`devices: [""]`), 1, `"" matches no HCA`},
		{pool(`perHCA: yes, maxSharesPerRequest: 2`), 1, "ignored with perHCA"},
		{"configList: [{resourcePrefix: example_prefix, resourceName: x}, {resourceName: x}]", 1, `pool "example_prefix/x" is left out`},
		{pool("resourcePrefix: a.kubernetes.io"), 0, "the prefix is reserved"},
		{"configList: [{resourceName: _a}]", 0, "left out"},
		{"configList: [{resourceName: " + strings.Repeat("a", 64) + "}]", 0, "left out"},
		{`{"comment": "http:\/\/x \ud83d\ude00", "configList": [{"resourceName": "a"}, {"resourceName": "a", "resourcePrefix": "b"}]}`, 2, `"comment"`},
	} {
		file := parse(t, test.text)
		if len(file.Pools) != test.pools || len(file.Warnings) != 1 || !strings.Contains(file.Warnings[0].String(), test.want) {
			t.Errorf("%s\ngot %d pools and %v\nwant %d and %s", test.text, len(file.Pools), file.Warnings, test.pools, test.want)
		}
	}
}

func TestErrors(t *testing.T) {
	for text, want := range map[string]string{
		"":                                   "c: the file is empty",
		"configList: []":                     "there is no pool",
		"[1]":                                "a list is not a map",
		strings.TrimSuffix(cleanJSON, "}\n"): "c: line ",
		strings.Replace(cleanJSON, `63,`, `63`, 1):           "c: line ",
		"configList:\n- devices: [*np0]":                     "c: line 2: ",
		cleanYAML + "---\n" + cleanYAML:                      "line 15: a second document",
		"configList: {resourceName: a}":                      "is not a list of pools",
		"configList: [{rdmaHcaMax: 1}]":                      "configList[0]: resourceName is missing",
		"configList: [{resourceName: a}, {resourceName: a}]": `"rdma/a" is already that of configList[0]`,
		"periodicUpdateInterval: -1\n" + pool(""):            "of 0 or more",
		"config: {" + pool("") + "}\n" + pool(""):            "both here and at the top level",
		pool("rdmaHcaMax: 3000000"):                          `c: line 1: configList[0].rdmaHcaMax: "3000000" is not allowed; write a whole number from 0 to 65536`,
		pool("rdmaHcaMax: -1"):                               "from 0 to 65536",
		pool("rdmaHcaMax: 1.000"):                            "in digits alone",
		pool("rdmaHcaMax: 1, RDMAHCAMAX: 2"):                 "is there twice",
		pool("maxSharesPerRequest: 9"):                       "from 1 to 8",
		pool("devices: [ib0], selectors: {vendors: [15b3]}"): "both devices and selectors",
		pool("devices: [[ib0]]"):                             "not a single value",
		pool("selectors: {functionTypes: [pv]}"):             "pf, vf, sf or virtual",
		pool("selectors: {pciAddresses: [3b]}"):              "an address such as",

		// Ignoring any of these would hand out more than was meant.
		pool("selector: {vendors: [15b3]}"):                                     `did you mean "selectors"?`,
		pool("vendors: [15b3]"):                                                 `put "vendors" under a pool's selectors`,
		pool("") + "\nselectors: {vendors: [15b3]}":                             "takes every HCA",
		pool("devices: []"):                                                     "are empty",
		pool("selectors: "):                                                     "are empty",
		pool("selectors: {vendor: [15b3]}"):                                     `did you mean "vendors"?`,
		pool("devices: [ib0], acess: verbs"):                                    `did you mean "access"?`,
		pool("devices: [ib0], accessLevel: verbs"):                              `did you mean "access"?`,
		pool("devices: [ib0], per_hca: true"):                                   `did you mean "perHCA"?`,
		pool("devices: [ib0], access: "):                                        "write one of [verbs mad full]",
		pool("devices: [ib0], rdmaDevices: [mlx5_0]"):                           "under a pool's selectors",
		pool("selectors: {vendors: [15b3], pciAddress: [x]}"):                   `did you mean "pciAddresses"?`,
		pool("selectors: {vendors: [15b3], access: verbs}"):                     "beside a pool's resourceName",
		"configList:\n- resourceName: a\n  devices: [ib0]\n  x:\n\taccess: mad": "line 5: the indentation has a tab, and its width matters",
	} {
		if _, err := config.Parse("c", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngot  %v\nwant %s", text, err, want)
		}
	}
}

func TestAllErrorsComeAtOnce(t *testing.T) {
	_, err := config.Parse("c", []byte("configList:\n- {resourceName: a, rdmaHcaMax: x}\n- {resourceName: b, access: y}\n"))
	want := `c: line 2: configList[0].rdmaHcaMax: "x" is not allowed; write a whole number from 0 to 65536, in digits alone
c: line 3: configList[1].access: "y" is not allowed; write one of [verbs mad full]`
	if diff := cmp.Diff(want, fmt.Sprint(err)); diff != "" {
		t.Error(diff)
	}
}

func pastTheLimits() map[string]string {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 30; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	return map[string]string{
		"size":        pool("") + strings.Repeat(" ", 1<<20),
		"pools":       "configList: [" + strings.Repeat("{resourceName: a},", 257) + "]",
		"most pools":  "configList: [" + strings.Repeat("a,", 99_000) + "]",
		"tabbed":      "configList:\n" + strings.Repeat("\t- a\n", 33_000),
		"more tabbed": "configList:\n" + strings.Repeat("\t- a\n", 99_000),
		"values":      "configList: [" + strings.Repeat("a,", 500_000) + "]",
		"nesting":     strings.Repeat("[", 9000) + strings.Repeat("]", 9000),
		"alias bomb":  bomb + pool("devices: *a29"),
		"alias cycle": "configList: &a [*a]",
		"long alias":  "a: &a " + strings.Repeat("x", 500_000) + "\n" + pool("devices: ["+strings.Repeat("*a,", 50_000)+"]"),
	}
}

func TestLimits(t *testing.T) {
	for name, text := range pastTheLimits() {
		if _, err := config.Parse("c", []byte(text)); err == nil || !strings.Contains(err.Error(), "limit") {
			t.Errorf("%s: got %.200v", name, err)
		}
	}
}

// BenchmarkRefuse shows the time and the bytes that refusing each kind of oversized file takes.
func BenchmarkRefuse(b *testing.B) {
	for name, text := range pastTheLimits() {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			runtime.GC()
			for b.Loop() {
				_, _ = config.Parse("c", []byte(text))
			}
		})
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{cleanJSON, cleanYAML, "a: &a {b: c}\nconfigList:\n\t- {<<: *a, resourceName: x}", "/* */ {\"a\"\n: 1}"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := config.Parse("c", data)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "c: ") {
				t.Errorf("the error does not name the file: %v", err)
			}
			return
		}
		for _, p := range file.Pools {
			if p.ResourceName == "" || p.RdmaHcaMax < 0 || p.RdmaHcaMax > 65536 || api.AccessVerbs.Narrow(p.Access) != api.AccessVerbs {
				t.Errorf("accepted %+v", p)
			}
		}
	})
}
