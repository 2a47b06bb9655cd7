package daemon

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rdma-shared/rdma-shared-driver/internal/report"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// Component is one part of the running driver. It sets the fields that it needs, and leaves the others nil.
// All of its functions may be called from different goroutines at once.
type Component struct {
	// Apply gets each new state, in the order of the list of components. It must not keep ctx, and only the first
	// call may wait for a peer, briefly. An error for the first state ends the process. After a later one, the state comes
	// again at each poll. A release that stands by gets no state.
	Apply func(context.Context, *pool.State) error
	// Run is called once, before or after the first Apply. It returns nil when ctx has ended and it has cleaned
	// up. If it fails, the process ends.
	Run func(context.Context) error
	// Poll is called at each poll, on a goroutine of its own, so it may do I/O. If it fails, the process ends.
	Poll func(context.Context) error
	// Ready says why the component cannot serve pods now. A problem with the effect NotReady needs no Ready.
	Ready func() error
	// Problems returns what is wrong now. It is called at each poll, so it does no I/O. The state may be newer
	// than the last that Apply got. The same trouble must keep the same words, or it is logged again.
	Problems func(*pool.State) []problem.Problem
	// Show gets each new report, one at a time, and the same again when the role of the process changes. It must not block.
	Show    func(context.Context, *report.Report)
	Metrics prometheus.Collector
}

// Frontend offers pools to the kubelet. Its first four methods are those of a Component.
type Frontend interface {
	Apply(context.Context, *pool.State) error
	Run(context.Context) error
	Ready() error
	Planner
	// Published reports whether the kubelet or the API server knows of a pool.
	Published(*pool.Pool) bool
}

// Planner says what a front end makes of pools. It works on one that has not been started, for inspect.
type Planner interface {
	Problems(*pool.State) []problem.Problem
	Offered(*pool.Pool) int
}

// ProblemsOf adapts a source of problems that do not depend on the state.
func ProblemsOf(problems func() []problem.Problem) func(*pool.State) []problem.Problem {
	return func(*pool.State) []problem.Problem { return problems() }
}
