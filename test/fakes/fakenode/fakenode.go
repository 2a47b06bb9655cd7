// Package fakenode plays the API server's part for one Node object.
package fakenode

import (
	"encoding/json"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
)

// Node answers to any name. The zero value does not exist.
type Node struct{ state watch.Value[state] }

type state struct {
	uid                 types.UID // empty while there is no Node
	allocatable         corev1.ResourceList
	labels, annotations map[string]string
}

// Create makes the Node anew, with nothing allocatable.
func (n *Node) Create(uid types.UID) { n.state.Set(state{uid: uid}) }

// Delete deletes the Node.
func (n *Node) Delete() { n.state.Set(state{}) }

// SetAllocatable sets what the Node lists.
func (n *Node) SetAllocatable(list corev1.ResourceList) {
	n.state.Edit(func(s *state) { s.allocatable = list })
}

// SetLabels replaces the Node's labels.
func (n *Node) SetLabels(labels map[string]string) {
	n.state.Edit(func(s *state) { s.labels = labels })
}

// SetAnnotations replaces the Node's annotations.
func (n *Node) SetAnnotations(annotations map[string]string) {
	n.state.Edit(func(s *state) { s.annotations = annotations })
}

// Route adds the routes to get and to watch the Node.
func (n *Node) Route(routes *http.ServeMux) {
	routes.HandleFunc("GET /api/v1/nodes/{name}", n.get)
	routes.HandleFunc("GET /api/v1/nodes", n.watch)
}

func (s state) object(name string) *corev1.Node {
	return &corev1.Node{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Node"},
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: s.uid, Labels: s.labels, Annotations: s.annotations},
		Status:     corev1.NodeStatus{Allocatable: s.allocatable},
	}
}

func (n *Node) get(w http.ResponseWriter, r *http.Request) {
	now := n.state.Get()
	if now.uid == "" {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(now.object(r.PathValue("name")))
}

func (n *Node) watch(w http.ResponseWriter, r *http.Request) {
	name := strings.TrimPrefix(r.URL.Query().Get("fieldSelector"), "metadata.name=")
	type event struct {
		Type   string       `json:"type"`
		Object *corev1.Node `json:"object"`
	}
	w.Header().Set("Content-Type", "application/json")
	existed := false
	for {
		now, changed := n.state.Follow()
		switch {
		case now.uid != "" && existed:
			_ = json.NewEncoder(w).Encode(event{"MODIFIED", now.object(name)})
		case now.uid != "":
			_ = json.NewEncoder(w).Encode(event{"ADDED", now.object(name)})
		case existed:
			_ = json.NewEncoder(w).Encode(event{"DELETED", now.object(name)})
		}
		existed = now.uid != ""
		_ = http.NewResponseController(w).Flush()
		select {
		case <-r.Context().Done():
			return
		case <-changed:
		}
	}
}
