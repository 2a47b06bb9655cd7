package daemon

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rdma-shared/rdma-shared-driver/internal/agent/metrics"
)

// metricsHandler serves the metrics of the report and of the components.
func (d *daemon) metricsHandler(plugin string, components []Component) http.Handler {
	var collectors []prometheus.Collector
	for _, c := range components {
		if c.Metrics != nil {
			collectors = append(collectors, c.Metrics)
		}
	}
	return metrics.ReportHandler(d.loop, d.report, plugin, Version(), collectors...)
}

// privateRoutes are those of the probe socket, which only the driver's own pod reaches.
func (d *daemon) privateRoutes(scrape http.Handler) http.Handler {
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", scrape)
	routes.HandleFunc("GET /status", d.serveStatus)
	// Liveness is the loop's alone: a restart cannot repair the kubelet or the API server.
	routes.Handle("GET /healthz", check(d.loop.Alive))
	routes.Handle("GET /readyz", check(d.ready))
	return routes
}

// publicRoutes are those of the host's port, which every pod can reach. The report and the causes of a failed check
// can name pods, addresses and an admin's notes, so they are left out.
func (d *daemon) publicRoutes(scrape http.Handler) http.Handler {
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", scrape)
	routes.HandleFunc("GET /status", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "the report is not on this port; "+askAnAdmin, http.StatusNotFound)
	})
	routes.Handle("GET /healthz", check(withoutCause(d.loop.Alive, "the driver is stuck")))
	routes.Handle("GET /readyz", check(withoutCause(d.ready, "the driver is not ready")))
	return routes
}

const askAnAdmin = `an admin can run "kubectl rdma inspect NODE"`

func withoutCause(probe func() error, failure string) func() error {
	return func() error {
		if probe() != nil {
			return errors.New(failure + "; " + askAnAdmin)
		}
		return nil
	}
}

func (d *daemon) serveStatus(w http.ResponseWriter, request *http.Request) {
	r := d.report()
	if r == nil {
		http.Error(w, "the first scan is not done", http.StatusServiceUnavailable)
		return
	}
	if request.URL.Query().Get("o") == "table" {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		_ = r.WriteText(w) // It fails only if the client has gone.
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = r.WriteJSON(w) // It fails only if the client has gone.
}

func check(probe func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := probe(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}
