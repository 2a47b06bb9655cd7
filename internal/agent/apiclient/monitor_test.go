package apiclient

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

func TestWhichFailedReadsAreProblems(t *testing.T) {
	const (
		node   = "/api/v1/nodes/node-1"
		claim  = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims/a"
		slices = "/apis/resource.k8s.io/v1/resourceslices"
	)
	for _, test := range []struct {
		method, url   string
		code          int
		atOnce, later string
	}{
		{"GET", node, 403, "", problem.AccessRefused},
		{"GET", node, 503, "", ""},
		{"GET", "/api/v1/nodes?watch=true", 403, "", ""},
		{"GET", slices, 401, "", problem.AccessRefused},
		{"GET", slices + "?watch=true", 403, "", problem.AccessRefused},
		{"POST", slices, 403, "", ""},
		{"GET", claim, 403, problem.AccessRefused, problem.AccessRefused},
		{"GET", claim, 503, problem.ClaimsUnreadable, problem.ClaimsUnreadable},
		{"GET", claim, 404, "", ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			monitor := &Monitor{}
			reasonAfter := func(code int) string {
				transport := monitor.wrap(roundTripper(func(*http.Request) (*http.Response, error) {
					return &http.Response{StatusCode: code, Body: io.NopCloser(strings.NewReader("no"))}, nil
				}))
				response, err := transport.RoundTrip(httptest.NewRequest(test.method, test.url, nil))
				must(t, err)
				response.Body.Close()
				if problems := monitor.Problems(); len(problems) > 0 {
					return problems[0].Reason
				}
				return ""
			}
			atOnce := reasonAfter(test.code)
			time.Sleep(refusalGracePeriod)
			later := reasonAfter(test.code)
			recovered := reasonAfter(http.StatusOK)
			if atOnce != test.atOnce || later != test.later || recovered != "" {
				t.Errorf("%+v: at once %q, later %q, after a success %q", test, atOnce, later, recovered)
			}
		})
	}
}
