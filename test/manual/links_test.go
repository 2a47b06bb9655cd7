// Package manual checks the project's Markdown pages.
package manual

import (
	"io/fs"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/russross/blackfriday/v2"

	"github.com/rdma-shared/rdma-shared-driver/test/checkout"
)

// page has what a link can come from, and what it can lead to.
type page struct {
	links   []string
	anchors []string
}

var punctuation = regexp.MustCompile(`[^\pL\pN_ -]`)

// anchor returns the name that GitHub gives a heading.
func anchor(heading *blackfriday.Node) string {
	var text strings.Builder
	heading.Walk(func(node *blackfriday.Node, _ bool) blackfriday.WalkStatus {
		text.Write(node.Literal)
		return blackfriday.GoToNext
	})
	words := punctuation.ReplaceAllString(strings.ToLower(text.String()), "")
	return strings.ReplaceAll(words, " ", "-")
}

func parse(text []byte) page {
	var p page
	document := blackfriday.New(blackfriday.WithExtensions(blackfriday.CommonExtensions)).Parse(text)
	document.Walk(func(node *blackfriday.Node, entering bool) blackfriday.WalkStatus {
		switch {
		case !entering:
		case node.Type == blackfriday.Heading:
			p.anchors = append(p.anchors, anchor(node))
		case node.Type == blackfriday.Link, node.Type == blackfriday.Image:
			p.links = append(p.links, string(node.Destination))
		}
		return blackfriday.GoToNext
	})
	return p
}

func readPages(t *testing.T, files fs.FS) map[string]page {
	t.Helper()
	pages := map[string]page{}
	err := fs.WalkDir(files, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(name) != ".md" {
			return err
		}
		text, err := fs.ReadFile(files, name)
		pages[name] = parse(text)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return pages
}

func TestLinksLeadSomewhere(t *testing.T) {
	files := os.DirFS(checkout.Path())
	pages := readPages(t, files)
	if len(pages["README.md"].links) == 0 {
		t.Fatal("found no link in README.md")
	}
	for name, p := range pages {
		for _, link := range p.links {
			address, err := url.Parse(link)
			if err != nil {
				t.Errorf("%s: %v", name, err)
				continue
			}
			if address.IsAbs() {
				continue
			}
			target := name
			if address.Path != "" {
				target = path.Join(path.Dir(name), address.Path)
			}
			if _, err := fs.Stat(files, target); err != nil {
				t.Errorf("%s links to %s: %v", name, link, err)
				continue
			}
			if address.Fragment != "" && !slices.Contains(pages[target].anchors, address.Fragment) {
				t.Errorf("%s links to %s, and %s has no such heading", name, link, target)
			}
		}
	}
}
