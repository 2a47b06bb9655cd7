package daemon

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rdma-shared/rdma-shared-driver/internal/agent/loop"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/reporting"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/writer"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// daemon hands the loop's states to the components, and makes the report of both.
type daemon struct {
	loop       *loop.Loop
	frontend   Frontend
	election   *writer.Election
	components []Component

	// state is the loop's latest, whether or not the components have it.
	state watch.Value[*pool.State]

	applying sync.Mutex
	// withheld is set while the components lack the latest state, because this process does not serve the node.
	withheld atomic.Bool

	showing       sync.Mutex
	shownState    *pool.State
	shownFindings report.Findings
	shownRole     writer.Role
}

// apply is the loop's Apply.
func (d *daemon) apply(ctx context.Context, state *pool.State) error {
	d.applying.Lock()
	defer d.applying.Unlock()
	serves := d.join(ctx, state)
	d.state.Set(state)
	// The log says why before anything changes for pods.
	d.show(ctx)
	if !serves {
		d.withheld.Store(true)
		return nil
	}
	return d.applyToComponents(ctx, state)
}

// join reports whether this process serves the node. It joins only once it has a state, so that one with a bad config
// never takes over from one that works. Nor does one that has not read its Node, since it hands out nothing.
func (d *daemon) join(ctx context.Context, state *pool.State) (serves bool) {
	if state.AwaitsNode && d.election.WouldTakeOver() {
		return false
	}
	d.election.Join(ctx)
	return !d.election.Is(writer.Standby)
}

func (d *daemon) applyToComponents(ctx context.Context, state *pool.State) error {
	defer d.show(ctx)
	for _, c := range d.components {
		if c.Apply == nil {
			continue
		}
		if err := c.Apply(ctx, state); err != nil {
			return err
		}
	}
	d.withheld.Store(false)
	return nil
}

// catchUp applies the latest state once the release or the process that this one has waited for has gone.
func (d *daemon) catchUp(ctx context.Context) error {
	d.applying.Lock()
	defer d.applying.Unlock()
	if !d.withheld.Load() || !d.join(ctx, d.state.Get()) {
		return nil
	}
	return d.applyToComponents(ctx, d.state.Get())
}

// run shows the problems that come and go between two states.
func (d *daemon) run(ctx context.Context) error {
	_, roleChanged := d.election.Role()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-watch.Poll():
		case <-roleChanged:
			_, roleChanged = d.election.Role()
		}
		d.show(ctx)
		if err := d.catchUp(ctx); err != nil {
			return err
		}
	}
}

func (d *daemon) findings(state *pool.State) report.Findings {
	findings := reporting.Offering(state, d.frontend.Offered)
	for i := range findings.Offers {
		offer := &findings.Offers[i]
		offer.Pending = offer.Shares > 0 && !d.frontend.Published(&state.Pools[i])
	}
	for _, c := range d.components {
		if c.Problems != nil {
			findings.Problems = append(findings.Problems, c.Problems(state)...)
		}
	}
	return findings
}

// report returns the report as of now, or nil before the first scan.
func (d *daemon) report() *report.Report {
	state := d.state.Get()
	if state == nil {
		return nil
	}
	return reporting.Of(state, d.findings(state))
}

// show hands the report to the components if that or the role has changed.
func (d *daemon) show(ctx context.Context) {
	d.showing.Lock()
	defer d.showing.Unlock()
	state := d.state.Get()
	if state == nil {
		return
	}
	findings := d.findings(state)
	role, _ := d.election.Role()
	if state == d.shownState && role == d.shownRole && findings.Equal(d.shownFindings) {
		return
	}
	d.shownState = state
	d.shownFindings = findings
	d.shownRole = role
	r := reporting.Of(state, findings)
	for _, c := range d.components {
		if c.Show != nil {
			c.Show(ctx, r)
		}
	}
}

// ready says why pods cannot start on this node now, with one cause on a line.
func (d *daemon) ready() error {
	if d.election.Is(writer.Standby) {
		return problem.Readiness(d.election.Problems())
	}
	var errs []error
	if state := d.state.Get(); state != nil {
		errs = append(errs, problem.Readiness(slices.Concat(state.Problems, d.findings(state).Problems)))
	}
	errs = append(errs, d.loop.Ready())
	// A front end that has no pool yet would call itself ready.
	if d.withheld.Load() {
		errs = append(errs, errors.New("the pools are not served yet"))
	}
	for _, c := range d.components {
		if c.Ready != nil {
			errs = append(errs, c.Ready())
		}
	}
	return errors.Join(errs...)
}
