package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// This file has all that the reader forgives in a file's syntax: its encoding and line ends, comments in JSON,
// and tabs in YAML. docs/reference/config-files.md promises these, and no more should be added.

// maxMarks bounds the parser's memory, which is a few hundred bytes for each value.
const maxMarks = 100_000

var (
	tabWidths = []int{2, 4, 8}

	startsAsJSON = regexp.MustCompile(`\A(?:\s|(?://|#).*\n|/\*(?s:.*?)\*/)*\{`)
	jsonToken    = regexp.MustCompile(`"(?:[^"\\\n]|\\.)*"(?:\s*:)?|'[^'\n]*'|(?://|#).*|/\*(?s:.*?)\*/|\t`)
	tabIndent    = regexp.MustCompile(`(?m)^[ -]*\t[ \t]*`)
)

// parseText evens out the ways in which a file is typed, keeping its line numbers, and parses it.
func parseText(src source, data []byte) (*File, error) {
	name := src.name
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
		return parseYAML(src, jsonToken.ReplaceAllStringFunc(text, jsonTokenAsYAML))
	}
	if tab := tabIndent.FindStringIndex(text); tab != nil {
		if limit := maxMarks / len(tabWidths); marks > limit { // It is parsed once for each width.
			return nil, fmt.Errorf("%s: the file has more than the limit of %d keys and values for one with tabs; indent with spaces", name, limit)
		}
		return parseTabbed(src, text, 1+strings.Count(text[:tab[0]], "\n"))
	}
	return parseYAML(src, text)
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
func parseTabbed(src source, text string, line int) (*File, error) {
	name := src.name
	ambiguous := fmt.Errorf("%s: line %d: the indentation has a tab, and its width matters; indent with spaces", name, line)
	var found *File
	var firstErr error
	for _, width := range tabWidths {
		spaced := tabIndent.ReplaceAllStringFunc(text, func(indent string) string { return expandTabs(indent, width) })
		file, err := parseYAML(src, spaced)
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

// expandTabs replaces each tab with the spaces that reach the next multiple of width.
func expandTabs(indent string, width int) string {
	var expanded strings.Builder
	for _, c := range indent {
		if c == '\t' {
			expanded.WriteString(strings.Repeat(" ", width-expanded.Len()%width))
		} else {
			expanded.WriteRune(c)
		}
	}
	return expanded.String()
}
