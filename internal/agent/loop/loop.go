// Package loop follows the config file, the host and the Node, and resolves the pools again when one changes.
package loop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/node"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
	"github.com/rdma-shared/rdma-shared-driver/pkg/diagnosis"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
)

// stalledAfter is far longer than a scan of the largest host takes.
const stalledAfter = time.Minute

var (
	// rescanDelays follow one another after a host event. A new device's nodes appear before its class entry, and
	// udev renames it later still, with no event for either.
	rescanDelays = []time.Duration{50 * time.Millisecond, 250 * time.Millisecond, 400 * time.Millisecond, 800 * time.Millisecond}
	// rereadDelays keep a busy neighbour of the config file from causing a read for each of its writes.
	rereadDelays = []time.Duration{50 * time.Millisecond}
)

// Loop follows the config file, the host and the Node. Set the exported fields, then call Run once.
// The other methods may be called at any time, from any goroutine.
type Loop struct {
	ConfigFile string
	HostRoot   string
	// DefaultAccess is that of a pool which names none. If it is empty, that is verbs.
	DefaultAccess api.Access
	// Node, if set, gives the labels and the cordon. Without it, a config with a nodeSelector is rejected.
	Node *node.Source
	// Reload asks for the config and the host to be read at once.
	Reload <-chan os.Signal
	// Apply gets each new state, one at a time, and must not wait on the network. If it fails on the first
	// state, so does Run. After a later failure it is called again at each poll, until it succeeds.
	Apply func(context.Context, *pool.State) error

	status watch.Value[Status]
	beat   atomic.Pointer[time.Time]

	// The rest belongs to Run.
	config   configSource
	host     hostSource
	node     nodeTracker
	periodic <-chan time.Time
	fixed    pool.FixedMembers
}

// Status is what the loop has done so far.
type Status struct {
	State                   *pool.State // the last that was applied; nil before the first
	ConfigRejected          bool        // the file is not the config that is served
	Scans, Reloads, Rejects int
	applyErr                error
}

// Status returns the loop's latest status.
func (l *Loop) Status() Status { return l.status.Get() }

// Alive fails if the loop is stuck, as when a read of sysfs hangs in a driver.
func (l *Loop) Alive() error {
	if beat := l.beat.Load(); beat != nil && time.Since(*beat) > stalledAfter {
		return fmt.Errorf("the loop has been stuck for %s", time.Since(*beat).Round(time.Second))
	}
	return nil
}

// Ready fails unless the latest state has been applied.
func (l *Loop) Ready() error {
	status := l.Status()
	if status.State == nil {
		return fmt.Errorf("the first scan of %s is not done", l.HostRoot)
	}
	if status.applyErr != nil {
		return status.applyErr
	}
	return l.Alive()
}

// Run returns nil when ctx ends, or an error if it cannot start.
func (l *Loop) Run(ctx context.Context) error {
	l.beat.Store(new(time.Now()))
	configEvents := watch.NewPrompt()
	hostEvents := watch.NewPrompt()
	// The directory is watched, since editors and ConfigMaps replace the file. The poll covers any other way.
	if err := watch.Dirs(ctx, watch.Content, configEvents.Send, filepath.Dir(l.ConfigFile)); err != nil {
		return err
	}
	if err := host.Watch(ctx, l.HostRoot, l.currentHost, hostEvents.Send); err != nil {
		return err
	}
	return l.follow(ctx, configEvents, hostEvents)
}

func (l *Loop) currentHost() *host.Host {
	if state := l.Status().State; state != nil {
		return state.Host
	}
	return nil
}

// follow is Run without the kernel's events, which tests make up.
func (l *Loop) follow(ctx context.Context, configEvents, hostEvents watch.Prompt) error {
	err := l.start(ctx)
	if ctx.Err() != nil {
		return nil
	}
	if err != nil {
		return err
	}
	reread := debouncer{delays: rereadDelays}
	rescan := debouncer{delays: rescanDelays}
	poll := watch.Poll()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-l.Reload:
			l.reload(ctx)
		case <-configEvents:
			reread.event()
		case <-reread.timer:
			reread.advance()
			l.readConfig(ctx)
		case <-l.config.settled:
			l.readConfig(ctx)
		case <-hostEvents:
			rescan.event()
		case <-rescan.timer:
			rescan.advance()
			l.update(ctx)
		case <-l.node.changed:
			l.readNode(ctx)
		case <-l.periodic:
			l.update(ctx)
		case <-poll:
			poll = watch.Poll()
			l.poll(ctx)
		}
		l.beat.Store(new(time.Now()))
	}
}

// start applies the first state. There is no last good config or scan yet, so any failure is final.
func (l *Loop) start(ctx context.Context) error {
	l.config.path = l.ConfigFile
	l.config.defaultAccess = cmp.Or(l.DefaultAccess, api.AccessVerbs)
	l.config.hasNode = l.Node != nil
	l.host.root = l.HostRoot
	l.host.flaps.read = func(hca *host.HCA, port host.Port) host.LinkDowns { return host.ReadLinkDowns(l.HostRoot, hca, port) }
	l.node.source = l.Node
	if err := l.config.start(ctx); err != nil {
		return err
	}
	l.host.scan()
	if l.host.good == nil {
		return errors.New(l.host.failure[0].String())
	}
	l.node.start(ctx)
	l.resolveAndApply(ctx)
	return l.Status().applyErr
}

func (l *Loop) reload(ctx context.Context) {
	if !l.readConfig(ctx) {
		l.update(ctx)
	}
}

func (l *Loop) poll(ctx context.Context) {
	if l.readConfig(ctx) {
		return
	}
	status := l.Status()
	hcas := status.State.Matched()
	if status.applyErr != nil || l.host.stale(hcas) {
		l.update(ctx)
		return
	}
	l.host.flaps.sample(hcas)
}

// readConfig looks at the config file, and reports whether that led to an update.
func (l *Loop) readConfig(ctx context.Context) (updated bool) {
	before := l.config.good.Config
	if !l.config.look(ctx) {
		return false
	}
	if !reflect.DeepEqual(before, l.config.good.Config) {
		l.fixed = nil
	}
	l.update(ctx)
	return true
}

func (l *Loop) readNode(ctx context.Context) {
	if l.node.look() {
		l.resolveAndApply(ctx)
	}
}

func (l *Loop) update(ctx context.Context) {
	l.host.scan()
	klog.FromContext(ctx).V(4).Info("Scanned the host", "hcas", len(l.host.good.HCAs))
	l.resolveAndApply(ctx)
}

// resolveAndApply resolves the last good config and scan, and applies the state if it is new.
func (l *Loop) resolveAndApply(ctx context.Context) {
	state := l.fixed.Resolve(l.config.good.Config, l.host.good, l.node.known)
	state.AwaitsNode = l.Node != nil && l.node.known == nil
	state.Problems = slices.Concat(l.config.good.Warnings, diagnosis.Problems(state), l.config.problems(), l.host.failure)
	l.planNextUpdate(state)
	l.host.flaps.sample(state.Matched())

	status := l.Status()
	status.ConfigRejected = l.config.rejected != nil
	status.Scans = l.host.scans
	status.Reloads = l.config.reloads
	status.Rejects = l.config.rejects
	if status.applyErr != nil || !reflect.DeepEqual(state, status.State) {
		l.apply(ctx, state, &status)
	}
	l.status.Set(status)
}

// planNextUpdate sets the time of the periodic update or, where there is none, freezes the pools' members.
func (l *Loop) planNextUpdate(state *pool.State) {
	if interval := l.config.good.PeriodicUpdateInterval; interval > 0 {
		l.periodic = time.After(interval)
		return
	}
	l.periodic = nil
	if l.fixed == nil {
		l.fixed = pool.FixedMembers{}
	}
	l.fixed.Freeze(state)
}

func (l *Loop) apply(ctx context.Context, state *pool.State, status *Status) {
	err := l.Apply(ctx, state)
	if err == nil {
		status.State = state
	} else if status.applyErr == nil && status.State != nil {
		klog.FromContext(ctx).Error(err, "Cannot apply the new pools; trying again")
	}
	status.applyErr = err
}
