package pool

import (
	"context"
	"fmt"

	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/internal/problem"
)

// journal logs what is new in each state, and nothing that it has logged for the state before.
type journal struct {
	pools    map[string]verdict
	problems problem.Set
}

type verdict struct {
	shares, active int
	healthy        bool
	hcas, rejected string
}

func (j *journal) record(ctx context.Context, state *State) {
	logger := klog.FromContext(ctx)
	pools := map[string]verdict{}
	for _, p := range state.Pools {
		var rejected []string
		for _, r := range p.Rejected {
			rejected = append(rejected, "("+r.String()+")")
		}
		active, _ := p.ports()
		v := verdict{p.Shares(), active, p.Healthy(), fmt.Sprint(p.HCANames()), brief(rejected)}
		if pools[p.Name()] = v; j.pools[p.Name()] != v {
			logger.Info("Resolved a pool", "pool", p.Name(), "shares", v.shares, "healthy", v.healthy, "activePorts", v.active,
				"hcas", v.hcas, "rejected", v.rejected)
		}
	}
	for name := range j.pools {
		if _, kept := pools[name]; !kept {
			logger.Info("Removed a pool", "pool", name)
		}
	}
	j.pools = pools
	problem.Log(ctx, j.problems.Replace(state.Problems)...)
}
