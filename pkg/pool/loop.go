package pool

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/internal/problem"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
	"github.com/rdma-shared/rdma-shared-driver/pkg/config"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
)

const (
	pollInterval = 2 * time.Second
	// A config must read the same twice, this far apart, so that a half-written file is not taken.
	configSettle = 100 * time.Millisecond
	stalledAfter = time.Minute
)

// rescanDelays follow one another after a host event. A new device's nodes appear before its class entry, and
// udev renames it later still, with no event for either.
var rescanDelays = []time.Duration{50 * time.Millisecond, 250 * time.Millisecond, 400 * time.Millisecond, 800 * time.Millisecond}

// Loop follows the config file and the host. Set the exported fields, then call Run once.
// The other methods may be called at any time, from any goroutine.
type Loop struct {
	ConfigFile string
	HostRoot   string
	// Reload asks for the config and the host to be read at once.
	Reload <-chan os.Signal
	// Apply gets each new state, one at a time, and must not wait on the network. If it fails on the first
	// state, so does Run. Later it is called again until it succeeds.
	Apply func(context.Context, *State) error

	status atomic.Pointer[Status]
	beat   atomic.Pointer[time.Time]

	// The rest belongs to Run.
	next     Status
	file     *config.File
	text     []byte // of the config that was last taken or rejected
	draft    []byte // of a config that may be half written
	rejected error
	names    []string // of the HCAs, just before the last scan
	fixed    members
	journal  journal
}

// Status is what the loop has done so far.
type Status struct {
	State                   *State // the last that was applied; nil before the first
	ConfigRejected          bool   // the file is not the config that is served
	Scans, Reloads, Rejects int
	applyErr                error
}

// Status returns the loop's latest status.
func (l *Loop) Status() Status {
	if status := l.status.Load(); status != nil {
		return *status
	}
	return Status{}
}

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
func (l *Loop) Run(ctx context.Context) (err error) {
	l.beat.Store(new(time.Now()))
	configChanged, hostChanged := watch.NewPrompt(), watch.NewPrompt()
	// The directory is watched, since editors and ConfigMaps replace the file. The poll covers any other way.
	if err := watch.Dirs(ctx, watch.Content, configChanged.Send, filepath.Dir(l.ConfigFile)); err != nil {
		return err
	}
	if l.text, err = config.Read(l.ConfigFile); err != nil {
		return err
	}
	if l.file, err = config.Parse(l.ConfigFile, l.text); err != nil {
		return err
	}
	if err := host.Watch(ctx, l.HostRoot, l.currentHost, hostChanged.Send); err != nil {
		return err
	}
	if l.update(ctx); l.next.applyErr != nil {
		return l.next.applyErr
	}

	poll := time.NewTicker(pollInterval)
	defer poll.Stop()
	var reread, rescan <-chan time.Time
	var delays []time.Duration
	for backstop := l.backstop(); ; l.beat.Store(new(time.Now())) {
		var readConfig, update bool
		select {
		case <-ctx.Done():
			return nil
		case <-l.Reload:
			readConfig, update = true, true
		case <-configChanged:
			if reread == nil {
				reread = time.After(configSettle)
			}
		case <-reread:
			reread, readConfig = nil, true
		case <-hostChanged:
			if len(delays) < len(rescanDelays)-1 || rescan == nil { // A stream of events must not put the scan off.
				rescan = time.After(rescanDelays[0])
			}
			delays = rescanDelays[1:]
		case <-rescan:
			rescan, update = nil, true
			if len(delays) > 0 {
				rescan, delays = time.After(delays[0]), delays[1:]
			}
		case <-backstop:
			update = true
		case <-poll.C:
			readConfig, update = reread == nil, l.next.applyErr != nil || l.hostDiffers()
		}
		if readConfig {
			changed, unsettled := l.readConfig(ctx)
			if update = update || changed; unsettled {
				reread = time.After(configSettle)
			}
		}
		if update {
			l.update(ctx)
			backstop = l.backstop()
		}
	}
}

func (l *Loop) currentHost() *host.Host {
	if state := l.Status().State; state != nil {
		return state.Host
	}
	return nil
}

func (l *Loop) backstop() <-chan time.Time {
	if l.file.PeriodicUpdateInterval == 0 {
		return nil
	}
	return time.After(l.file.PeriodicUpdateInterval)
}

// hostDiffers looks for the changes that raise no event: an InfiniBand port's state, and a late or renamed HCA.
func (l *Loop) hostDiffers() bool {
	return !slices.Equal(host.Names(l.HostRoot), l.names) ||
		slices.ContainsFunc(l.next.State.Members(), func(hca *host.HCA) bool { return host.PortsChanged(l.HostRoot, hca) })
}

// readConfig takes the file's config if it is new and good. The last good one stays otherwise.
func (l *Loop) readConfig(ctx context.Context) (changed, unsettled bool) {
	text, err := config.Read(l.ConfigFile)
	if err != nil {
		text = []byte(err.Error())
	}
	if bytes.Equal(text, l.text) {
		return false, false
	}
	if l.draft == nil || !bytes.Equal(text, l.draft) {
		l.draft = text
		return false, true
	}
	l.text, l.draft = text, nil
	var file *config.File
	if err == nil {
		file, err = config.Parse(l.ConfigFile, text)
	}
	if l.rejected = err; err != nil {
		l.next.Rejects++
		return true, false
	}
	if !reflect.DeepEqual(file.Config, l.file.Config) {
		l.fixed = nil
	}
	l.file = file
	l.next.Reloads++
	klog.FromContext(ctx).Info("Read a new config", "file", l.ConfigFile)
	return true, false
}

// update scans the host, and hands on the state if it is new.
func (l *Loop) update(ctx context.Context) {
	l.names = host.Names(l.HostRoot)
	state := resolve(l.file, host.Scan(l.HostRoot), l.fixed)
	l.next.Scans++
	klog.FromContext(ctx).V(4).Info("Scanned the host", "hcas", len(state.Host.HCAs))
	if l.fixed == nil && l.file.PeriodicUpdateInterval == 0 {
		l.fixed = members{}
		for _, pool := range state.Pools {
			for _, hca := range pool.HCAs {
				l.fixed[pool.Name()] = append(l.fixed[pool.Name()], hca.ID)
			}
		}
	}
	if l.next.ConfigRejected = l.rejected != nil; l.rejected != nil {
		state.Problems = append(state.Problems, problem.Problem{
			Reason: problem.ConfigRejected, Message: l.rejected.Error(), Remedy: "the last good config stays until the file is mended"})
	}
	if l.next.applyErr != nil || !reflect.DeepEqual(state, l.next.State) {
		l.journal.record(ctx, state)
		err := l.Apply(ctx, state)
		if err == nil {
			l.next.State = state
		} else if l.next.applyErr == nil && l.next.State != nil {
			klog.FromContext(ctx).Error(err, "Cannot apply the new pools; trying again")
		}
		l.next.applyErr = err
	}
	l.status.Store(new(l.next))
}
