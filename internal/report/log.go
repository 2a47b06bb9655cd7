package report

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// Log logs what is new in each report, and nothing that it has logged for the one before.
// The zero value is ready. It is not safe for concurrent use.
type Log struct {
	pools    map[string]verdict
	skipped  []Skipped
	problems problem.Set
}

// verdict is what the log says of a pool.
type verdict struct {
	shares, activePorts int
	healthy             bool
	hcas, rejected      string
}

// Show logs how r differs from the last report.
func (l *Log) Show(ctx context.Context, r *Report) {
	logger := klog.FromContext(ctx)
	pools := map[string]verdict{}
	for _, p := range r.Pools {
		v := p.verdict()
		pools[p.Name] = v
		if l.pools[p.Name] != v {
			logger.Info("Resolved a pool", "pool", p.Name, "shares", v.shares, "healthy", v.healthy, "activePorts", v.activePorts,
				"hcas", v.hcas, "rejected", v.rejected)
		}
	}
	for name := range l.pools {
		if _, kept := pools[name]; !kept {
			logger.Info("Removed a pool", "pool", name)
		}
	}
	l.pools = pools
	for _, skipped := range r.Skipped {
		if !slices.Contains(l.skipped, skipped) {
			logger.Info("A pool is not for this node", "pool", skipped.Name, "why", skipped.Why)
		}
	}
	l.skipped = r.Skipped

	// klog's interface has no level for warnings.
	warner := slog.New(logr.ToSlogHandler(logger))
	for _, p := range l.problems.Replace(r.Problems) {
		warner.WarnContext(ctx, "Found a problem", "reason", p.Reason, "problem", p.Message, "remedy", p.Remedy)
	}
}

func (p Pool) verdict() verdict {
	rejected := wording.ListFunc(len(p.Rejected), func(i int) string { return "(" + p.Rejected[i].String() + ")" })
	return verdict{shares: p.Shares, activePorts: p.ActivePorts, healthy: p.Healthy, hcas: fmt.Sprint(p.HCAs), rejected: rejected}
}
