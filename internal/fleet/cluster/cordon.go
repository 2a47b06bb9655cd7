package cluster

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/cordon"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
)

// cordonOf returns a node's cordon. An entry without a note gets the latest time at which it can have been made.
func cordonOf(node *corev1.Node) []cordon.Entry {
	entries := cordon.Parse(node.Annotations[api.Cordon], node.Annotations[api.CordonNotes])
	for i := range entries {
		if entries[i].Since.IsZero() {
			entries[i].Since = cordonWritten(node)
		}
	}
	return entries
}

// cordonWritten returns when the last writer of the cordon last changed the Node, or the zero time.
func cordonWritten(node *corev1.Node) time.Time {
	for _, writer := range node.ManagedFields {
		if writer.Time != nil && writer.FieldsV1 != nil && bytes.Contains(writer.FieldsV1.GetRawBytes(), []byte(`"f:`+api.Cordon+`"`)) {
			return writer.Time.UTC()
		}
	}
	return time.Time{}
}

// Cordon returns the names of a node's cordoned HCAs, as the admin gave them.
func (v *View) Cordon(node string) []string { return cordon.Labels(v.Cordons[node]) }

// cordonPatch fails with a conflict if the Node has changed, so that no other admin's entry is lost.
type cordonPatch struct {
	Metadata struct {
		ResourceVersion string `json:"resourceVersion"`
		// Annotations has a null for one that is to go.
		Annotations map[string]*string `json:"annotations"`
	} `json:"metadata"`
}

// EditCordon changes a node's cordon, and returns what it is then. It calls edit again after a conflict.
// r is the node's report, or nil if no driver there could be asked.
func (c *Client) EditCordon(ctx context.Context, name string, r *report.Report, edit func([]cordon.Entry) []cordon.Entry) (entries []cordon.Entry, err error) {
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := c.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		entries = edit(cordonOf(node))
		renameRenumbered(r, entries)
		names, notes, err := cordon.Format(entries)
		if err != nil {
			return err
		}
		var patch cordonPatch
		patch.Metadata.ResourceVersion = node.ResourceVersion
		patch.Metadata.Annotations = map[string]*string{api.Cordon: nilIfEmpty(names), api.CordonNotes: nilIfEmpty(notes)}
		text, err := json.Marshal(patch)
		if err == nil {
			_, err = c.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, text, metav1.PatchOptions{})
		}
		return err
	})
	return entries, err
}

func nilIfEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// Cordoning returns the edit that adds some HCAs to a cordon.
func Cordoning(r *report.Report, hcas []string, reason string) func([]cordon.Entry) []cordon.Entry {
	now := time.Now().UTC().Truncate(time.Second)
	return func(entries []cordon.Entry) []cordon.Entry {
		for _, name := range hcas {
			i := slices.IndexFunc(entries, func(e cordon.Entry) bool { return r.SameHCAs(e.HCA, name) })
			if i < 0 {
				i = len(entries)
				entries = append(entries, cordon.Entry{HCA: name})
			}
			// A second cordon keeps the time of the first, since that tells which pods still hold the HCA.
			entry := &entries[i]
			entry.Name = entry.Label()
			entry.HCA = lastingName(r, entry.HCA)
			entry.Reason = cmp.Or(reason, entry.Reason)
			entry.Since = cmp.Or(entry.Since, now)
		}
		return entries
	}
}

// lastingName returns a name for the same HCA that outlives a reboot or a reload of the kernel driver, which can
// renumber HCAs. That is its PCI address. Where subfunctions share the address, or there is none, it is its netdev.
func lastingName(r *report.Report, name string) string {
	if r == nil {
		return name
	}
	for _, hca := range r.HCAs {
		if !slices.Equal(r.HCAsCalled(name), []string{hca.Name}) {
			continue
		}
		if r.SameHCAs(hca.PCIAddress, name) {
			return hca.PCIAddress
		}
		if len(hca.Netdevs) > 0 && r.SameHCAs(hca.Netdevs[0].Name, name) {
			return hca.Netdevs[0].Name
		}
	}
	return name
}

// renameRenumbered gives each entry whose name no longer stands for its card the name that the card has now.
func renameRenumbered(r *report.Report, entries []cordon.Entry) {
	if r == nil {
		return
	}
	for i, entry := range entries {
		if now := r.HCAsCalled(entry.HCA); len(now) == 1 && !r.SameHCAs(entry.HCA, entry.Label()) {
			entries[i].Name = now[0]
		}
	}
}
