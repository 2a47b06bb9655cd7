// Package generated keeps files, and parts of files, in step with the Go tables that they are made from.
package generated

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/rdma-shared/rdma-shared-driver/test/checkout"
)

// Read returns a file of the checkout.
func Read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(checkout.Path(name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// File fails the test unless a file of the checkout is want. Under "make generate" it writes the file instead.
func File(t *testing.T, name, want string) {
	t.Helper()
	if os.Getenv("GENERATE") != "" {
		if err := os.WriteFile(checkout.Path(name), []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if diff := cmp.Diff(want, Read(t, name)); diff != "" {
		t.Errorf("%s is stale; run \"make generate\" (-want +got):\n%s", name, diff)
	}
}

// Table is File for the rows of the Markdown table that has a header.
func Table(t *testing.T, name string, header []string, rows [][]string) {
	t.Helper()
	head := row(header) + strings.Repeat("|---", len(header)) + "|\n"
	before, rest, found := strings.Cut(Read(t, name), head)
	if !found {
		t.Fatalf("%s has no table that starts with\n%s", name, head)
	}
	for strings.HasPrefix(rest, "|") {
		_, rest, _ = strings.Cut(rest, "\n")
	}
	var body strings.Builder
	for _, cells := range rows {
		body.WriteString(row(cells))
	}
	File(t, name, before+head+body.String()+rest)
}

func row(cells []string) string {
	return strings.ReplaceAll("| "+strings.Join(cells, " | ")+" |\n", "|  |", "| |")
}
