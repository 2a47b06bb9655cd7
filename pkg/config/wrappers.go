package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// This file finds the config in the files that admins keep it in: Helm values, a ConfigMap, or a NicClusterPolicy
// of NVIDIA's Network Operator.

const (
	configKey = "config"
	// operatorKey holds the plugin's settings, in a NicClusterPolicy's spec and in the operator's Helm values.
	operatorKey = "rdmaSharedDevicePlugin"
)

// ErrChartDefault is the error for a values file that leaves the pools to the chart's default.
var ErrChartDefault = errors.New("the values have no config.configList, so there is no pool but the chart's default")

// chartValues are the top-level keys of the chart's values. A test holds them against the chart.
var chartValues = strings.Fields(`mode config image imagePullSecrets dra legacy cdi nri kubeletRootDir extraArgs extraEnv
	nameOverride fullnameOverride commonLabels podLabels podAnnotations serviceAccount nodeSelector affinity tolerations
	priorityClassName resources securityContext updateStrategy monitoring allowedNamespaces check enabled global`)

// pairs returns the values of a map by their keys. It returns nothing for any other node.
func (f field) pairs() map[string]field {
	pairs := map[string]field{}
	if f.Node == nil || f.Kind != yaml.MappingNode {
		return pairs
	}
	for pair := range slices.Chunk(f.Content, 2) {
		pairs[pair[0].Value] = f.child(pair[1], "."+pair[0].Value)
	}
	return pairs
}

// at follows keys down through maps. The result is absent if one of them is.
func (f field) at(keys ...string) field {
	for _, key := range keys {
		f = f.pairs()[key]
	}
	return f
}

// hasPools reports whether f has a configList, in any letter case, or may get one by a merge key.
func (f field) hasPools() bool {
	for key := range f.pairs() {
		if strings.EqualFold(strings.TrimSpace(key), configListKey) || key == "<<" {
			return true
		}
	}
	return false
}

func (f field) isText() bool { return f.present() && f.Kind == yaml.ScalarNode }

func (f field) isManifest() bool {
	return f.at("kind").isText() && !f.hasPools() && !f.at(configKey).hasPools()
}

// parseDocuments reads the one config of a file, and passes over the manifests that hold none.
func parseDocuments(src source, documents []*yaml.Node) (*File, error) {
	var found []field
	var lines []int
	for _, document := range documents {
		root := field{Node: document.Content[0]}
		for _, config := range configsIn(root) {
			found = append(found, config)
			lines = append(lines, document.Line)
		}
	}
	switch {
	case len(found) == 0:
		return nil, fmt.Errorf("%s: there is no pool in these manifests; add a ConfigMap whose config.json has a configList, or a NicClusterPolicy with spec.%s.config",
			src.name, operatorKey)
	case len(found) > 1 && found[1].path == "":
		return nil, fmt.Errorf("%s: line %d: a second document starts; put all pools in one configList", src.name, lines[1])
	case len(found) > 1:
		return nil, fmt.Errorf("%s: line %d: %s: this is a second config, after the one at line %d; give the driver a file with one of them",
			src.name, found[1].Line, found[1].path, found[0].Line)
	case found[0].path != "":
		return parseEmbedded(src, found[0])
	case leavesPoolsToChart(found[0]):
		return nil, fmt.Errorf("%s: %w", src.name, ErrChartDefault)
	default:
		return parseTree(src, found[0].Node)
	}
}

// configsIn returns the strings of a document that hold a config. If it is no manifest and has no such string, the
// result is the document itself.
func configsIn(root field) []field {
	if root.isManifest() {
		return configsInManifest(root)
	}
	for _, text := range []field{root.at(configKey), root.at(operatorKey, configKey)} {
		if text.isText() && !root.hasPools() {
			return []field{text}
		}
	}
	return []field{root}
}

func configsInManifest(manifest field) (found []field) {
	switch kind := manifest.at("kind").Value; {
	case kind == "ConfigMap":
		// Other device plugins have a config.json too.
		data := manifest.at("data").pairs()
		for _, key := range slices.Sorted(maps.Keys(data)) {
			if data[key].isText() && strings.Contains(strings.ToLower(data[key].Value), strings.ToLower(configListKey)) {
				found = append(found, data[key])
			}
		}
	case kind == "NicClusterPolicy":
		if text := manifest.at("spec", operatorKey, configKey); text.isText() {
			found = append(found, text)
		}
	case strings.HasSuffix(kind, "List"):
		// This is what "kubectl get -o yaml" prints.
		for _, item := range manifest.at("items").items() {
			if item.isManifest() {
				found = append(found, configsInManifest(item)...)
			}
		}
	}
	return found
}

// parseEmbedded reads a config that is a string in another file.
func parseEmbedded(outer source, text field) (*File, error) {
	place := fmt.Sprintf("%s: line %d: %s", outer.name, text.Line, text.path)
	if outer.embedded {
		return nil, fmt.Errorf("%s: this is a string inside a string; write the config itself here", place)
	}
	if text.Style&yaml.LiteralStyle == 0 {
		// The string's lines are not the file's, so a message needs the numbers of both.
		return parseText(source{name: place, embedded: true, defaultAccess: outer.defaultAccess}, []byte(text.Value))
	}
	// A block after "|" has the file's own lines. With empty lines in front, it has their numbers too.
	lines := strings.Repeat("\n", text.Line) + strings.TrimPrefix(text.Value, "\ufeff")
	return parseText(source{name: outer.name, embedded: true, defaultAccess: outer.defaultAccess}, []byte(lines))
}

// leavesPoolsToChart reports whether root is a values file to which Helm would add the chart's configList.
func leavesPoolsToChart(root field) bool {
	values := root.pairs()
	for key := range values {
		if !slices.Contains(chartValues, key) {
			return false
		}
	}
	config := values[configKey]
	if config.Node == nil {
		return len(values) > 0
	}
	for key := range config.pairs() {
		if key == configListKey || !slices.Contains(topNames, key) {
			return false
		}
	}
	return config.Kind == yaml.MappingNode
}
