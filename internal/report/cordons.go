package report

import (
	"fmt"
	"io"
	"time"

	"github.com/rdma-shared/rdma-shared-driver/internal/cordon"
)

// Cordon is an HCA that is out of service. A cordon that was set by hand has no reason and no time.
type Cordon struct {
	// HCA is the RDMA name that it has now.
	HCA    string    `json:"hca"`
	Reason string    `json:"reason,omitempty"`
	Since  time.Time `json:"since,omitzero"`
}

// CordonsOf returns the HCAs that the entries of a Node's cordon stand for.
func (r *Report) CordonsOf(entries []cordon.Entry) (cordons []Cordon) {
	for _, entry := range entries {
		for _, hca := range r.HCAsCalled(entry.HCA) {
			cordons = append(cordons, Cordon{HCA: hca, Reason: entry.Reason, Since: entry.Since})
		}
	}
	return cordons
}

// writeCordons quotes the reason, which can be any text.
func (r *Report) writeCordons(out io.Writer) {
	for _, c := range r.Cordons {
		line := c.HCA + " is cordoned"
		if !c.Since.IsZero() {
			line += " since " + c.Since.UTC().Format(time.RFC3339)
		}
		if c.Reason != "" {
			line += fmt.Sprintf(": %q", c.Reason)
		}
		fmt.Fprintln(out, line+".")
	}
}
