// Package deviceplugin serves pools through the kubelet's device plugin API.
package deviceplugin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/rdma-shared/rdma-shared-driver/internal/problem"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
	"github.com/rdma-shared/rdma-shared-driver/pkg/cdi"
	"github.com/rdma-shared/rdma-shared-driver/pkg/metrics"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
)

// Plugins runs one device plugin for each pool. Set the exported fields before the first Apply.
type Plugins struct {
	KubeletRoot string
	CDIDir      string
	UseCDI      bool
	// ReportHealth marks the devices of an unhealthy pool. That is a risk: after a reboot, the kubelet fails
	// a pod for good if its devices are unhealthy.
	ReportHealth bool
	Metrics      *metrics.Metrics

	problems problem.Set
	running  sync.WaitGroup

	mu      sync.Mutex
	plugins map[string]*plugin // by pool name; nil before the first Apply
}

// Omitted returns a problem for each pool that the device plugin API cannot express.
func Omitted(state *pool.State) (problems []problem.Problem) {
	for _, p := range state.Pools {
		if p.PerHCA {
			problems = append(problems, problem.Problem{Reason: problem.PoolLeftOut,
				Message: "pool " + p.Name() + " is left out, because perHCA needs DRA", Remedy: "use the DRA driver, or make one pool for each HCA"})
		}
	}
	return problems
}

// Offered returns how many of a pool's shares the kubelet is told of.
func (*Plugins) Offered(p *pool.Pool) int {
	if p.PerHCA {
		return 0
	}
	return p.Shares()
}

// Apply starts, updates and stops plugins to match state. They run until ctx ends.
func (ps *Plugins) Apply(ctx context.Context, state *pool.State) error {
	problem.Log(ctx, ps.problems.Replace(Omitted(state))...)
	pools := slices.DeleteFunc(slices.Clone(state.Pools), func(p pool.Pool) bool { return p.PerHCA })
	if ps.UseCDI {
		if err := errors.Join(cdi.Legacy.Write(ps.CDIDir, pools), cdi.WriteOriginal(ps.CDIDir, pools)); err != nil {
			return err
		}
	}

	ps.mu.Lock()
	defer ps.mu.Unlock()
	registry := filepath.Join(ps.KubeletRoot, "plugins_registry")
	if ps.plugins == nil {
		if err := watch.Dirs(ctx, watch.Entries, ps.socketsChanged, registry, ps.directDir()); err != nil {
			return err
		}
	}
	next := map[string]*plugin{}
	for i := range pools {
		p := &pools[i]
		offer := newOffer(p, ps.UseCDI, ps.ReportHealth)
		if running, ok := ps.plugins[p.Name()]; ok {
			running.service.set(offer)
			next[p.Name()] = running
			continue
		}
		ctx, stop := context.WithCancel(ctx)
		started := &plugin{name: p.Name(), registry: registry, directDir: ps.directDir, service: newService(offer, ps.Metrics),
			stop: stop, listened: map[string]bool{}}
		next[p.Name()] = started
		ps.running.Go(func() { started.run(ctx) })
	}
	for name, old := range ps.plugins {
		if next[name] == nil {
			old.stop()
		}
	}
	ps.plugins = next
	return nil
}

// directDir returns the directory of kubelet.sock. The kubelet keeps it under /var/lib/kubelet whatever its
// root is, so the one under the root counts only if somebody has put it there.
func (ps *Plugins) directDir() string {
	if dir := filepath.Join(ps.KubeletRoot, "device-plugins"); isDir(dir) {
		return dir
	}
	return filepath.Clean(pluginapi.DevicePluginPath)
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func (ps *Plugins) socketsChanged() {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for _, p := range ps.plugins {
		p.service.changed.Send()
	}
}

// Ready fails unless the kubelet is watching every pool.
func (ps *Plugins) Ready() error {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	var errs []error
	for name, p := range ps.plugins {
		if p.service.watchers.Load() == 0 {
			errs = append(errs, fmt.Errorf("pool %s is not registered with the kubelet", name))
		}
	}
	return errors.Join(errs...)
}

// Run returns once ctx, which is also that of Apply, has ended and the plugins have removed their sockets.
func (ps *Plugins) Run(ctx context.Context) error {
	<-ctx.Done()
	ps.mu.Lock() // No Apply may start a plugin during the wait.
	defer ps.mu.Unlock()
	ps.running.Wait()
	return nil
}
