package fakeapi

import (
	"net/http"
	"regexp"
	"strconv"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// refusals make a server fail some requests for a while.
type refusals struct {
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

// Refuse answers with a status code to each new request whose method and path, such as "GET /version", match.
func (s *refusals) Refuse(code int, pattern string) {
	s.rule.Store(&rule{code: code, requests: regexp.MustCompile(pattern)})
}

// Throttle is Refuse with 429, and tells the client how many seconds to wait.
func (s *refusals) Throttle(seconds int, pattern string) {
	s.rule.Store(&rule{code: http.StatusTooManyRequests, requests: regexp.MustCompile(pattern), retryAfter: seconds})
}

// Allow ends any refusal.
func (s *refusals) Allow() { s.rule.Store(nil) }

// SetDown makes the server refuse or serve all new requests.
func (s *refusals) SetDown(down bool) {
	if down {
		s.Refuse(http.StatusServiceUnavailable, "")
	} else {
		s.Allow()
	}
}

func (s *refusals) refuse(w http.ResponseWriter, r *http.Request) bool {
	rule := s.rule.Load()
	if rule == nil || !rule.requests.MatchString(r.Method+" "+r.URL.Path) {
		return false
	}
	if rule.retryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(rule.retryAfter))
		last := rule.lastRefusal.Swap(new(time.Now()))
		if last != nil && time.Since(*last) < time.Duration(rule.retryAfter)*time.Second {
			s.TooEarly.Add(1)
		}
	}
	s.Refused.Add(1)
	replyWithCode(w, rule.code)
	return true
}

func (s *Server) fail(w http.ResponseWriter, request string) bool {
	if s.options.Fails == nil {
		return false
	}
	code := s.options.Fails(request)
	if code != 0 {
		replyWithCode(w, code)
	}
	return code != 0
}

func replyWithCode(w http.ResponseWriter, code int) {
	reply(w, nil, &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: int32(code), Message: "the server says no"}})
}
