package config

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/test/generated"
)

const chart = "deployments/helm/rdma-shared-driver/"

// listOf also allows one value in place of the list, as the driver does. A number passes, so that the chart's
// templates can say that it needs quotes.
func listOf(pattern string) schema {
	item := schema{Type: []string{"string", "number"}, MaxLength: maxValueBytes}
	if pattern != "" {
		item.Pattern = `^\s*` + pattern + `\s*$`
	}
	list := item
	list.Type = []string{"array", "string", "number", "null"}
	list.Items = &item
	return list
}

func objectOf(keys []key) schema {
	object := schema{Type: []string{"object"}, Properties: map[string]schema{}}
	for _, k := range keys {
		object.Properties[k.name] = k.schema
	}
	return object
}

// networkSchema also allows one entry in place of the list of addresses, as the driver does.
func networkSchema() schema {
	// The chart's templates hold the families against each other, where they can say what to do.
	anyRange := schema{Type: []string{"string"}, Pattern: `^\s*((\d{1,3}\.){3}\d{1,3}/\d{1,2}|[0-9A-Fa-f]*:[0-9A-Fa-f:]*/\d{1,3})\s*$`}
	entry := schema{
		Type:       []string{"object"},
		Properties: map[string]schema{hostsKey: anyRange, podsKey: anyRange},
		Required:   []string{hostsKey},
		Keys:       &schema{Enum: []string{hostsKey, podsKey}},
	}
	addresses := entry
	addresses.Type = []string{"array", "object"}
	addresses.MinItems = 1
	addresses.Items = &entry
	return schema{
		Type: []string{"object"},
		Properties: map[string]schema{
			typeKey:      word(api.Macvlan, []api.NetworkType{api.Macvlan, api.IPvlan}).schema,
			addressesKey: addresses,
			gidViewKey:   flag().schema,
		},
		Required: []string{addressesKey},
		Keys:     &schema{Enum: []string{typeKey, addressesKey, gidViewKey}},
	}
}

// configSchema allows unknown keys, which the chart's notes list, and a string, into which no schema can look.
func configSchema() schema {
	selectors := schema{Type: []string{"object", "null"}, Properties: map[string]schema{}}
	exclude := schema{Type: []string{"object"}, Properties: map[string]schema{}, Keys: &schema{Enum: selectorNames}}
	for _, k := range selectorDocs {
		name := string(k.name)
		exclude.Properties[name] = listOf(k.pattern)
		selectors.Properties[name] = listOf("")
		if slices.Contains(ownNames, name) {
			selectors.Properties[name] = listOf(k.pattern)
		}
	}
	pool := objectOf(poolKeys)
	pool.Properties[selectorsKey] = selectors
	pool.Properties[excludeKey] = exclude
	pool.Properties[devicesKey] = listOf("")
	pool.Properties[networkKey] = networkSchema()
	config := objectOf(topKeys)
	config.Properties[configListKey] = schema{Type: []string{"array"}, MinItems: 1, MaxItems: maxPools, Items: &pool}
	config.Required = []string{configListKey}
	config.Type = append(config.Type, "string")
	return config
}

func TestGeneratedSchema(t *testing.T) {
	const start = `    "config": `
	before, rest, _ := strings.Cut(generated.Read(t, chart+"values.schema.json"), start)
	var old json.RawMessage
	if err := json.NewDecoder(strings.NewReader(rest)).Decode(&old); err != nil {
		t.Fatal(err)
	}
	fresh, err := json.MarshalIndent(configSchema(), "    ", "  ")
	if err != nil {
		t.Fatal(err)
	}
	generated.File(t, chart+"values.schema.json", before+start+string(fresh)+rest[len(old):])
}

func TestGeneratedKeyLists(t *testing.T) {
	list := func(names []string) string { return "[" + strings.Join(names, ", ") + "]" }
	generated.File(t, chart+"config-keys.yaml", fmt.Sprintf(`# Made from pkg/config/keys.go by "make generate". Do not edit.
top: %s
pool: %s
selectors: %s
`, list(topNames), list(poolNames), list(selectorNames)))
}

func TestTheChartsValuesAreKnown(t *testing.T) {
	var values struct{ Properties map[string]json.RawMessage }
	if err := json.Unmarshal([]byte(generated.Read(t, chart+"values.schema.json")), &values); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(slices.Sorted(maps.Keys(values.Properties)), slices.Sorted(slices.Values(chartValues))); diff != "" {
		t.Errorf("chartValues differs from the chart's schema:\n%s", diff)
	}
}

func code(text string) string {
	if text == "" {
		return ""
	}
	return "`" + text + "`"
}

func rowsOf(keys []key) (rows [][]string) {
	for _, k := range keys {
		rows = append(rows, []string{code(k.name), code(k.absent), k.doc})
	}
	return rows
}

func TestGeneratedManual(t *testing.T) {
	generated.Table(t, "docs/reference/config.md", []string{"key", "default", "meaning"}, rowsOf(topKeys))
	generated.Table(t, "docs/reference/config.md", []string{"key of a pool", "default", "meaning"}, rowsOf(poolKeys))
	var rows [][]string
	for _, k := range selectorDocs {
		rows = append(rows, []string{code(string(k.name)), k.doc, k.accepted})
	}
	generated.Table(t, "docs/reference/config.md", []string{"selector", "matches", "also accepted"}, rows)
}
