package apiclient

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/util/cert"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestARotatedCAIsReadAgain(t *testing.T) {
	var serving atomic.Pointer[tls.Config]
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintln(w, `{"apiVersion": "v1", "kind": "Node"}`)
	}))
	// The fake clock stands still while a connection is open.
	server.Config.SetKeepAlivesEnabled(false)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return serving.Load(), nil }}
	server.StartTLS()
	defer server.Close()

	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		rotate := func() {
			chain, key, err := cert.GenerateSelfSignedCertKey("api", []net.IP{server.Listener.Addr().(*net.TCPAddr).IP}, nil)
			must(t, err)
			pair, err := tls.X509KeyPair(chain, key)
			must(t, err)
			serving.Store(&tls.Config{Certificates: []tls.Certificate{pair}})
			must(t, os.WriteFile(dir+"/ca.crt", chain, 0o600))
		}
		rotate()
		kubeconfig := fmt.Sprintf(`{current-context: c, contexts: [{name: c, context: {cluster: c}}],
			clusters: [{name: c, cluster: {server: %q, certificate-authority: ca.crt}}]}`, server.URL)
		must(t, os.WriteFile(dir+"/kubeconfig", []byte(kubeconfig), 0o600))
		client, err := New(dir+"/kubeconfig", "node-1", "test")
		must(t, err)
		_, err = client.Node.Read(t.Context())
		must(t, err)

		rotate()
		if _, err := client.Node.Read(t.Context()); err == nil || !strings.Contains(err.Error(), "unknown authority") {
			t.Fatalf("just after the rotation: %v", err)
		}
		time.Sleep(5 * time.Minute)
		_, err = client.Node.Read(t.Context())
		must(t, err)
	})
}

func TestRetryAfterOutlastsTheCallThatGotIt(t *testing.T) {
	for header, want := range map[string]int{"30": 4, "": 120, "soon": 120, "-5": 120} {
		synctest.Test(t, func(t *testing.T) {
			requests := map[string]int{}
			transport := obeyRetryAfter(roundTripper(func(r *http.Request) (*http.Response, error) {
				requests[r.URL.Path]++
				response := &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}
				if r.URL.Path == "/busy" {
					response.StatusCode = http.StatusTooManyRequests
					response.Header = http.Header{"Retry-After": {header}}
				}
				return response, nil
			}))
			for range 120 {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second-time.Millisecond)
				for _, path := range []string{"/idle", "/busy"} {
					if response, err := transport.RoundTrip(httptest.NewRequestWithContext(ctx, http.MethodGet, path, nil)); err == nil {
						response.Body.Close()
					}
				}
				<-ctx.Done()
				cancel()
				time.Sleep(time.Millisecond)
			}
			if requests["/busy"] != want || requests["/idle"] != 120 {
				t.Errorf("Retry-After %q: the requests in 120 s are %v, want %d to /busy and 120 to /idle", header, requests, want)
			}
		})
	}
}
