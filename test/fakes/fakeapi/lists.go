package fakeapi

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"
)

func init() {
	// A watcher of the tracker panics when its channel is full, as it is while hundreds of slices are published.
	watch.DefaultChanSize = 4096
}

// selector is the label and field selectors of a request.
type selector struct {
	labels labels.Selector
	fields fields.Selector
}

func selectorOf(r *http.Request) (s selector, err error) {
	if s.labels, err = labels.Parse(r.FormValue("labelSelector")); err != nil {
		return s, err
	}
	s.fields, err = fields.ParseSelector(r.FormValue("fieldSelector"))
	return s, err
}

func (s selector) matches(item runtime.Object) bool {
	object := item.(Object)
	values := fields.Set{"metadata.name": object.GetName()}
	switch object := object.(type) {
	case *corev1.Pod:
		values["spec.nodeName"] = object.Spec.NodeName
		values["status.phase"] = string(object.Status.Phase)
	case *corev1.Event:
		values["type"] = object.Type
	case *resourceapi.ResourceSlice:
		values["spec.driver"] = object.Spec.Driver
		values["spec.nodeName"] = ptr.Deref(object.Spec.NodeName, "")
	}
	return s.labels.Matches(labels.Set(object.GetLabels())) && s.fields.Matches(values)
}

// sortedItems returns those of a list in the order of a real server.
func sortedItems(list runtime.Object) []runtime.Object {
	items, _ := meta.ExtractList(list) // The tracker has made it.
	slices.SortFunc(items, func(a, b runtime.Object) int { return strings.Compare(keyOf(a), keyOf(b)) })
	return items
}

func keyOf(item runtime.Object) string {
	return item.(Object).GetNamespace() + "/" + item.(Object).GetName()
}

// list gives pages only to a client that asks with a limit. A page goes on after the last item of the one before,
// so that no item is missed while others come and go.
func (s *Server) list(r *http.Request, at target) (runtime.Object, error) {
	wanted, err := selectorOf(r)
	if err != nil {
		return nil, err
	}
	list, err := s.tracker.List(at.resource, at.kind, at.namespace)
	if err != nil {
		return nil, err
	}
	after := r.FormValue("continue")
	items := slices.DeleteFunc(sortedItems(list), func(item runtime.Object) bool { return keyOf(item) <= after || !wanted.matches(item) })
	limit, _ := strconv.Atoi(r.FormValue("limit"))
	if size := min(limit, cmp.Or(s.options.PageSize, 2)); size > 0 && len(items) > size {
		items = items[:size]
		list.(metav1.ListInterface).SetContinue(keyOf(items[size-1]))
	}
	return list, meta.SetList(list, items)
}

func (s *Server) watch(w http.ResponseWriter, r *http.Request, at target) {
	wanted, err := selectorOf(r)
	// After a refusal to stream the list, a client lists and then watches.
	if err != nil || r.URL.Query().Has("sendInitialEvents") {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	watcher, err := s.tracker.Watch(at.resource, at.namespace, metav1.ListOptions{ResourceVersion: r.FormValue("resourceVersion")})
	if err != nil {
		reply(w, nil, err)
		return
	}
	defer watcher.Stop()
	for {
		_ = http.NewResponseController(w).Flush() // It fails only if the client has gone.
		select {
		case <-r.Context().Done():
			return
		case event := <-watcher.ResultChan():
			if wanted.matches(event.Object) {
				_ = json.NewEncoder(w).Encode(metav1.WatchEvent{Type: string(event.Type), Object: runtime.RawExtension{Object: event.Object}})
			}
		}
	}
}
