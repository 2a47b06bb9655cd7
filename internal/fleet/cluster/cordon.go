package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/cordon"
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
func (c *Client) EditCordon(ctx context.Context, name string, edit func([]cordon.Entry) []cordon.Entry) (entries []cordon.Entry, err error) {
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := c.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		entries = edit(cordonOf(node))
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
