// Package fakelists plays an API server with a fixed set of objects, for the tests of kubectl rdma. It lists and gets
// them, patches Nodes, evicts pods, and runs a stub for an exec.
package fakelists

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/websocket"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"sigs.k8s.io/yaml"
)

// pageSize is small, so that every client has to follow pages.
const pageSize = 2

var route = regexp.MustCompile(`^/apis?/((?:[^/]+/)?v1)(?:/namespaces/([^/]+))?/([a-z]+)(?:/([^/]+))?(/exec|/eviction)?$`)

var kinds = map[string]string{
	"nodes": "Node", "pods": "Pod", "configmaps": "ConfigMap", "events": "Event", "resourcequotas": "ResourceQuota",
	"resourceslices": "ResourceSlice", "resourceclaims": "ResourceClaim", "deviceclasses": "DeviceClass", "devicetaintrules": "DeviceTaintRule",
	"validatingadmissionpolicies": "ValidatingAdmissionPolicy", "daemonsets": "DaemonSet", "servicecidrs": "ServiceCIDR",
}

// Options say how a server differs from a sound one with an admin for its user.
type Options struct {
	// Forbidden and Missing are patterns of the URLs that get 403 and 404. A URL ends with "?" and its query.
	Forbidden, Missing string
	// User is the user in the kubeconfig, as YAML. If Token is set, a request without it gets 401.
	User, Token string
	// Probe writes what rdma-probe prints for a route.
	Probe func(stdout io.Writer, route string)
	// Exec, if set, runs every command in place of Probe, and returns its exit status.
	Exec func(pod string, command []string, stdin io.Reader, stdout, stderr io.Writer) int
}

// Server is a running one.
type Server struct {
	Kubeconfig string

	options  Options
	mu       sync.Mutex
	objects  []object
	requests []string
}

type object struct {
	metav1.PartialObjectMetadata
	text json.RawMessage
}

// Start serves the objects of some manifests until the test ends.
func Start(t *testing.T, manifests string, options Options) *Server {
	s := &Server{options: options, Kubeconfig: t.TempDir() + "/kubeconfig"}
	for manifest := range strings.SplitSeq(manifests, "\n---\n") {
		o, err := parse(manifest)
		if err != nil {
			t.Fatal(err, "\n", manifest)
		}
		s.objects = append(s.objects, o)
	}
	// Clients send credentials only over TLS.
	server := httptest.NewUnstartedServer(http.HandlerFunc(s.serve))
	// A client drops the spare connections of parallel requests, which the server would log.
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	const kubeconfig = `{current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}], users: [{name: u, user: {%s}}],
  clusters: [{name: c, cluster: {server: %q, insecure-skip-tls-verify: true}}]}`
	if err := os.WriteFile(s.Kubeconfig, fmt.Appendf(nil, kubeconfig, cmp.Or(options.User, "token: any"), server.URL), 0o600); err != nil {
		t.Fatal(err)
	}
	return s
}

// Requests returns the URLs so far that match a pattern.
func (s *Server) Requests(pattern string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.requests), func(url string) bool { return !matches(pattern, url) })
}

func matches(pattern, url string) bool {
	return pattern != "" && regexp.MustCompile(pattern).MatchString(url)
}

// parse gives a claim the defaults that the API server would, and names for its requests.
func parse(manifest string) (o object, err error) {
	if o.text, err = yaml.YAMLToJSON([]byte("---\n" + manifest)); err != nil {
		return o, err
	}
	if err := json.Unmarshal(o.text, &o.PartialObjectMetadata); err != nil || o.Kind != "ResourceClaim" {
		return o, err
	}
	var claim resourceapi.ResourceClaim
	if err := json.Unmarshal(o.text, &claim); err != nil {
		return o, err
	}
	setDefaults := func(mode *resourceapi.DeviceAllocationMode, count *int64) {
		*mode = cmp.Or(*mode, resourceapi.DeviceAllocationModeExactCount)
		if *mode == resourceapi.DeviceAllocationModeExactCount {
			*count = cmp.Or(*count, 1)
		}
	}
	for i := range claim.Spec.Devices.Requests {
		request := &claim.Spec.Devices.Requests[i]
		request.Name = cmp.Or(request.Name, fmt.Sprint("r", i))
		if request.Exactly != nil {
			setDefaults(&request.Exactly.AllocationMode, &request.Exactly.Count)
		}
		for j := range request.FirstAvailable {
			way := &request.FirstAvailable[j]
			way.Name = fmt.Sprint("s", j)
			setDefaults(&way.AllocationMode, &way.Count)
		}
	}
	o.text, err = json.Marshal(claim)
	return o, err
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	url := r.URL.Path + "?" + r.URL.RawQuery
	s.mu.Lock()
	s.requests = append(s.requests, url)
	s.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	parts := route.FindStringSubmatch(r.URL.Path)
	switch {
	case s.options.Token != "" && r.Header.Get("Authorization") != "Bearer "+s.options.Token:
		w.WriteHeader(http.StatusUnauthorized)
	case matches(s.options.Forbidden, url):
		w.WriteHeader(http.StatusForbidden)
	case r.URL.Path == "/api/v1":
		fmt.Fprintln(w, `{"groupVersion": "v1", "resources": [{"name": "pods/eviction", "kind": "Eviction", "group": "policy", "version": "v1"}]}`)
	case parts == nil || matches(s.options.Missing, url):
		http.NotFound(w, r)
	case parts[3] == "selfsubjectaccessreviews":
		fmt.Fprintf(w, `{"apiVersion": %q, "kind": "SelfSubjectAccessReview", "status": {"allowed": %t}}`, parts[1], !matches(s.options.Forbidden, "/exec?"))
	case parts[5] == "/exec":
		s.exec(w, r, parts[4])
	case parts[5] == "/eviction":
		s.evict(w, parts[2], parts[4])
	case parts[4] != "":
		s.getOrPatch(w, r, kinds[parts[3]], parts[2], parts[4])
	default:
		s.list(w, r, metav1.TypeMeta{APIVersion: parts[1], Kind: kinds[parts[3]] + "List"}, parts[2])
	}
}

func (s *Server) getOrPatch(w http.ResponseWriter, r *http.Request, kind, namespace, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.objects, func(o object) bool { return o.Kind == kind && o.Namespace == namespace && o.Name == name })
	if i < 0 {
		http.NotFound(w, r)
		return
	}
	if r.Method == http.MethodPatch {
		patch, _ := io.ReadAll(r.Body)
		patched, err := strategicpatch.StrategicMergePatch(s.objects[i].text, patch, corev1.Node{})
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		s.objects[i].text = patched
	}
	_, _ = w.Write(s.objects[i].text)
}

func (s *Server) evict(w http.ResponseWriter, namespace, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.objects = slices.DeleteFunc(s.objects, func(o object) bool { return o.Kind == "Pod" && o.Namespace == namespace && o.Name == name })
	w.WriteHeader(http.StatusCreated)
}

func (s *Server) list(w http.ResponseWriter, r *http.Request, kind metav1.TypeMeta, namespace string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	query := r.URL.Query()
	byLabels, err := labels.Parse(query.Get("labelSelector"))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	var found []json.RawMessage
	for _, o := range s.objects {
		if o.Kind+"List" == kind.Kind && (namespace == "" || o.Namespace == namespace) &&
			byLabels.Matches(labels.Set(o.Labels)) && o.has(fields.ParseSelectorOrDie(query.Get("fieldSelector"))) {
			found = append(found, o.text)
		}
	}
	start, _ := strconv.Atoi(query.Get("continue"))
	list := struct {
		metav1.TypeMeta
		Metadata metav1.ListMeta   `json:"metadata"`
		Items    []json.RawMessage `json:"items"`
	}{TypeMeta: kind, Items: found[start:min(start+pageSize, len(found))]}
	if start+pageSize < len(found) {
		list.Metadata.Continue = strconv.Itoa(start + pageSize)
	}
	_ = json.NewEncoder(w).Encode(list)
}

func (o object) has(selector fields.Selector) bool {
	var content unstructured.Unstructured
	_ = content.UnmarshalJSON(o.text) // It has been parsed before.
	values := fields.Set{}
	for _, wanted := range selector.Requirements() {
		values[wanted.Field], _, _ = unstructured.NestedString(content.Object, strings.Split(wanted.Field, ".")...)
	}
	return selector.Matches(values)
}

func (s *Server) exec(w http.ResponseWriter, r *http.Request, pod string) {
	websocket.Server{
		Handshake: func(config *websocket.Config, _ *http.Request) error {
			config.Protocol = []string{remotecommand.StreamProtocolV5Name}
			return nil
		},
		Handler: func(conn *websocket.Conn) {
			defer func() { _ = conn.Close() }()
			stdout := channel{conn, remotecommand.StreamStdOut}
			command := r.URL.Query()["command"]
			status := 0
			if s.options.Exec == nil {
				s.options.Probe(stdout, command[1])
			} else {
				stdin := readStdin(conn, r.URL.Query().Has("stdin"))
				status = s.options.Exec(pod, command, stdin, stdout, channel{conn, remotecommand.StreamStdErr})
			}
			result := `{"status": "Success"}`
			if status != 0 {
				result = fmt.Sprintf(`{"status": "Failure", "reason": "NonZeroExitCode", "details": {"causes": [{"reason": "ExitCode", "message": "%d"}]}}`, status)
			}
			fmt.Fprintln(channel{conn, remotecommand.StreamErr}, result)
		},
	}.ServeHTTP(w, r)
}

// readStdin returns all that the client sends before it closes that stream.
func readStdin(conn *websocket.Conn, isOpen bool) io.Reader {
	var stdin bytes.Buffer
	var message []byte
	for isOpen && websocket.Message.Receive(conn, &message) == nil && message[0] == remotecommand.StreamStdIn {
		stdin.Write(message[1:])
	}
	return &stdin
}

// channel is one stream of an exec. Each of its messages starts with its number.
type channel struct {
	conn   *websocket.Conn
	number byte
}

func (c channel) Write(data []byte) (int, error) {
	return len(data), websocket.Message.Send(c.conn, append([]byte{c.number}, data...))
}
