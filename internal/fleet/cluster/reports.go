package cluster

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"k8s.io/client-go/util/workqueue"

	"github.com/rdma-shared/rdma-shared-driver/internal/report"
)

// ErrMayNotAsk is for a user who may not find the driver's pods, or run a command in them.
var ErrMayNotAsk = errors.New("the driver cannot be asked with your rights")

// Reports asks one driver on each node that has one. It returns the answers, and why the others gave none, by node.
func (c *Client) Reports(ctx context.Context) (reports map[string]*report.Report, failures map[string]error, err error) {
	drivers, allowed, err := c.Drivers(ctx, "")
	if err != nil {
		return nil, nil, err
	}
	if !allowed {
		return nil, nil, ErrMayNotAsk
	}
	first := map[string]Driver{}
	for _, d := range slices.Backward(drivers) {
		first[d.Spec.NodeName] = d
	}
	nodes := slices.Collect(maps.Keys(first))
	reports = map[string]*report.Report{}
	failures = map[string]error{}
	var mu sync.Mutex
	workqueue.ParallelizeUntil(ctx, NodesAskedAtOnce, len(nodes), func(i int) {
		r, err := c.Report(ctx, first[nodes[i]])
		mu.Lock()
		defer mu.Unlock()
		switch {
		case err != nil:
			failures[nodes[i]] = err
		case r == nil:
			failures[nodes[i]] = ErrMayNotAsk
		default:
			reports[nodes[i]] = r
		}
	})
	return reports, failures, context.Cause(ctx)
}
