package config

import (
	"fmt"
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/validate/content"
)

// maxLabels keeps a selector from costing much: the YAML library compares each key of a map with every other.
const maxLabels = 64

// labels refuses a key without a value, since its labels have probably lost their indentation. It returns nil only
// for a selector that is absent or {}.
func (r *reader) labels(f field) map[string]string {
	if f.Node == nil || f.Kind == yaml.MappingNode && len(f.Content) == 0 {
		return nil
	}
	result := map[string]string{}
	if f.Kind != yaml.MappingNode {
		r.fail(f, f.describe()+" is not a map of labels", `write "label: value" pairs, as in a pod's nodeSelector`)
		return result
	}
	if countKeys(f.Node) > maxLabels {
		r.fail(f, fmt.Sprintf("there are more labels than the limit of %d", maxLabels), "give the nodes one label for their group")
		return result
	}
	pairs := r.pairs(f, "give each label once")
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		result[key] = r.label(key, pairs[key])
	}
	return result
}

// countKeys counts the keys of a node, and of all nodes in it.
func countKeys(node *yaml.Node) (count int) {
	if node.Alias != nil {
		return countKeys(node.Alias)
	}
	if node.Kind == yaml.MappingNode {
		count = len(node.Content) / 2
	}
	for _, child := range node.Content {
		count += countKeys(child)
	}
	return count
}

func (r *reader) label(key string, f field) string {
	value := r.text(f)
	switch {
	case len(content.IsLabelKey(key)) > 0:
		r.fail(f, "no Node can have a label of this name", `write one such as "example.com/fabric", and its value after a colon and a space`)
	case !f.present():
		r.fail(f, "the label has no value", `write its value, or "" for an empty one`)
	case len(content.IsLabelValue(value)) > 0:
		r.fail(f, "no label can have the value "+f.describe(), "write up to 63 letters, digits and inner -_.; for several values, repeat the pool")
	}
	return value
}
