package config

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

const (
	nullTag = "!!null"
	// maxFindings keeps a hostile file from filling memory and logs.
	maxFindings = 1000
)

// field is a place in the document. Its Node is nil where the key is absent.
type field struct {
	*yaml.Node
	path string
}

func (f field) present() bool { return f.Node != nil && f.Tag != nullTag }

func (f field) child(node *yaml.Node, step string) field {
	if node.Alias != nil {
		node = node.Alias
	}
	return field{node, strings.TrimPrefix(f.path+step, ".")}
}

// items returns the elements of a list, and takes any other value as a list of one.
func (f field) items() (items []field) {
	if !f.present() {
		return nil
	}
	if f.Kind != yaml.SequenceNode {
		return []field{f}
	}
	for i, node := range f.Content {
		items = append(items, f.child(node, "["+strconv.Itoa(i)+"]"))
	}
	return items
}

func (f field) describe() string {
	switch f.Kind {
	case yaml.SequenceNode:
		return "a list"
	case yaml.MappingNode:
		return "a map"
	default:
		return fmt.Sprintf("%.80q", f.Value)
	}
}

// reader takes typed values out of the document, and collects what is wrong with them.
type reader struct {
	source
	errs     []error
	warnings []problem.Problem
	// ranges are the different entries of network.addresses so far, of all pools.
	ranges []placedRange
}

func (r *reader) locate(f field, message string) string {
	if f.path != "" {
		message = f.path + ": " + message
	}
	return fmt.Sprintf("%s: line %d: %s", r.name, f.Line, message)
}

func (r *reader) fail(f field, message, remedy string) {
	if len(r.errs) < maxFindings {
		r.errs = append(r.errs, fmt.Errorf("%s; %s", r.locate(f, message), remedy))
	}
}

func (r *reader) warn(reason string, f field, message, remedy string) {
	if len(r.warnings) < maxFindings {
		r.warnings = append(r.warnings, problem.Problem{Reason: reason, Message: r.locate(f, message), Remedy: remedy})
	}
}

// mapping returns the values of the known keys, which match in any case, and the other keys.
// It returns a nil map for anything but a mapping.
func (r *reader) mapping(f field, known []string) (values map[string]field, unknown []field) {
	if f.Kind != yaml.MappingNode {
		r.fail(f, f.describe()+" is not a map", `write "key: value" pairs, with the keys `+strings.Join(known, ", "))
		return nil, nil
	}
	values = map[string]field{}
	var merged []field
	for pair := range slices.Chunk(f.Content, 2) {
		key := f.child(pair[0], "")
		i := slices.IndexFunc(known, func(k string) bool { return strings.EqualFold(k, strings.TrimSpace(key.Value)) })
		switch {
		case key.Tag == "!!merge":
			merged = append(merged, f.child(pair[1], "").items()...)
		case i < 0:
			unknown = append(unknown, key)
		case values[known[i]].Node != nil:
			r.fail(key, fmt.Sprintf("the key %q is there twice, first at line %d", key.Value, values[known[i]].Line), "keep one")
		default:
			values[known[i]] = f.child(pair[1], "."+known[i])
		}
	}
	for _, source := range merged {
		inherited, others := r.mapping(field{source.Node, f.path}, known)
		unknown = append(unknown, others...)
		for key, value := range inherited {
			if values[key].Node == nil {
				values[key] = value
			}
		}
	}
	return values, unknown
}

// strictMapping is mapping for a place where an unknown key is an error.
func (r *reader) strictMapping(f field, known ...string) map[string]field {
	values, unknown := r.mapping(f, known)
	for _, key := range unknown {
		r.fail(key, "the key "+key.describe()+" is unknown here", "use "+strings.Join(known, " or "))
	}
	return values
}

// pairs returns the values of a map whose keys the user chooses. remedy is for a key that is there twice.
func (r *reader) pairs(f field, remedy string) map[string]field {
	// The library follows merge keys, and finds a key that is there twice.
	var nodes map[string]yaml.Node
	if err := f.Decode(&nodes); err != nil {
		r.fail(f, strings.Join(strings.Fields(strings.TrimPrefix(err.Error(), "yaml: unmarshal errors:")), " "), remedy)
		return nil
	}
	pairs := map[string]field{}
	for key, node := range nodes {
		pairs[key] = f.child(&node, fmt.Sprintf("[%.80q]", key))
	}
	return pairs
}

// text returns a scalar as it was typed, whatever type YAML would give it.
func (r *reader) text(f field) string {
	if !f.present() {
		return ""
	}
	if f.Kind != yaml.ScalarNode {
		r.fail(f, f.describe()+" is not a single value", "write one, in quotes if it has brackets or a colon")
	}
	return strings.TrimSpace(f.Value)
}

func (r *reader) integer(f field, absent, low, high int) int {
	if !f.present() {
		return absent
	}
	n, err := strconv.Atoi(strings.TrimSuffix(strings.TrimSpace(f.Value), ".0"))
	if err != nil || n < low || n > high {
		limits := fmt.Sprintf("from %d to %d", low, high)
		if high == math.MaxInt64 {
			limits = fmt.Sprintf("of %d or more", low)
		}
		r.fail(f, f.describe()+" is not allowed", "write a whole number "+limits+", in digits alone")
		return absent
	}
	return n
}

func (r *reader) boolean(f field) bool {
	return slices.Contains([]string{"true", "yes", "on"}, choice(r, f, "false", "true", "false", "yes", "no", "on", "off"))
}

// choice returns one of the allowed words. A key without a value is an error: its default may be the widest.
func choice[T ~string](r *reader, f field, absent T, allowed ...T) T {
	if f.Node == nil {
		return absent
	}
	value := T(strings.ToLower(strings.TrimSpace(f.Value)))
	if !slices.Contains(allowed, value) {
		r.fail(f, f.describe()+" is not allowed", fmt.Sprintf("write one of %v", allowed))
	}
	return value
}
