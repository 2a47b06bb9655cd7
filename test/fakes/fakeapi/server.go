// Package fakeapi plays the Kubernetes API server, over TLS and with a token as a real one. client-go's tracker
// holds its objects. It checks no object, and runs no controller.
package fakeapi

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"
)

// Options say how a server differs from a sound one of Kubernetes 1.37, with an admin for its user.
type Options struct {
	Version string
	// NoCapacity and NoTaints drop the fields of those feature gates from ResourceSlices.
	NoCapacity, NoTaints bool
	// Down answers 503 until SetDown says otherwise.
	Down bool
	// Forbidden and Missing are patterns of the URLs that get 403 and 404. A URL ends with "?" and its query.
	Forbidden, Missing string
	// Denied are permissions that the user is told to lack, such as "create jobs", beside those of Forbidden.
	Denied []string
	// User is the user in the kubeconfig, as YAML, and Token what that user sends.
	User, Token string
	// PageSize is the most items in one page of a list. The default is small, so that clients have to follow pages.
	PageSize int
	// Delay is how long each answer takes.
	Delay time.Duration
	// Admit may change an object that a client creates, or refuse it.
	Admit func(runtime.Object) error
	// Fails may return a status code with which to refuse a request, which is given as "METHOD URL". 0 serves it.
	Fails func(request string) int
	// Probe writes what rdma-probe prints for a route.
	Probe func(stdout io.Writer, route string)
	// Exec, if set, runs every command in place of Probe, and returns its exit status.
	Exec func(pod string, command []string, stdin io.Reader, stdout, stderr io.Writer) int
}

// Server is a running one.
type Server struct {
	Kubeconfig string

	t       testing.TB
	options Options
	tracker clienttesting.ObjectTracker
	refusals

	// writing is held for each change of an object.
	writing sync.Mutex
	// versions counts the creates and updates of each resource, as the tracker does for its watches.
	versions map[schema.GroupVersionResource]int
	// created has all that clients have created, in order, and writes counts their changes.
	created []runtime.Object
	writes  int

	mu       sync.Mutex
	requests []string
	// underWay is how many requests wait for their answer, and mostAtOnce its peak.
	underWay, mostAtOnce int
}

// Start serves the objects of some manifests until the test ends.
func Start(t testing.TB, manifests string, options Options) *Server {
	options.Token = cmp.Or(options.Token, "the-token")
	s := &Server{
		Kubeconfig: t.TempDir() + "/kubeconfig",
		t:          t,
		options:    options,
		tracker:    clienttesting.NewObjectTracker(scheme.Scheme, scheme.Codecs.UniversalDecoder()),
		versions:   map[schema.GroupVersionResource]int{},
	}
	s.SetDown(options.Down)
	s.AddManifests(manifests)

	server := httptest.NewUnstartedServer(http.HandlerFunc(s.serve))
	// A client drops the spare connections of parallel requests, which the server would log.
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	const kubeconfig = `{current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}], users: [{name: u, user: {%s}}],
  clusters: [{name: c, cluster: {server: %q, certificate-authority-data: %q}}]}`
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	text := fmt.Appendf(nil, kubeconfig, cmp.Or(options.User, "token: "+options.Token), server.URL, base64.StdEncoding.EncodeToString(authority))
	s.must(os.WriteFile(s.Kubeconfig, text, 0o600))
	return s
}

func (s *Server) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// Requests returns those so far that match a pattern, as "METHOD URL".
func (s *Server) Requests(pattern string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	wanted := regexp.MustCompile(pattern)
	return slices.DeleteFunc(slices.Clone(s.requests), func(request string) bool { return !wanted.MatchString(request) })
}

// MostAtOnce returns the largest number of requests that have waited for their answer at one time.
func (s *Server) MostAtOnce() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.mostAtOnce
}

func matches(pattern, url string) bool {
	return pattern != "" && regexp.MustCompile(pattern).MatchString(url)
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	url := r.URL.Path + "?" + r.URL.RawQuery
	s.countAndDelay(r.Method + " " + url)
	w.Header().Set("Content-Type", "application/json")
	switch {
	case r.Header.Get("Authorization") != "Bearer "+s.options.Token:
		w.WriteHeader(http.StatusUnauthorized)
	case s.refuse(w, r), s.fail(w, r.Method+" "+url):
	case matches(s.options.Forbidden, url):
		w.WriteHeader(http.StatusForbidden)
	case matches(s.options.Missing, url):
		http.NotFound(w, r)
	case s.discover(w, r):
	default:
		s.serveObjects(w, r)
	}
}

func (s *Server) countAndDelay(request string) {
	s.mu.Lock()
	s.requests = append(s.requests, request)
	s.underWay++
	s.mostAtOnce = max(s.mostAtOnce, s.underWay)
	s.mu.Unlock()
	time.Sleep(s.options.Delay)
	s.mu.Lock()
	s.underWay--
	s.mu.Unlock()
}

// reply sends an object or, if err is set, that.
func reply(w http.ResponseWriter, object runtime.Object, err error) {
	if err != nil {
		failure, isStatus := errors.AsType[*apierrors.StatusError](err)
		if !isStatus {
			failure = apierrors.NewBadRequest(err.Error())
		}
		w.WriteHeader(int(failure.ErrStatus.Code))
		failure.ErrStatus.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
		_ = json.NewEncoder(w).Encode(failure.ErrStatus) // It fails only if the client has gone.
		return
	}
	_ = json.NewEncoder(w).Encode(withKind(object))
}

func withKind(object runtime.Object) runtime.Object {
	kinds, _, _ := scheme.Scheme.ObjectKinds(object) // All objects come from this scheme.
	object.GetObjectKind().SetGroupVersionKind(kinds[0])
	return object
}
