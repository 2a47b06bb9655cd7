package report

import (
	"fmt"
	"strings"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
)

// Values of Rejection.Selector that are no selector.
const (
	IsolatedCheck api.Selector = "isolated"
	CordonCheck   api.Selector = "cordon"
	NetworkCheck  api.Selector = "network"
	// ExcludePrefix comes before the key of a selector under exclude.
	ExcludePrefix = "exclude."
)

// Rejection is why an HCA is not in a pool: the first check that it failed.
type Rejection struct {
	HCA string `json:"hca"`
	// Selector is a selector's key, such a key with "exclude." in front, "isolated", "uverbs", "cordon",
	// "network" or "periodicUpdateInterval".
	Selector api.Selector `json:"selector"`
	Wanted   []string     `json:"wanted"`
	Actual   []string     `json:"actual"`
}

func (r Rejection) String() string {
	switch {
	case r.Selector == IsolatedCheck:
		return fmt.Sprintf("%s: it is %s, which reaches no other host", r.HCA, wording.List(r.Actual))
	case r.Selector == CordonCheck:
		return fmt.Sprintf("%s: it is cordoned by the Node's annotation %s", r.HCA, api.Cordon)
	case strings.HasPrefix(string(r.Selector), ExcludePrefix):
		return fmt.Sprintf("%s: %s has %s", r.HCA, r.Selector, wording.List(r.Wanted))
	default:
		return fmt.Sprintf("%s: %s wants %s, found %s", r.HCA, r.Selector, wording.List(r.Wanted), wording.List(r.Actual))
	}
}

// Unmatched is a name in a selector that matches nothing on the host.
type Unmatched struct {
	// Selector is a selector's key, with "exclude." in front for one under exclude.
	Selector api.Selector `json:"selector"`
	Name     string       `json:"name"`
}

// Skipped is a pool that is not for this node.
type Skipped struct {
	Name string `json:"name"`
	Why  string `json:"why"`
}
