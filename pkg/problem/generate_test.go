package problem

import (
	"maps"
	"slices"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/test/generated"
)

func TestGeneratedManual(t *testing.T) {
	var rows [][]string
	for _, reason := range slices.Sorted(maps.Keys(kinds)) {
		mark := func(effect Effect) string {
			if (Problem{Reason: reason}).Has(effect) {
				return "yes"
			}
			return "no"
		}
		rows = append(rows, []string{"`" + reason + "`", mark(Event), mark(NotReady), kinds[reason].meaning})
	}
	generated.Table(t, "docs/reference/problems.md", []string{"reason", "Event", "fails `/readyz`", "meaning"}, rows)
}
