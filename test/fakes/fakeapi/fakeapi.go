// Package fakeapi plays as much of the Kubernetes API server as the DRA driver uses, over real HTTP.
package fakeapi

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakenode"
)

// Options describe the cluster. The zero value is 1.37 with its default feature gates.
type Options struct {
	Version              string
	NoCapacity, NoTaints bool
	Down                 bool
	// Services is the range of a ServiceCIDR. Without one the cluster lacks that API, and with "forbidden" the driver may not list it.
	Services string
}

// Server is a running API server.
type Server struct {
	Kubeconfig string

	mu      sync.Mutex
	options Options
	slices  map[string]*resourceapi.ResourceSlice
	claims  map[string]*resourceapi.ResourceClaim
	events  []string
	forbid  bool
	history []metav1.WatchEvent // of slices; the resource version after event i is i+1
	grown   chan struct{}       // closed when history grows

	node fakenode.Node
}

// Start starts a server that stops with the test.
func Start(t testing.TB, options Options) *Server {
	s := &Server{Kubeconfig: t.TempDir() + "/kubeconfig", options: options, grown: make(chan struct{}),
		slices: map[string]*resourceapi.ResourceSlice{}, claims: map[string]*resourceapi.ResourceClaim{},
		history: make([]metav1.WatchEvent, 1)}
	const group = "/apis/resource.k8s.io/v1"
	routes := http.NewServeMux()
	routes.HandleFunc("GET /version", s.version)
	routes.HandleFunc("GET /apis/networking.k8s.io/v1/servicecidrs", s.listServiceCIDRs)
	routes.HandleFunc("/api/v1/namespaces/default/events", s.createEvent)
	routes.HandleFunc("GET "+group+"/namespaces/default/resourceclaims/{name}", func(w http.ResponseWriter, r *http.Request) {
		reply(w, s.claims[r.PathValue("name")])
	})
	routes.HandleFunc("GET "+group+"/resourceslices", s.listSlices)
	routes.HandleFunc("POST "+group+"/resourceslices", s.putSlice)
	routes.HandleFunc("PUT "+group+"/resourceslices/{name}", s.putSlice)
	routes.HandleFunc("DELETE "+group+"/resourceslices/{name}", func(w http.ResponseWriter, r *http.Request) {
		s.deleteSlice(r.PathValue("name"))
		reply(w, &metav1.Status{Status: metav1.StatusSuccess})
	})
	all := http.NewServeMux()
	s.node.Create("node-uid")
	s.node.Route(all)
	all.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		routes.ServeHTTP(w, r)
	})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if s.isDown() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		all.ServeHTTP(w, r)
	}))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	config := fmt.Sprintf(`{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}`, server.URL)
	if err := os.WriteFile(s.Kubeconfig, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	return s
}

func (s *Server) isDown() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.options.Down
}

func reply(w io.Writer, object runtime.Object) { _ = json.NewEncoder(w).Encode(object) }

func decode(w http.ResponseWriter, r *http.Request, into runtime.Object) bool {
	body, _ := io.ReadAll(r.Body)
	if _, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, into); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return false
	}
	return true
}

func (s *Server) version(w http.ResponseWriter, _ *http.Request) {
	if s.options.Version == "" {
		s.options.Version = "v1.37.2"
	}
	fmt.Fprintf(w, `{"gitVersion": %q}`, s.options.Version)
}

func (s *Server) listServiceCIDRs(w http.ResponseWriter, r *http.Request) {
	switch s.options.Services {
	case "":
		http.NotFound(w, r)
	case "forbidden":
		w.WriteHeader(http.StatusForbidden)
	default:
		fmt.Fprintf(w, `{"items": [{"spec": {"cidrs": [%q]}}]}`, s.options.Services)
	}
}

func (s *Server) createEvent(w http.ResponseWriter, r *http.Request) {
	if event := new(corev1.Event); decode(w, r, event) {
		s.events = append(s.events, fmt.Sprintf("%s %s %s: %s", event.InvolvedObject.Kind, event.InvolvedObject.Name, event.Reason, event.Message))
		reply(w, event)
	}
}

func (s *Server) listSlices(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	switch {
	case query.Has("sendInitialEvents"): // The client then lists and watches.
		w.WriteHeader(http.StatusBadRequest)
	case !query.Has("watch"):
		list := &resourceapi.ResourceSliceList{ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(len(s.history))}}
		for _, slice := range s.slices {
			list.Items = append(list.Items, *slice)
		}
		reply(w, list)
	default:
		for next, _ := strconv.Atoi(query.Get("resourceVersion")); r.Context().Err() == nil; {
			for ; next < len(s.history); next++ {
				reply(w, &s.history[next])
			}
			_ = http.NewResponseController(w).Flush()
			grown := s.grown
			s.mu.Unlock()
			select {
			case <-grown:
			case <-r.Context().Done():
			}
			s.mu.Lock()
		}
	}
}

func (s *Server) putSlice(w http.ResponseWriter, r *http.Request) {
	slice := &resourceapi.ResourceSlice{}
	if !decode(w, r, slice) {
		return
	}
	if s.forbid {
		w.WriteHeader(http.StatusForbidden)
		reply(w, &metav1.Status{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, Status: metav1.StatusFailure,
			Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Message: "denied by a policy"})
		return
	}
	slice.TypeMeta = metav1.TypeMeta{APIVersion: "resource.k8s.io/v1", Kind: "ResourceSlice"}
	for i := range slice.Spec.Devices {
		device := &slice.Spec.Devices[i]
		if s.options.NoCapacity && device.AllowMultipleAllocations != nil {
			device.AllowMultipleAllocations = nil
		}
		if s.options.NoTaints {
			device.Taints = nil
		}
	}
	if !r.URL.Query().Has("dryRun") {
		change := "MODIFIED"
		if slice.Name == "" {
			slice.Name = slice.GenerateName + strconv.Itoa(len(s.history))
			slice.UID = types.UID(slice.Name)
			change = "ADDED"
		}
		s.slices[slice.Name] = slice
		s.record(change, slice)
	}
	reply(w, slice)
}

func (s *Server) deleteSlice(name string) {
	if slice := s.slices[name]; slice != nil {
		delete(s.slices, name)
		s.record("DELETED", slice.DeepCopy())
	}
}

func (s *Server) record(change string, slice *resourceapi.ResourceSlice) {
	slice.ResourceVersion = strconv.Itoa(len(s.history) + 1)
	raw, _ := json.Marshal(slice)
	s.history = append(s.history, metav1.WatchEvent{Type: change, Object: runtime.RawExtension{Raw: raw}})
	close(s.grown)
	s.grown = make(chan struct{})
}

// Slices returns the ResourceSlices, by name. The caller must not change them.
func (s *Server) Slices() (sorted []*resourceapi.ResourceSlice) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(s.slices)) {
		sorted = append(sorted, s.slices[name])
	}
	return sorted
}

// Devices returns the devices of a pool, by its resourceName.
func (s *Server) Devices(name string) (devices []resourceapi.Device) {
	for _, slice := range s.Slices() {
		for _, device := range slice.Spec.Devices {
			if *device.Attributes["resourceName"].StringValue == name {
				devices = append(devices, device)
			}
		}
	}
	return devices
}

// Shares returns the shares of a pool's untainted devices, in either layout.
func (s *Server) Shares(name string) (shares int) {
	for _, device := range s.Devices(name) {
		if capacity := device.Capacity["shares"].Value; len(device.Taints) == 0 {
			shares += max(int(capacity.Value()), 1)
		}
	}
	return shares
}

// DeleteSlices does what a kubelet does when it starts.
func (s *Server) DeleteSlices() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name := range s.slices {
		s.deleteSlice(name)
	}
}

// Writes returns how often a slice or an Event has been written.
func (s *Server) Writes() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.history) - 1 + len(s.events)
}

// Events returns each Event as "Kind name Reason: message".
func (s *Server) Events() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.events)
}

// SetClaim stores a claim in the default namespace.
func (s *Server) SetClaim(claim *resourceapi.ResourceClaim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.claims[claim.Name] = claim
}

// SetAllocatable sets what the Node lists.
func (s *Server) SetAllocatable(allocatable corev1.ResourceList) {
	s.node.SetAllocatable(allocatable)
}

// SetLabels replaces the Node's labels.
func (s *Server) SetLabels(labels map[string]string) { s.node.SetLabels(labels) }

// SetAnnotations replaces the Node's annotations.
func (s *Server) SetAnnotations(annotations map[string]string) { s.node.SetAnnotations(annotations) }

// SetForbidden makes the server refuse or accept writes of slices, as an admission policy could.
func (s *Server) SetForbidden(forbid bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forbid = forbid
}

// SetDown makes the server refuse or serve all new requests.
func (s *Server) SetDown(down bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.options.Down = down
}
