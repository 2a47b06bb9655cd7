package apiclient

import (
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
)

// obeyRetryAfter holds a request back while an earlier answer's Retry-After for the same method and path runs.
// client-go waits only within one call, so a loop whose calls have a deadline would ask again too early.
func obeyRetryAfter(next http.RoundTripper) http.RoundTripper {
	var mu sync.Mutex
	notBefore := map[string]time.Time{}
	return roundTripper(func(request *http.Request) (*http.Response, error) {
		key := request.Method + " " + request.URL.Path
		mu.Lock()
		wait := time.Until(notBefore[key])
		mu.Unlock()
		if wait > 0 && !watch.Sleep(request.Context(), wait) {
			return nil, fmt.Errorf("the API server is busy, and has told the driver to wait: %w", request.Context().Err())
		}

		response, err := next.RoundTrip(request)
		if err != nil {
			return nil, err
		}
		if seconds, err := strconv.Atoi(response.Header.Get("Retry-After")); err == nil {
			mu.Lock()
			defer mu.Unlock()
			maps.DeleteFunc(notBefore, func(_ string, moment time.Time) bool { return time.Until(moment) < 0 })
			notBefore[key] = time.Now().Add(time.Duration(seconds) * time.Second)
		}
		return response, nil
	})
}
