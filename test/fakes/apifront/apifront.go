// Package apifront stands in front of a fake API server. It can refuse requests, and has a Node that can come and go.
package apifront

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakenode"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

// Front is a running front.
type Front struct {
	Kubeconfig string
	Node       fakenode.Node
	// Refused counts the requests that were refused.
	Refused atomic.Int64
	// TooEarly counts those among them that came before an earlier answer's Retry-After had passed.
	TooEarly atomic.Int64
	rule     atomic.Pointer[rule]
}

type rule struct {
	code     int
	requests *regexp.Regexp
	// retryAfter is in seconds, or 0 for an answer without that header.
	retryAfter  int
	lastRefusal atomic.Pointer[time.Time]
}

// Start starts a front that stops with the test. Its Node has the UID "first".
func Start(t *testing.T, behind *fakeapi.Server) *Front {
	config, err := clientcmd.BuildConfigFromFlags("", behind.Kubeconfig)
	h.Must(t, err)
	target, err := url.Parse(config.Host)
	h.Must(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ErrorLog = log.New(io.Discard, "", 0)

	f := &Front{Kubeconfig: t.TempDir() + "/kubeconfig"}
	f.Node.Create("first")
	routes := http.NewServeMux()
	routes.Handle("/", proxy)
	f.Node.Route(routes)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !f.refuse(w, r) {
			routes.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	text := fmt.Sprintf(`{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}`, server.URL)
	h.Must(t, os.WriteFile(f.Kubeconfig, []byte(text), 0o600))
	return f
}

// Refuse answers with a status code to each new request whose method and path, such as "GET /version", match.
func (f *Front) Refuse(code int, pattern string) {
	f.rule.Store(&rule{code: code, requests: regexp.MustCompile(pattern)})
}

// Throttle is Refuse with 429, and tells the client how many seconds to wait.
func (f *Front) Throttle(seconds int, pattern string) {
	f.rule.Store(&rule{code: http.StatusTooManyRequests, requests: regexp.MustCompile(pattern), retryAfter: seconds})
}

// Allow ends any refusal.
func (f *Front) Allow() { f.rule.Store(nil) }

func (f *Front) refuse(w http.ResponseWriter, r *http.Request) bool {
	rule := f.rule.Load()
	if rule == nil || !rule.requests.MatchString(r.Method+" "+r.URL.Path) {
		return false
	}
	if rule.retryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(rule.retryAfter))
		last := rule.lastRefusal.Swap(new(time.Now()))
		if last != nil && time.Since(*last) < time.Duration(rule.retryAfter)*time.Second {
			f.TooEarly.Add(1)
		}
	}
	f.Refused.Add(1)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(rule.code)
	_ = json.NewEncoder(w).Encode(metav1.Status{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
		Status:   metav1.StatusFailure,
		Code:     int32(rule.code),
		Message:  "the front says no",
	})
	return true
}
