package plan

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	kubejson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
)

const (
	modeBoth = "both"

	// chartDefaults repeats the chart's values.yaml, as far as Values reads it. A test holds the two together.
	chartDefaults = `
mode: dra
config: {configList: [{resourceName: hca, rdmaHcaMax: 63, access: verbs}]}
dra: {layout: auto, maxSlots: 128}
cdi: {hook: true}
tolerations:
  - {key: amd.com/gpu, operator: Exists, effect: NoSchedule}
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
`
)

// Values are the chart's values, as far as they decide on the pools.
type Values struct {
	Mode   string      `json:"mode"`
	Config configValue `json:"config"`
	DRA    struct {
		Layout           string            `json:"layout"`
		MaxSlots         int               `json:"maxSlots"`
		DeviceClassNames map[string]string `json:"deviceClassNames"`
	} `json:"dra"`
	Legacy struct {
		WatchNode bool `json:"watchNode"`
	} `json:"legacy"`
	CDI struct {
		Enabled bool `json:"enabled"`
		Hook    bool `json:"hook"`
	} `json:"cdi"`
	AllowedNamespaces map[string][]string `json:"allowedNamespaces"`
	NodeSelector      map[string]string   `json:"nodeSelector"`
	Affinity          corev1.Affinity     `json:"affinity"`
	Tolerations       []corev1.Toleration `json:"tolerations"`
}

// configValue is the value "config", which is a map, or a string that holds one.
type configValue struct {
	text string
	keys map[string]json.RawMessage
}

// UnmarshalJSON merges as Helm does: a map adds its keys to the map before it, and a null removes a key.
func (c *configValue) UnmarshalJSON(data []byte) error {
	c.text = ""
	if json.Unmarshal(data, &c.text) == nil {
		c.keys = nil
		return nil
	}
	if json.Unmarshal(data, &c.keys) != nil {
		return errors.New("config must be a map, or a string that holds one")
	}
	maps.DeleteFunc(c.keys, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
	return nil
}

// file returns what the chart would hand to the driver.
func (c *configValue) file() ([]byte, error) {
	if c.text != "" {
		return []byte(c.text), nil
	}
	return json.Marshal(c.keys)
}

// NewValues returns the chart's defaults.
func NewValues() (*Values, error) {
	v := &Values{}
	return v, v.Add([]byte(chartDefaults))
}

// Add lays a values file over the values so far. It reads YAML with the library that Helm uses.
func (v *Values) Add(file []byte) error {
	text, err := yaml.YAMLToJSON(file)
	if err != nil {
		return err
	}
	var top map[string]json.RawMessage
	if json.Unmarshal(text, &top) != nil || top["configList"] != nil || top["kind"] != nil {
		return errors.New("this is no values file of the chart; put the pools below the key config")
	}
	// Helm replaces a list, where the decoder would merge its items with the earlier ones.
	if top["tolerations"] != nil {
		v.Tolerations = nil
	}
	if err := kubejson.UnmarshalCaseSensitivePreserveInts(text, v); err != nil {
		return err
	}
	if !slices.Contains([]string{cluster.DRA, cluster.Legacy, modeBoth}, v.Mode) {
		return fmt.Errorf("unknown mode %q; use dra, legacy or both", v.Mode)
	}
	if !slices.Contains([]string{"auto", "capacity", "slots"}, v.DRA.Layout) {
		return fmt.Errorf("unknown dra.layout %q; use auto, capacity or slots", v.DRA.Layout)
	}
	return nil
}

// plugins returns those that the mode runs, DRA's first.
func (v *Values) plugins() []string {
	if v.Mode == modeBoth {
		return []string{cluster.DRA, cluster.Legacy}
	}
	return []string{v.Mode}
}
