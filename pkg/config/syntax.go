package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// maxMarks bounds the parser's memory, which is a few hundred bytes for each value.
	maxMarks = 100_000
	maxDepth = 100
)

var (
	tabWidths = []int{2, 4, 8}

	startsAsJSON = regexp.MustCompile(`\A(?:\s|(?://|#).*\n|/\*(?s:.*?)\*/)*\{`)
	jsonToken    = regexp.MustCompile(`"(?:[^"\\\n]|\\.)*"(?:\s*:)?|'[^'\n]*'|(?://|#).*|/\*(?s:.*?)\*/|\t`)
	tabIndent    = regexp.MustCompile(`(?m)^[ -]*\t[ \t]*`)
	errorLine    = regexp.MustCompile(`^line \d+: `)
)

// parseText evens out the ways in which a file is typed, keeping its line numbers, and parses it.
func parseText(name string, data []byte) (*File, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; save the file as UTF-8", name, err)
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0", " ").Replace(string(data))
	marks := 0
	for _, mark := range []string{",", ":", "- ", "-\n", "-\t", "?", "[", "{"} {
		marks += strings.Count(text, mark)
	}
	if marks > maxMarks {
		return nil, fmt.Errorf("%s: the file has more than the limit of %d keys and values; use at most %d pools, and globs", name, maxMarks, maxPools)
	}
	if startsAsJSON.MatchString(text) {
		return parseYAML(name, jsonToken.ReplaceAllStringFunc(text, jsonTokenAsYAML))
	}
	if tab := tabIndent.FindStringIndex(text); tab != nil {
		if limit := maxMarks / len(tabWidths); marks > limit { // It is parsed once for each width.
			return nil, fmt.Errorf("%s: the file has more than the limit of %d keys and values for one with tabs; indent with spaces", name, limit)
		}
		return parseTabbed(name, text, 1+strings.Count(text[:tab[0]], "\n"))
	}
	return parseYAML(name, text)
}

// jsonTokenAsYAML respells the few things that a YAML parser reads otherwise than JSON's users mean them:
// comments, tabs, some escapes, and a line break before a colon.
func jsonTokenAsYAML(token string) string {
	blank := " " + strings.Repeat("\n", strings.Count(token, "\n"))
	switch token[0] {
	case '\'':
		return token
	case '"':
		quoted := token[:strings.LastIndexByte(token, '"')+1]
		var value string
		if json.Unmarshal([]byte(quoted), &value) != nil {
			return token
		}
		if len(quoted) < len(token) {
			return strconv.Quote(value) + ":" + blank
		}
		return strconv.Quote(value)
	}
	return blank
}

// parseTabbed reads YAML that is indented with tabs, which YAML forbids since their width is unknown. The
// file is taken if every usual width that gives a config gives the same one.
func parseTabbed(name, text string, line int) (*File, error) {
	ambiguous := fmt.Errorf("%s: line %d: the indentation has a tab, and its width matters; indent with spaces", name, line)
	var found *File
	var firstErr error
	for _, width := range tabWidths {
		file, err := parseYAML(name, tabIndent.ReplaceAllStringFunc(text, func(indent string) string {
			var spaces []byte
			for part := range strings.SplitSeq(strings.TrimRight(indent, " "), "\t") {
				spaces = append(spaces, part...)
				spaces = append(spaces, strings.Repeat(" ", width-len(spaces)%width)...)
			}
			return string(spaces[:len(spaces)-width]) + indent[strings.LastIndexByte(indent, '\t')+1:]
		}))
		switch {
		case err != nil && firstErr == nil:
			firstErr = err
		case err != nil:
		case found == nil:
			found = file
		case !reflect.DeepEqual(found.Config, file.Config):
			return nil, ambiguous
		}
	}
	if found == nil {
		return nil, errors.Join(firstErr, fmt.Errorf("%s: line %d: the indentation has a tab, which may be the cause; indent with spaces", name, line))
	}
	return found, nil
}

func parseYAML(name, text string) (*File, error) {
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewBufferString(text)); ; {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, syntaxError(name, text, err)
		}
		if len(document.Content) == 0 || document.Content[0].Tag == nullTag {
			continue
		}
		if root != nil {
			return nil, fmt.Errorf("%s: line %d: a second document starts; put all pools in one configList", name, document.Line)
		}
		root = document.Content[0]
	}
	if root == nil {
		return nil, fmt.Errorf("%s: the file is empty; add a configList with at least one pool", name)
	}
	if budget := 2 * maxBytes; !fits(root, &budget, maxDepth) {
		return nil, fmt.Errorf("%s: with its aliases expanded, the file is past the limit of 1 MiB or %d levels; use fewer aliases", name, maxDepth)
	}
	return parseTree(name, root)
}

func syntaxError(name, text string, err error) error {
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	if !errorLine.MatchString(message) { // The parser names no line for the first one, nor for an alias or a bad character.
		at := strings.IndexFunc(text, func(c rune) bool { return c < ' ' && c != '\n' && c != '\t' })
		if _, rest, ok := strings.Cut(message, "unknown anchor '"); ok {
			anchor, _, _ := strings.Cut(rest, "'")
			at = strings.Index(text, "*"+anchor)
		}
		message = fmt.Sprintf("line %d: %s", 1+strings.Count(text[:max(at, 0)], "\n"), message)
	}
	return fmt.Errorf("%s: %s; check the brackets, commas, quotes and indentation from there on, and quote a glob that starts with *", name, message)
}

// fits reports whether node, with aliases expanded, is within a budget of bytes and a depth.
func fits(node *yaml.Node, budget *int, depth int) bool {
	if *budget -= 8 + len(node.Value); *budget < 0 || depth < 0 {
		return false
	}
	if node.Alias != nil {
		return fits(node.Alias, budget, depth-1)
	}
	for _, child := range node.Content {
		if !fits(child, budget, depth-1) {
			return false
		}
	}
	return true
}
