package wording

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
)

var digits = regexp.MustCompile(`\d+`)

// SortKey returns a text by which names sort as people number them, with gpu-9 before gpu-10.
func SortKey(name string) string {
	return digits.ReplaceAllStringFunc(name, func(number string) string { return fmt.Sprintf("%020s", number) })
}

// CompareNames compares by SortKey.
func CompareNames(a, b string) int {
	return cmp.Or(strings.Compare(SortKey(a), SortKey(b)), strings.Compare(a, b))
}
