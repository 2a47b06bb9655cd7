package config

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	dscpKey = "dscp"
	envKey  = "env"
	maxDSCP = 63
	// maxVariables keeps the CDI file small, which has a pool's variables once for each of its names.
	maxVariables = 64
	// variableName is what a shell passes on to the programs that it starts. The chart checks names with the same pattern.
	variableName = `^[A-Za-z_][A-Za-z0-9_]{0,127}$`
)

var variableNamePattern = regexp.MustCompile(variableName)

// dscp returns nil for a key that is absent, since 0 is a class too.
func (r *reader) dscp(f field) *int {
	if f.Node == nil {
		return nil
	}
	// The settings of NCCL and of the HCA have the whole byte, so that is the number that people know.
	class, _ := strconv.Atoi(strings.TrimSpace(f.Value))
	switch {
	case !f.present():
		r.fail(f, "it has no value", "write the fabric's DSCP, such as 26, or remove the key")
	case class > maxDSCP && class < 256:
		r.fail(f, fmt.Sprintf("%d is above %d, and looks like a traffic class", class, maxDSCP), fmt.Sprintf("write its DSCP, which is %d", class/4))
	default:
		return new(r.integer(f, 0, 0, maxDSCP))
	}
	return nil
}

// env returns nil if there is no variable.
func (r *reader) env(f field) map[string]string {
	const example = `write "NAME: value" pairs, such as {NCCL_DEBUG: INFO}`
	switch {
	case f.Node == nil, f.Kind == yaml.MappingNode && len(f.Content) == 0:
		return nil
	case !f.present():
		r.fail(f, "it has no value", example+", or remove the key")
		return nil
	case f.Kind != yaml.MappingNode:
		r.fail(f, f.describe()+" is not a map of variables", example)
		return nil
	case countKeys(f.Node) > maxVariables:
		r.fail(f, fmt.Sprintf("there are more variables than the limit of %d", maxVariables), "set the others in the pods")
		return nil
	}
	variables := map[string]string{}
	pairs := r.pairs(f, "give each variable once")
	for _, name := range slices.Sorted(maps.Keys(pairs)) {
		variables[name] = r.variable(name, pairs[name])
	}
	return variables
}

// variable returns a value as it was typed, with any spaces that are in quotes.
func (r *reader) variable(name string, f field) string {
	switch {
	case !variableNamePattern.MatchString(name):
		r.fail(f, "this is no name of a variable", "use letters, digits and _, and write the value after a colon and a space")
	case !f.present():
		r.fail(f, "the variable has no value", `write its value, or "" for an empty one`)
	case f.Kind != yaml.ScalarNode:
		r.fail(f, f.describe()+" is not a single value", "write one, in quotes if it has brackets or a colon")
	case len(f.Value) > maxValueBytes:
		r.fail(f, fmt.Sprintf("the value is longer than the limit of %d bytes", maxValueBytes), "set it in the pods")
	case strings.ContainsRune(f.Value, 0):
		r.fail(f, "the value has a zero byte, which no variable can hold", "remove it")
	}
	return f.Value
}
