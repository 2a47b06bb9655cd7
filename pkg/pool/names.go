package pool

import (
	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
)

// Unmatched is a name in a pool's config that no HCA of the host has.
type Unmatched struct {
	// Selector is a selector's key, with "exclude." in front for one under exclude.
	Selector api.Selector
	Name     string
}

// Names has all that the host's HCAs are called, by the selector that takes such names.
type Names map[api.Selector][]string

// NamesOf returns the names of all HCAs of a host.
func NamesOf(h *host.Host) Names {
	all := Names{}
	for i := range h.HCAs {
		c := newCandidate(&h.HCAs[i])
		for _, selector := range namingSelectors {
			all[selector] = append(all[selector], c.values[selector]...)
		}
	}
	return all
}

// Has reports whether a name or glob matches one of the names of a selector.
func (n Names) Has(selector api.Selector, name string) bool {
	return matches(selector, name, n[selector])
}

func (n Names) unmatched(spec api.Pool) (unmatched []Unmatched) {
	for _, selector := range namingSelectors {
		for _, name := range spec.Selectors[selector] {
			if !n.Has(selector, name) {
				unmatched = append(unmatched, Unmatched{selector, name})
			}
		}
		for _, name := range spec.Exclude[selector] {
			if !n.Has(selector, name) {
				unmatched = append(unmatched, Unmatched{ExcludePrefix + selector, name})
			}
		}
	}
	return unmatched
}
