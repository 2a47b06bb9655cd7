package dra

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

const (
	// refusalGracePeriod is how long the API server must refuse before that counts. One that has just started
	// refuses everybody until it has read the RBAC rules.
	refusalGracePeriod = 10 * time.Second
	// outageGracePeriod is how long a write may fail for any other reason. Meanwhile the earlier slices still serve.
	outageGracePeriod = time.Minute
	// preparation stands in place of a pool's name for the calls that come before any pool is published.
	preparation = ""
)

// progress records how far the slices have got. The zero value has published nothing.
// It is safe for concurrent use.
type progress struct {
	mu sync.Mutex
	// done has the name of each wanted ResourceSlice pool. A pool stays done when a later write fails.
	done map[string]bool
	// complete is set once all wanted pools have been done. A pool that is added later does not unset it.
	complete bool
	failures map[string]*failure
}

// failure follows the tries for one pool since the last that succeeded.
type failure struct{ all, refusal problem.Lasting }

// reset forgets all, for a process that has stopped publishing or starts afresh.
func (p *progress) reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.done = nil
	p.complete = false
	p.failures = nil
}

func (p *progress) want(pools []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	before := p.done
	p.done = map[string]bool{}
	for _, name := range pools {
		p.done[name] = before[name]
	}
	p.checkComplete()
}

func (p *progress) checkComplete() {
	if !slices.Contains(slices.Collect(maps.Values(p.done)), false) {
		p.complete = true
	}
}

// note records the result of one try to make a pool's slices right.
func (p *progress) note(pool string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil {
		p.noteFailure(pool, err)
		return
	}
	delete(p.failures, pool)
	if _, wanted := p.done[pool]; wanted {
		p.done[pool] = true
		p.checkComplete()
	}
}

func (p *progress) noteFailure(pool string, err error) {
	if p.failures == nil {
		p.failures = map[string]*failure{}
	}
	if p.failures[pool] == nil {
		p.failures[pool] = &failure{}
	}
	f := p.failures[pool]
	f.all.Note(err)
	if !apierrors.IsForbidden(err) && !apierrors.IsUnauthorized(err) && !apierrors.IsInvalid(err) {
		f.refusal.Note(nil)
		return
	}
	// The first refusal words the problem. Later ones can differ in a generated name, and would each raise an Event.
	f.refusal.Note(cmp.Or(f.refusal.Err(), err))
}

func (p *progress) synced(pool string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.done[pool]
}

// sortedFailures has a fixed order, so that the same one is named each time. The caller holds mu.
func (p *progress) sortedFailures() (sorted []*failure) {
	for _, pool := range slices.Sorted(maps.Keys(p.failures)) {
		sorted = append(sorted, p.failures[pool])
	}
	return sorted
}

// problems has one problem at most, since the pools are nearly always refused for one reason.
func (p *progress) problems() []problem.Problem {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, f := range p.sortedFailures() {
		if err := f.refusal.For(refusalGracePeriod); err != nil {
			return []problem.Problem{{
				Reason:  problem.SlicesRefused,
				Message: "the API server refuses the ResourceSlices: " + err.Error(),
				Remedy:  "check the driver's RBAC, the cluster's admission policies and quotas, and --node-name",
			}}
		}
	}
	return nil
}

func (p *progress) ready() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, f := range p.sortedFailures() {
		if !p.complete {
			return fmt.Errorf("the ResourceSlices are not published yet: %w", f.all.Err())
		}
		if err := f.all.For(outageGracePeriod); err != nil {
			return fmt.Errorf("the ResourceSlices are out of date: %w", err)
		}
	}
	if !p.complete {
		return errors.New("the ResourceSlices are not published yet")
	}
	return nil
}
