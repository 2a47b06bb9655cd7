package integration

import (
	"context"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/pkg/cdi"
	"github.com/rdma-shared/rdma-shared-driver/pkg/inspect"
	"github.com/rdma-shared/rdma-shared-driver/pkg/metrics"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/test/fakehost"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

// These functions are released, and neither binary calls them.
func TestThePackagesServeAnotherProgram(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	loop := &pool.Loop{
		ConfigFile: writeFile(t, t.TempDir()+"/config", h.Rails(1, 5)),
		HostRoot:   fakehost.IB(t, 2).Root,
		Apply: func(_ context.Context, state *pool.State) error {
			if err := cdi.DRA.Write(dir, state.Pools); err != nil {
				return err
			}
			return cdi.WriteOriginal(dir, state.Pools)
		},
	}
	go func() { _ = loop.Run(t.Context()) }()
	h.Eventually(t, "readiness", true, func() bool { return loop.Ready() == nil })
	state := loop.Status().State

	h.Equal(t, "our name", "rdma_cm uverbs0", injected(dir, cdi.DRA.Name(&state.Pools[0], nil, api.AccessVerbs)))
	h.Equal(t, "the original's name", firstHCA, injected(dir, "nvidia.com/net-rdma=0000:10:00.0"))

	var out strings.Builder
	h.Must(t, inspect.Text(&out, state))
	h.Must(t, inspect.JSON(&out, state))
	h.Contains(t, out.String(), "Pool rdma/rail0: 5 shares", `"shares": 5`)

	calls := metrics.New()
	calls.Observe("Mine", time.Now(), true)
	scrape := httptest.NewRecorder()
	calls.Handler(loop, (*pool.Pool).Shares, "mine", "1").ServeHTTP(scrape, httptest.NewRequest("GET", "/metrics", nil))
	h.Equal(t, "shares", "5", h.Sample(scrape.Body.String(), `pool_shares{pool="rdma/rail0"}`))
	h.Equal(t, "errors", "1", h.Sample(scrape.Body.String(), `call_errors_total{method="Mine"}`))
}
