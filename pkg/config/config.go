// Package config reads and checks the config file.
package config

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/validate/content"
	k8slabels "k8s.io/apimachinery/pkg/labels"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

const (
	maxBytes  = 1 << 20
	maxPools  = 256
	maxShares = 65536
	// maxActiveHCAs is far more than a host has.
	maxActiveHCAs = 65536
	// maxGigabits is far above any port's rate, and below most rates that are given in Mb/s by mistake.
	maxGigabits = 9999
	// maxValueBytes leaves room for a pasted sysfs path. The report repeats a value for each HCA that it rejects.
	maxValueBytes = 1024
)

// File is a config that can be served, and what is doubtful about it.
type File struct {
	api.Config
	Warnings []problem.Problem
}

// Read returns a file's bytes for Parse. It stops just past the size limit.
func Read(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read the config: %w; name it with --config-file", err)
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, maxBytes+1))
}

// Parse reads a config in JSON or YAML, which may stand in a Helm values file or among manifests.
// Its error lists all mistakes, one a line, each starting with name. A pool with no access gets verbs.
func Parse(name string, data []byte) (*File, error) {
	return ParseWithDefaultAccess(name, data, api.AccessVerbs)
}

// ParseWithDefaultAccess is Parse for a front end whose pools have another access unless they name one.
func ParseWithDefaultAccess(name string, data []byte, access api.Access) (*File, error) {
	if len(data) > maxBytes {
		return nil, fmt.Errorf("%s: the file is larger than the limit of 1 MiB; shorten long lists with globs", name)
	}
	return parseText(source{name: name, defaultAccess: access}, data)
}

// source is a text that is being parsed.
type source struct {
	// name starts each message.
	name string
	// embedded is set for a text that is a string in another. It cannot hold a third.
	embedded bool
	// defaultAccess is that of a pool which names none.
	defaultAccess api.Access
}

// parseTree turns a YAML document into a config.
func parseTree(src source, root *yaml.Node) (*File, error) {
	r := &reader{source: src}
	config := r.config(field{Node: root})
	if len(r.errs) > 0 {
		return nil, errors.Join(r.errs...)
	}
	return &File{Config: config, Warnings: r.warnings}, nil
}

func (r *reader) config(root field) api.Config {
	top, unknown := r.mapping(root, append([]string{configKey}, topNames...))
	values := top[configKey]
	if values.present() && !top[configListKey].present() {
		// This is a Helm values file, whose other keys are the chart's.
		root = values
		top, unknown = r.mapping(root, topNames)
	} else if values.Node != nil && values.Kind == yaml.MappingNode {
		r.fail(values, "there is a config both here and at the top level", "keep one")
	}
	config := r.topValues(top)

	list := top[configListKey]
	switch {
	case !list.present() || list.Kind == yaml.SequenceNode && len(list.Content) == 0:
		r.fail(root, "there is no pool", "add a configList with at least one")
	case list.Kind != yaml.SequenceNode:
		r.fail(list, list.describe()+" is not a list of pools", `start each pool with "- ", or put [ ] around them`)
	case len(list.Content) > maxPools:
		r.fail(list, fmt.Sprintf("%d pools are more than the limit of %d", len(list.Content), maxPools), "merge pools")
	default:
		config.Pools = r.pools(list)
	}

	// Selectors that slipped out of their pool would leave it with every HCA.
	selectsAll := slices.ContainsFunc(config.Pools, func(p api.Pool) bool { return len(p.Selectors) == 0 })
	for _, key := range unknown {
		byPlace := harmless
		if _, selects := nearMiss(key.Value, slices.Concat(selectorNames, []string{selectorsKey, devicesKey})); selects && selectsAll {
			byPlace = takesAll
		}
		r.unknownKey(key, topNames, byPlace)
	}
	return config
}

// entry is a pool, and where it stands.
type entry struct {
	api.Pool
	path string
}

// hides reports whether e applies on every node that a later entry would.
func (e entry) hides(later api.Pool) bool {
	return e.Name() == later.Name() && k8slabels.SelectorFromValidatedSet(e.NodeSelector).Matches(k8slabels.Set(later.NodeSelector))
}

func (r *reader) pools(list field) (pools []api.Pool) {
	var earlier []entry
	for _, item := range list.items() {
		errsBefore := len(r.errs)
		pool := r.pool(item)
		// A nodeSelector with a mistake has lost a label, and would seem to hide more than it does.
		if pool.ResourceName == "" || len(r.errs) > errsBefore && pool.NodeSelector != nil {
			continue
		}
		if i := slices.IndexFunc(earlier, func(e entry) bool { return e.hides(pool) }); i >= 0 {
			r.fail(item, fmt.Sprintf("the name %q is already that of %s, which applies on every node that this entry would", pool.Name(), earlier[i].path),
				"rename one of them, or give each its own nodeSelector and put the narrower first")
			continue
		}
		earlier = append(earlier, entry{pool, item.path})
		if why := whyRefused(pool.Name()); why != "" {
			r.warn(problem.PoolLeftOut, item, fmt.Sprintf("pool %q is left out, because Kubernetes refuses its name: %s", pool.Name(), why),
				"use a lower-case DNS name as resourcePrefix, and up to 63 letters, digits and inner -_. as resourceName")
			continue
		}
		pools = append(pools, pool)
	}
	return pools
}

func (r *reader) pool(item field) api.Pool {
	keys, unknown := r.mapping(item, poolNames)
	if keys == nil {
		return api.Pool{}
	}
	pool := r.poolValues(keys)
	pool.Selectors = r.selectors(item, keys[selectorsKey], keys[devicesKey])
	pool.Exclude = r.exclude(keys[excludeKey])
	pool.Network = r.network(keys[networkKey], pool.RdmaHcaMax)
	if pool.ResourceName == "" {
		r.fail(item, "resourceName is missing", "name the pool")
	}
	if pool.PerHCA && pool.MaxSharesPerRequest > 1 {
		r.warn(problem.ConfigWarning, keys[maxSharesKey], "it is ignored with perHCA, where a count of n means n HCAs", "remove it")
	}
	byPlace := harmless
	if keys[selectorsKey].Node == nil && keys[devicesKey].Node == nil {
		byPlace = takesAll
	}
	for _, key := range unknown {
		r.unknownKey(key, poolNames, byPlace)
	}
	return pool
}

// whyRefused applies the kubelet's rules for an extended resource name, which must also fit in a quota.
func whyRefused(name string) string {
	if strings.Contains(name, "kubernetes.io/") || strings.HasPrefix(name, "requests.") {
		return "the prefix is reserved"
	}
	if errs := content.IsLabelKey("requests." + name); len(errs) > 0 {
		why, _, _ := strings.Cut(errs[0], " (e.g.")
		return why
	}
	return ""
}
