package apiclient

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

const (
	// refusalGracePeriod is how long a read must be refused before that counts, unless it has already failed a pod.
	// An API server that has just started refuses everybody until it has read the RBAC rules.
	refusalGracePeriod = 10 * time.Second
	repeatTimeout      = 5 * time.Second
	maxStatusSize      = 64 << 10
)

// read is a kind of request that the driver cannot do without.
type read string

const (
	getClaim    read = "get a ResourceClaim"
	getNode     read = "get its Node"
	listSlices  read = "list the ResourceSlices"
	watchSlices read = "watch the ResourceSlices"
)

// classify returns "" for other requests. The front end reports on its writes, and without a watch of the
// Node the driver polls.
func classify(request *http.Request) read {
	parts := strings.Split(request.URL.Path, "/")
	if request.Method != http.MethodGet || len(parts) < 2 {
		return ""
	}
	last := parts[len(parts)-1]
	parent := parts[len(parts)-2]
	switch {
	case parent == "resourceclaims":
		return getClaim
	case parent == "nodes":
		return getNode
	case last == "resourceslices" && request.URL.Query().Has("watch"):
		return watchSlices
	case last == "resourceslices":
		return listSlices
	default:
		return ""
	}
}

// Monitor notices when the API server stops answering the reads that pods depend on. Libraries make those reads, and
// tell their errors only to the kubelet or to the log, so it looks at the requests themselves.
// It is safe for concurrent use.
type Monitor struct {
	// client repeats failed reads. Its transport comes from wrap, which takes note of the result.
	client *http.Client

	mu       sync.Mutex
	failures map[read]*failure
}

// failure is a kind of read that has failed in the same way since it last worked.
type failure struct {
	// url and problem are those of the first such request, so that the problem keeps its words.
	url     string
	problem problem.Problem
	lasting problem.Lasting
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

type optionalKey struct{}

// Optional returns a context for reads on which no pod depends. The monitor does not count their results.
func Optional(ctx context.Context) context.Context {
	return context.WithValue(ctx, optionalKey{}, true)
}

// wrap returns a transport that shows its requests to the monitor.
func (m *Monitor) wrap(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(request *http.Request) (*http.Response, error) {
		response, err := next.RoundTrip(request)
		kind := classify(request)
		callerGaveUp := errors.Is(request.Context().Err(), context.Canceled)
		optional := request.Context().Value(optionalKey{}) != nil
		if kind != "" && !callerGaveUp && !optional {
			m.note(kind, request.URL.String(), diagnose(kind, response, err))
		}
		return response, err
	})
}

// diagnose returns the problem that the result of a read shows, or nil.
func diagnose(kind read, response *http.Response, err error) *problem.Problem {
	if err == nil && (response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden) {
		remedy := "restore the driver's RBAC, for example with helm upgrade"
		if response.StatusCode == http.StatusUnauthorized {
			remedy = "delete the driver's pod, so that the next gets a token of the ServiceAccount as it is now"
		}
		return &problem.Problem{
			Reason:  problem.AccessRefused,
			Message: fmt.Sprintf("the API server does not let the driver %s: %s", kind, describe(response)),
			Remedy:  remedy,
		}
	}
	// An outage alone leaves the driver ready. It counts once a pod has failed of it.
	if kind != getClaim || err == nil && response.StatusCode < http.StatusInternalServerError {
		return nil
	}
	if err == nil {
		err = errors.New(describe(response))
	}
	return &problem.Problem{
		Reason:  problem.ClaimsUnreadable,
		Message: fmt.Sprintf("the driver cannot %s, so pods cannot start: %s", kind, err),
		Remedy:  "check the API server, and the way to it from this node",
	}
}

// describe returns the status of a response and the server's words. It leaves the body for the caller to read.
func describe(response *http.Response) string {
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxStatusSize))
	response.Body.Close()
	response.Body = io.NopCloser(bytes.NewReader(body))
	var status metav1.Status
	_, _, _ = codecs.UniversalDeserializer().Decode(body, nil, &status) // Without a message, the code still says what happened.
	if status.Message == "" {
		return response.Status
	}
	return response.Status + ": " + status.Message
}

func (m *Monitor) note(kind read, url string, found *problem.Problem) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if found == nil {
		delete(m.failures, kind)
		return
	}
	if m.failures == nil {
		m.failures = map[read]*failure{}
	}
	f := m.failures[kind]
	if f == nil || f.problem.Remedy != found.Remedy {
		f = &failure{url: url, problem: *found}
		m.failures[kind] = f
	}
	f.lasting.Note(errors.New(found.Message))
}

// Problems returns a problem for each kind of read that fails now.
func (m *Monitor) Problems() (problems []problem.Problem) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, kind := range slices.Sorted(maps.Keys(m.failures)) {
		f := m.failures[kind]
		if kind == getClaim || f.lasting.For(refusalGracePeriod) != nil {
			problems = append(problems, f.problem)
		}
	}
	return problems
}

// Poll repeats each failed read, since nothing else might make that read again.
func (m *Monitor) Poll(ctx context.Context) error {
	m.mu.Lock()
	failures := maps.Clone(m.failures)
	m.mu.Unlock()
	for _, f := range failures {
		repeat(ctx, m.client, f.url)
	}
	return nil
}

func repeat(ctx context.Context, client *http.Client, url string) {
	ctx, cancel := context.WithTimeout(ctx, repeatTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return
	}
	if response, err := client.Do(request); err == nil {
		response.Body.Close()
	}
}
