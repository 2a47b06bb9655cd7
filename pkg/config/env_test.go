package config

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
)

func parsePool(keys string) (*File, error) {
	return Parse("c", []byte("common: &common {A: shared}\nconfigList:\n- resourceName: a\n  "+keys))
}

func TestVariablesStayAsTheyWereTyped(t *testing.T) {
	for typed, want := range map[string]map[string]string{
		"{}": nil,
		"{A: 4, B: 010, C: yes, D: 1.10, a: 0x1}": {"A": "4", "B": "010", "C": "yes", "D": "1.10", "a": "0x1"},
		`{A: "", B: " b ", C: "=mlx5_0:1,^x"}`:    {"A": "", "B": " b ", "C": "=mlx5_0:1,^x"},
		`{A: "$(B) {{ c }}\n#d //e"}`:             {"A": "$(B) {{ c }}\n#d //e"},
		"{<<: *common, B: own}":                   {"A": "shared", "B": "own"},
	} {
		file, err := parsePool("env: " + typed)
		if err != nil || !reflect.DeepEqual(file.Pools[0].Env, want) {
			t.Errorf("%s: %+v, %v", typed, file, err)
		}
	}
}

func TestABadDSCPOrEnvGetsItsLineAndARemedy(t *testing.T) {
	var many []string
	for i := range maxVariables + 1 {
		many = append(many, fmt.Sprintf("V%d: a", i))
	}
	for keys, want := range map[string]string{
		"dscp: 106":  "looks like a traffic class; write its DSCP, which is 26",
		"dscp: AF31": "write a whole number from 0 to 63",
		"dscp: -1":   "write a whole number from 0 to 63",
		"dscp: [26]": "a list is not allowed",
		"dscp:":      "it has no value",

		"env:":                       "it has no value",
		"env: A=1":                   `write "NAME: value" pairs`,
		"env: [{name: A, value: b}]": "a list is not a map of variables",
		"env: {A=1}":                 "this is no name of a variable",
		"env: {1A: b}":               "this is no name of a variable",
		"env: {A: }":                 `or "" for an empty one`,
		"env: {A: [b]}":              "is not a single value",
		"env: {A: b, A: c}":          "give each variable once",
		`env: {A: "b\0"}`:            "has a zero byte",

		"env: {A: " + strings.Repeat("b", 1025) + "}": "the limit of 1024 bytes",
		"env: {" + strings.Join(many, ", ") + "}":     "the limit of 64",

		"network: {gidView: maybe, addresses: {hosts: 10.0.0.0/24, pods: 10.1.0.0/24}}": "write one of [true false",
	} {
		_, err := parsePool(keys)
		if got := fmt.Sprint(err); !strings.Contains(got, want) || !strings.HasPrefix(got, "c: line 4: configList[0].") {
			t.Errorf("%.80s: got %s, want %s", keys, got, want)
		}
	}
}
