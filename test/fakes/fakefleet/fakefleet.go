// Package fakefleet plays an API server, with nodes and a RoCE fabric behind it, for "kubectl rdma check".
// Pods run as soon as they are created, and an exec answers as the check's scripts would.
package fakefleet

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/rdma-shared/rdma-shared-driver/internal/report"
)

// Pool is the one that all nodes offer. They are node-0 and up, and their HCAs mlx5_0 and up.
const Pool = "rdma/roce"

// Options say what the fleet has, and what is wrong with it.
type Options struct {
	Nodes, Rails int
	// Legacy offers the pool as a device plugin does. PerHCA is for DRA.
	Legacy, PerHCA bool
	// HidesGIDs shows GIDs only to pods with hostNetwork, as NVIDIA's OFED does.
	HidesGIDs bool
	// Delay is how long each answer takes.
	Delay time.Duration
	// Denied are permissions that the user lacks, such as "create jobs".
	Denied []string
	// Admit may refuse a pod, or change its status.
	Admit func(node int, pod *corev1.Pod) error
	// Report and Survey may change what the driver and the check's pod say of a node.
	Report func(node int, r *report.Report)
	Survey func(node int, lines string) string
	// Perftest returns what send.sh prints of a run, or "" for one that passes.
	Perftest func(from, to, rail int, large bool) string
}

// Fleet is a running one.
type Fleet struct {
	Kubeconfig string

	options Options
	mu      sync.Mutex
	// objects has what the client has created and not deleted, by "resource/name".
	objects map[string]runtime.Object
	created []runtime.Object
	calls   map[string]int
	patches []string
	// underWay is how many requests wait for their answer, and mostAtOnce its peak.
	underWay, mostAtOnce int
}

// Start serves a fleet until the test ends.
func Start(t testing.TB, options Options) *Fleet {
	f := &Fleet{Kubeconfig: t.TempDir() + "/kubeconfig", options: options, objects: map[string]runtime.Object{}, calls: map[string]int{}}
	server := httptest.NewUnstartedServer(f.routes())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	const kubeconfig = `{current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}], users: [{name: u, user: {token: any}}],
  clusters: [{name: c, cluster: {server: %q, insecure-skip-tls-verify: true}}]}`
	if err := os.WriteFile(f.Kubeconfig, fmt.Appendf(nil, kubeconfig, server.URL), 0o600); err != nil {
		t.Fatal(err)
	}
	return f
}

// Seen is what the client has done.
type Seen struct {
	// Calls counts the requests under "all", and the execs also under the name of their script.
	Calls map[string]int
	// Left names the objects that are not deleted.
	Left    []string
	Created []runtime.Object
	// NodePatches has a node's name and a patch in each entry.
	NodePatches []string
	MostAtOnce  int
}

// Seen returns what the client has done so far.
func (f *Fleet) Seen() Seen {
	f.mu.Lock()
	defer f.mu.Unlock()
	return Seen{maps.Clone(f.calls), slices.Sorted(maps.Keys(f.objects)), slices.Clone(f.created), slices.Clone(f.patches), f.mostAtOnce}
}

func (f *Fleet) routes() http.Handler {
	mux := http.NewServeMux()
	handle := func(pattern string, answer func(*http.Request) runtime.Object) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			f.mu.Lock()
			defer f.mu.Unlock()
			write(w, answer(r))
		})
	}
	handle("GET /api/v1/nodes", f.listNodes)
	handle("/api/v1/nodes/{name}", f.getOrPatchNode)
	handle("GET /api/v1/pods", f.listDrivers)
	handle("GET /apis/resource.k8s.io/v1/resourceslices", f.listSlices)
	handle("POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews", f.review)
	for _, group := range []string{"/api/v1", "/apis/batch/v1", "/apis/resource.k8s.io/v1"} {
		handle("POST "+group+"/namespaces/default/{resource}", f.create)
		handle(group+"/namespaces/default/{resource}/{name}", f.editOrDelete)
		handle("GET "+group+"/namespaces/default/{resource}", f.listCreated)
	}
	mux.HandleFunc("/api/v1/namespaces/{namespace}/pods/{name}/exec", f.exec)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.mu.Lock()
		f.calls["all"]++
		f.underWay++
		f.mostAtOnce = max(f.mostAtOnce, f.underWay)
		f.mu.Unlock()
		time.Sleep(f.options.Delay)
		f.mu.Lock()
		f.underWay--
		f.mu.Unlock()
		mux.ServeHTTP(w, r)
	})
}

func write(w http.ResponseWriter, object runtime.Object) {
	kinds, _, _ := scheme.Scheme.ObjectKinds(object)
	object.GetObjectKind().SetGroupVersionKind(kinds[0])
	w.Header().Set("Content-Type", "application/json")
	if status, isStatus := object.(*metav1.Status); isStatus {
		w.WriteHeader(int(status.Code))
	}
	_ = json.NewEncoder(w).Encode(object)
}

func read(r *http.Request) runtime.Object {
	body, _ := io.ReadAll(r.Body)
	object, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
	if err != nil {
		panic(err)
	}
	return object
}

func (f *Fleet) review(r *http.Request) runtime.Object {
	review := read(r).(*authorizationv1.SelfSubjectAccessReview)
	asked := review.Spec.ResourceAttributes
	review.Status.Allowed = !slices.Contains(f.options.Denied, strings.TrimSuffix(asked.Verb+" "+asked.Resource+"/"+asked.Subresource, "/"))
	return review
}

func (f *Fleet) create(r *http.Request) runtime.Object {
	object := read(r)
	if pod, isPod := object.(*corev1.Pod); isPod {
		node := nodeOf(pod)
		pod.Status = corev1.PodStatus{
			Phase:             corev1.PodRunning,
			PodIPs:            []corev1.PodIP{{IP: fmt.Sprintf("10.88.%d.%d", node/256, node%256)}},
			ContainerStatuses: []corev1.ContainerStatus{{Name: pod.Spec.Containers[0].Name, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}},
		}
		if f.options.Admit != nil {
			if err := f.options.Admit(node, pod); err != nil {
				return &apierrors.NewForbidden(corev1.Resource("pods"), pod.Name, err).ErrStatus
			}
		}
	}
	f.objects[r.PathValue("resource")+"/"+object.(metav1.Object).GetName()] = object
	f.created = append(f.created, object)
	return object
}

func nodeOf(pod *corev1.Pod) int {
	return numberIn(pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchFields[0].Values[0])
}

func (f *Fleet) editOrDelete(r *http.Request) runtime.Object {
	key := r.PathValue("resource") + "/" + r.PathValue("name")
	object := f.objects[key]
	if object == nil {
		return &apierrors.NewNotFound(corev1.Resource(r.PathValue("resource")), r.PathValue("name")).ErrStatus
	}
	if r.Method == http.MethodDelete {
		delete(f.objects, key)
	}
	return object
}

func (f *Fleet) listCreated(r *http.Request) runtime.Object {
	var pods corev1.PodList
	var claims resourceapi.ResourceClaimList
	for _, object := range f.objects {
		switch object := object.(type) {
		case *corev1.Pod:
			pods.Items = append(pods.Items, *object)
		case *resourceapi.ResourceClaim:
			claims.Items = append(claims.Items, *object)
		}
	}
	lists := map[string]runtime.Object{"pods": &pods, "resourceclaims": &claims, "events": &corev1.EventList{}}
	return lists[r.PathValue("resource")]
}
