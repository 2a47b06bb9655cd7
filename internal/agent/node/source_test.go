package node

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest/fake"

	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// startSource follows a Node whose API server answers each read with the status in code, and lets nobody watch.
func startSource(t *testing.T, code *atomic.Int64) *Source {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(corev1.SchemeGroupVersion, &corev1.Node{})
	metav1.AddToGroupVersion(scheme, corev1.SchemeGroupVersion)
	answers := 0
	answer := func(request *http.Request) (*http.Response, error) {
		answers++
		response := &http.Response{StatusCode: int(code.Load()), Header: http.Header{"Content-Type": {"application/json"}}}
		if request.URL.Query().Has("watch") {
			response.StatusCode = http.StatusForbidden
		}
		body := fmt.Sprintf(`{"apiVersion": "v1", "kind": "Node", "metadata": {"resourceVersion": "%d"}}`, answers)
		if response.StatusCode != http.StatusOK {
			body = fmt.Sprintf(`{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": %d, "message": "answer %d"}`, response.StatusCode, answers)
		}
		response.Body = io.NopCloser(strings.NewReader(body))
		return response, nil
	}
	source := &Source{Name: "node-1", Client: &fake.RESTClient{
		GroupVersion:         corev1.SchemeGroupVersion,
		NegotiatedSerializer: serializer.NewCodecFactory(scheme).WithoutConversion(),
		Client:               fake.CreateHTTPClient(answer),
	}}
	go func() { _ = source.Run(t.Context()) }()
	return source
}

func TestWhatIsKnownOfTheNodeOverTime(t *testing.T) {
	type result struct {
		known, ready bool
		reason       string
	}
	synctest.Test(t, func(t *testing.T) {
		var code atomic.Int64
		code.Store(http.StatusServiceUnavailable)
		source := startSource(t, &code)
		for _, step := range []struct {
			code  int64
			lasts time.Duration
			want  result
		}{
			{503, 30 * time.Second, result{}},
			{503, time.Minute, result{reason: problem.NodeUnreadable}},
			{200, 10 * time.Second, result{known: true, ready: true}},
			{429, 50 * time.Second, result{known: true, ready: true}},
			{429, 30 * time.Second, result{known: true, ready: true, reason: problem.NodeUnreadable}},
			{404, 10 * time.Second, result{ready: true, reason: problem.NodeMissing}},
			{200, time.Hour, result{known: true, ready: true}},
		} {
			code.Store(step.code)
			time.Sleep(step.lasts)
			status, _ := source.Follow()
			got := result{known: status.Node != nil, ready: source.Ready() == nil}
			for _, p := range source.Problems() {
				got.reason = p.Reason
			}
			if got != step.want {
				t.Errorf("after %s of %d: %+v, want %+v", step.lasts, step.code, got, step.want)
			}
		}
	})
}

// A problem whose words change would be logged again, and raise another Event.
func TestALongOutageKeepsItsWords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var code atomic.Int64
		code.Store(http.StatusServiceUnavailable)
		source := startSource(t, &code)
		time.Sleep(2 * outageGracePeriod)
		first := source.Problems()[0]
		time.Sleep(time.Minute)
		if later := source.Problems()[0]; later != first {
			t.Errorf("%q became %q", first, later)
		}
	})
}

func TestAFieldThatTheDriverDoesNotUseIsNoChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var code atomic.Int64
		code.Store(http.StatusOK)
		source := startSource(t, &code)
		synctest.Wait()
		_, changed := source.Follow()
		select {
		case <-changed:
			t.Error("a new resource version counts as a change")
		case <-time.After(time.Minute):
		}
	})
}
