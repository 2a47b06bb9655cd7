package config

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/api"
)

// "make generate" makes the chart's schema and the tables of docs/reference/config.md from this file.

// key describes a key of the config.
type key struct {
	name, doc string
	// value is the zero value for a key whose schema is in configSchema.
	value
}

// value is a kind of value.
type value struct {
	// absent is the default.
	absent string
	schema schema
}

// selectorDoc describes a key under a pool's selectors.
type selectorDoc struct {
	name          api.Selector
	doc, accepted string
	// pattern is what the reader accepts. The chart applies it where a bad value is an error.
	pattern string
}

var topKeys = []key{
	{
		name:  "periodicUpdateInterval",
		doc:   "Seconds between the scans that back up the events. With 0, a pool [keeps the HCAs](config-files.md#changes) that it had when the config was read.",
		value: whole(60, 0, math.MaxInt64),
	},
	{
		name: configListKey,
		doc:  "The pools. They may overlap.",
	},
}

var poolKeys = []key{
	{
		name:  "resourcePrefix",
		doc:   "The pool's name is `resourcePrefix/resourceName`. DRA needs a prefix of at most 64 characters.",
		value: text("rdma"),
	},
	{
		name:  "resourceName",
		doc:   "Several entries may have one name, [each for other nodes](../fleet.md#one-name-for-each-group-of-nodes).",
		value: text(""),
	},
	{
		name:  "rdmaHcaMax",
		doc:   "The number of shares. Each gives all HCAs of the pool, and none limits bandwidth. 0 makes an empty pool.",
		value: whole(0, 0, maxShares),
	},
	{
		name: devicesKey,
		doc:  "The same as `selectors.ifNames`. A pool cannot have both.",
	},
	{
		name: selectorsKey,
		doc:  "Which HCAs are members.",
	},
	{
		name: excludeKey,
		doc:  "The keys of `selectors`. An HCA that matches any one value is left out.",
	},
	{
		name:  nodeSelectorKey,
		doc:   "The labels that a node must have, as in a pod. Of the entries with one name, the first that matches applies.",
		value: labels(),
	},
	{
		name:  "optional",
		doc:   "Where no HCA matches, the pool is [not for that node](../fleet.md#nodes-that-a-pool-is-not-for), and that is no fault.",
		value: flag(),
	},
	{
		name:  "minActiveHCAs",
		doc:   "The pool is unhealthy with fewer members that have an ACTIVE port.",
		value: whole(0, 0, maxActiveHCAs),
	},
	{
		name:  "minRate",
		doc:   "In Gb/s, such as `400`. A slower port [counts as not ACTIVE](hardware.md#ports-that-are-active-but-bad).",
		value: upperBound(maxGigabits),
	},
	{
		name:  "maxFlaps",
		doc:   "A port that went down more often within the last hour counts as not ACTIVE.",
		value: value{schema: whole(0, 0, api.HighestMaxFlaps).schema},
	},
	{
		name: "access",
		doc: "`verbs`: `uverbs*` and `rdma_cm`. `mad`: also `umad*`. `full`: also `issm*`. " +
			"The legacy plugin's default is `full`. See [security](security.md).",
		value: word(api.AccessVerbs, api.AccessLevels()),
	},
	{
		name: "requireActive",
		doc: "How many ports must be ACTIVE for the pool to be healthy: `none`, `any` or `all`. " +
			"A port whose state cannot be read is not counted, unless the driver last saw it down.",
		value: word(api.RequireAny, []api.RequireActive{api.RequireNone, api.RequireAny, api.RequireAll}),
	},
	{
		name:  maxSharesKey,
		doc:   "DRA, 1 to 8: the largest [count in `limits`](dra.md#more-than-one-share).",
		value: whole(1, 1, 8),
	},
	{
		name:  "perHCA",
		doc:   "DRA: a share gives [one HCA](dra.md#one-hca-beside-a-gpu).",
		value: flag(),
	},
	{
		name: memlockKey,
		doc: "How much memory a container with a share may lock, and so register: `unlimited`, a quantity such as `4Gi`, " +
			"or `inherit` for the runtime's limit. See [locked memory](memlock.md).",
		value: memlock(),
	},
	{
		name:  podLimitsKey,
		doc:   "`{handles: 16, objects: 5000}`: the most that [one pod may use](../tenants.md#limit-what-one-pod-uses) on each HCA. Either may be left out.",
		value: podLimits(),
	},
	{
		name:  sharesMaxKey,
		doc:   "DRA, in the `capacity` layout: the most `shares` that [one request may ask for](../tenants.md#cap-the-shares-of-one-claim).",
		value: upperBound(maxShares),
	},
	{
		name: networkKey,
		doc: "`{type: macvlan, addresses: [{hosts: 192.168.0.0/21, pods: 198.18.0.0/15}]}`: a share brings [an interface and an address](../network.md), IPv4 or IPv6, " +
			"on each RoCE HCA. `type` may be left out, or be `ipvlan`. `gidView: false` turns [the view of GIDs](network.md#a-job-uses-its-own-gids) off.",
	},
	{
		name:  dscpKey,
		doc:   "0 to 63: the class that the fabric keeps for RoCE, such as `26`. [Jobs send in it](../jobs.md#settings-for-every-job).",
		value: value{schema: whole(0, 0, maxDSCP).schema},
	},
	{
		name:  envKey,
		doc:   "`{NCCL_DEBUG: INFO}`: [variables for each container](../jobs.md#settings-for-every-job) with a share. Not for secrets.",
		value: variables(),
	},
}

const (
	idPattern   = `(0[xX])?[0-9a-fA-F]{1,4}`
	globPattern = `(.*/)?([^,\s"“”/\[]|\[[^,\s"“”/\]]+\])+/*`
)

var selectorDocs = []selectorDoc{
	{
		name:     api.Vendors,
		doc:      "the PCI vendor ID, such as `15b3`",
		accepted: "`0x15B3`. Digits count as typed, quoted or not. The chart needs the quotes.",
		pattern:  idPattern,
	},
	{
		name:     api.DeviceIDs,
		doc:      "the PCI device ID, such as `1017`",
		accepted: "the same",
		pattern:  idPattern,
	},
	{
		name:     api.Drivers,
		doc:      "the PCI function's driver: `mlx5_core` or `ice`, not `mlx5_ib` or `irdma`",
		accepted: "the path that `readlink -f` prints",
		pattern:  globPattern,
	},
	{
		name:     api.IfNames,
		doc:      "a netdev of the HCA, or anything stacked on one: a bond, VLAN, bridge or IPoIB child. Never a representor.",
		accepted: "shell globs; `eth0.7@eth0`, as `ip link` prints it",
		pattern:  globPattern,
	},
	{
		name:     api.LinkTypes,
		doc:      "`ether` or `infiniband`, of a port or a netdev",
		accepted: "`eth`, `Ethernet`, `RoCE`, `IB`, `link/ether`, `1`, `32`",
		pattern:  `(?i:ether|eth|ethernet|roce|1|infiniband|ib|ipoib|32|link/(ether|infiniband)( .*)?)`,
	},
	{
		name:     api.RdmaDevices,
		doc:      "the name in `/sys/class/infiniband`",
		accepted: "shell globs",
		pattern:  globPattern,
	},
	{
		name:     api.PCIAddresses,
		doc:      "`0000:3b:00.0`",
		accepted: "`3b:00.0`; a sysfs path",
		pattern:  `(.*/)?([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7](/.*)?`,
	},
	{
		name:    api.FunctionTypes,
		doc:     "`pf`, `vf`, `sf` (subfunction) or `virtual` (rxe, siw)",
		pattern: `(?i:pf|vf|sf|virtual)`,
	},
}

// schema is the part of JSON Schema that the chart needs.
type schema struct {
	Type       []string          `json:"type,omitempty"`
	Enum       []string          `json:"enum,omitempty"`
	Pattern    string            `json:"pattern,omitempty"`
	MinLength  int               `json:"minLength,omitempty"`
	MaxLength  int               `json:"maxLength,omitempty"`
	Minimum    *int              `json:"minimum,omitempty"`
	Maximum    *int              `json:"maximum,omitempty"`
	MinItems   int               `json:"minItems,omitempty"`
	MaxItems   int               `json:"maxItems,omitempty"`
	Items      *schema           `json:"items,omitempty"`
	Properties map[string]schema `json:"properties,omitempty"`
	Required   []string          `json:"required,omitempty"`
	// Keys and Values are for a map whose keys the user chooses.
	Keys    *schema `json:"propertyNames,omitempty"`
	MaxKeys int     `json:"maxProperties,omitempty"`
	Values  *schema `json:"additionalProperties,omitempty"`
}

// text is a string. Without a default it must not be empty.
func text(absent string) value {
	if absent == "" {
		return value{schema: schema{Type: []string{"string"}, MinLength: 1}}
	}
	return value{absent: absent, schema: schema{Type: []string{"string", "null"}}}
}

// whole is a whole number from low to high.
func whole(absent, low, high int) value {
	v := value{absent: strconv.Itoa(absent), schema: schema{Type: []string{"integer"}, Minimum: &low}}
	if high != math.MaxInt64 {
		v.schema.Maximum = &high
	}
	return v
}

// upperBound is a whole number from 1 to high, with no default.
func upperBound(high int) value {
	return value{schema: schema{Type: []string{"integer"}, Minimum: new(1), Maximum: &high}}
}

// word is one of a few words.
func word[Word ~string](absent Word, allowed []Word) value {
	v := value{absent: string(absent)}
	for _, w := range allowed {
		v.schema.Enum = append(v.schema.Enum, string(w))
	}
	return v
}

func flag() value { return value{absent: "false", schema: schema{Type: []string{"boolean"}}} }

func labels() value {
	const (
		// labelWord is the name in a label's key, and a label's value.
		labelWord   = `[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?`
		labelPrefix = `[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/`
	)
	return value{schema: schema{
		Type:    []string{"object"},
		MaxKeys: maxLabels,
		Keys:    &schema{Pattern: `^(` + labelPrefix + `)?` + labelWord + `$`},
		Values:  &schema{Type: []string{"string"}, Pattern: `^(` + labelWord + `)?$`},
	}}
}

// variables lets a number or a boolean pass, so that the chart's templates can say that it needs quotes.
func variables() value {
	return value{schema: schema{
		Type:    []string{"object"},
		MaxKeys: maxVariables,
		Keys:    &schema{Pattern: variableName},
		Values:  &schema{Type: []string{"string", "number", "boolean"}, MaxLength: maxValueBytes},
	}}
}

func memlock() value {
	return value{absent: api.MemlockUnlimited.String(), schema: schema{
		Type:    []string{"string", "integer"},
		Pattern: `^(unlimited|inherit|[1-9][0-9]{7,17}|` + memlockQuantity + `)$`,
		Minimum: new(minBareBytes),
	}}
}

func podLimits() value {
	count := upperBound(maxPodLimit).schema
	return value{schema: schema{
		Type:       []string{"object"},
		Keys:       &schema{Enum: []string{handlesKey, objectsKey}},
		Properties: map[string]schema{handlesKey: count, objectsKey: count},
	}}
}

func TestEveryKeyIsDescribed(t *testing.T) {
	var described []string
	for _, k := range slices.Concat(topKeys, poolKeys) {
		described = append(described, k.name)
	}
	for _, k := range selectorDocs {
		described = append(described, string(k.name))
	}
	if read := slices.Concat(topNames, poolNames, selectorNames); !slices.Equal(described, read) {
		t.Errorf("the reader knows %v, and the tables describe %v", read, described)
	}
}

func TestTheReaderAgreesWithTheDescriptions(t *testing.T) {
	const (
		atTop  = "{%s, configList: [{resourceName: a}]}"
		inPool = "{configList: [{%s, resourceName: a}]}"
	)
	defaults, err := Parse("test", []byte("configList: [{resourceName: a}]"))
	if err != nil {
		t.Fatal(err)
	}
	for place, keys := range map[string][]key{atTop: topKeys, inPool: poolKeys} {
		for _, k := range keys {
			with := func(value string) (*File, error) {
				return Parse("test", fmt.Appendf(nil, place, k.name+": "+value))
			}
			if file, err := with(k.absent); k.absent != "" && (err != nil || !reflect.DeepEqual(file, defaults)) {
				t.Errorf("the default of %s is not %s: %+v, %v", k.name, k.absent, file, err)
			}
			for value, allowed := range edgesOf(k.schema) {
				file, err := with(value)
				if (err == nil) != allowed {
					t.Errorf("the chart allows %s: %s: %t, but the reader's error is %v", k.name, value, allowed, err)
				}
				if err == nil && value != k.absent && reflect.DeepEqual(file, defaults) {
					t.Errorf("%s: %s has no effect", k.name, value)
				}
			}
		}
	}
}

// edgesOf returns values at the edges of a schema, and whether it allows each.
func edgesOf(s schema) map[string]bool {
	edges := map[string]bool{}
	if s.Minimum != nil {
		edges[strconv.Itoa(*s.Minimum)] = true
		edges[strconv.Itoa(*s.Minimum-1)] = false
	}
	if s.Maximum != nil {
		edges[strconv.Itoa(*s.Maximum)] = true
		edges[strconv.Itoa(*s.Maximum+1)] = false
	}
	for _, word := range s.Enum {
		edges[word] = true
		edges[word+"x"] = false
	}
	if slices.Contains(s.Type, "boolean") {
		edges["true"] = true
		edges["maybe"] = false
	}
	for name, property := range s.Properties {
		for value, allowed := range edgesOf(property) {
			edges["{"+name+": "+value+"}"] = allowed
		}
	}
	return edges
}
