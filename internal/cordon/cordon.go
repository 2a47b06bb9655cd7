// Package cordon reads and writes the two annotations of a Node that take HCAs out of service.
//
// api.Cordon alone decides which HCAs those are. api.CordonNotes adds why and when.
package cordon

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
)

// Entry is one name in a cordon. Its JSON is a stable format.
type Entry struct {
	// HCA is as in api.Cordon: an RDMA name, a netdev or a PCI address.
	HCA string `json:"hca"`
	// Name is what the admin called the HCA. It is empty if the entry has no note, as when it was written by hand.
	Name   string    `json:"name"`
	Reason string    `json:"reason,omitempty"`
	Since  time.Time `json:"since,omitzero"`
}

// Label returns the name to show to people.
func (e Entry) Label() string {
	if e.Name != "" {
		return e.Name
	}
	return e.HCA
}

// Labels returns the label of each entry.
func Labels(entries []Entry) (labels []string) {
	for _, entry := range entries {
		labels = append(labels, entry.Label())
	}
	return labels
}

// Parse returns an entry for each name in the value of api.Cordon, with its note from the value of api.CordonNotes.
// "kubectl annotate" edits only the first, so a note whose name has gone is dropped.
func Parse(names, notes string) (entries []Entry) {
	var noted []Entry
	if json.Unmarshal([]byte(notes), &noted) != nil {
		// The cordon holds without its notes.
		noted = nil
	}
	for _, name := range wording.Names(names) {
		entry := Entry{HCA: name}
		if i := slices.IndexFunc(noted, func(note Entry) bool { return note.HCA == name }); i >= 0 {
			entry = noted[i]
		}
		entries = append(entries, entry)
	}
	return entries
}

// Format returns the values of api.Cordon and api.CordonNotes. An empty one stands for no annotation.
func Format(entries []Entry) (names, notes string, err error) {
	var hcas []string
	var noted []Entry
	for _, entry := range entries {
		hcas = append(hcas, entry.HCA)
		if entry.Name != "" {
			noted = append(noted, entry)
		}
	}
	var text []byte
	if len(noted) > 0 {
		text, err = json.Marshal(noted)
	}
	return strings.Join(hcas, ","), string(text), err
}
