// Package deviceplugin serves pools through the kubelet's device plugin API.
package deviceplugin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/internal/kubeletdir"
	"github.com/rdma-shared/rdma-shared-driver/internal/socket"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
	"github.com/rdma-shared/rdma-shared-driver/pkg/cdi"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// Plugins runs one device plugin for each pool. Set the exported fields first. Then call Run once, and Apply
// for each state, in any order. All methods are safe for concurrent use.
type Plugins struct {
	KubeletRoot string
	CDIDir      string
	UseCDI      bool
	// ReportHealth marks the devices of an unhealthy pool. That is a risk: after a reboot, the kubelet fails
	// a pod for good if its devices are unhealthy.
	ReportHealth bool
	// Observe is told of each call of the kubelet, when that ends.
	Observe func(method string, start time.Time, failed bool)
	// Election says which process writes the CDI files, and Hook is nil if they are to name none. Both are for UseCDI.
	Election cdi.Election
	Hook     cdi.Hook
	// Placeholders makes plugins that never take a socket from a running process.
	Placeholders bool

	setUpOnce sync.Once
	startRank rank
	cdi       *cdi.Keeper

	mu         sync.Mutex
	pools      []pool.Pool        // of the last Apply
	host       *host.Host         // of the last Apply
	awaitsNode bool               // of the last Apply
	plugins    map[string]*plugin // by pool name
	stopped    bool               // Run has ended
	running    sync.WaitGroup
}

// plugin is the device plugin of one pool.
type plugin struct {
	sockets
	stop context.CancelFunc
}

func (ps *Plugins) setUp() {
	ps.setUpOnce.Do(func() {
		ps.cdi = &cdi.Keeper{Dir: ps.CDIDir, Election: ps.Election, Hook: ps.Hook}
		ps.startRank = rankOfNow()
	})
}

func (ps *Plugins) keeper() *cdi.Keeper {
	ps.setUp()
	return ps.cdi
}

// Omitted returns a problem for each pool that the device plugin API cannot express.
func Omitted(state *pool.State) (problems []problem.Problem) {
	for _, p := range state.Pools {
		if p.PerHCA {
			problems = append(problems, problem.Problem{
				Reason:  problem.PoolLeftOut,
				Pool:    p.Name(),
				Message: "pool " + p.Name() + " is left out, because perHCA needs DRA",
				Remedy:  "use the DRA driver, or make one pool for each HCA",
			})
		}
	}
	return problems
}

// Problems returns what keeps the plugins from serving state.
func (ps *Plugins) Problems(state *pool.State) []problem.Problem {
	problems := append(Omitted(state), ps.keeper().Problems()...)
	for i := range state.Pools {
		if p := &state.Pools[i]; !p.PerHCA && ps.lacksCDI(p) {
			problems = append(problems, needsCDI(p))
		}
	}
	return problems
}

// Offered returns how many of a pool's shares the kubelet is told of.
func (ps *Plugins) Offered(p *pool.Pool) int {
	if p.PerHCA || ps.lacksCDI(p) {
		return 0
	}
	return p.Shares()
}

// Published reports whether the kubelet is watching a pool, and may hand it out.
func (ps *Plugins) Published(p *pool.Pool) bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	running := ps.plugins[p.Name()]
	return running != nil && running.service.watched() && !ps.awaitsNode
}

// Apply starts, updates and stops plugins to match state. It uses ctx only for its logger: the plugins run
// until Run ends. It fails only if the first CDI spec cannot be written.
func (ps *Plugins) Apply(ctx context.Context, state *pool.State) error {
	pools := servable(state.Pools)
	if ps.UseCDI {
		// The spec comes first, so that no name is handed out before it is defined.
		if err := ps.keeper().Set(ps.specs(state)...); err != nil {
			return err
		}
	}

	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.stopped {
		return nil
	}
	ps.pools = pools
	ps.host = state.Host
	ps.awaitsNode = state.AwaitsNode
	next := map[string]*plugin{}
	for i := range pools {
		p := &pools[i]
		// A socket shows its rank, so another rank needs a new plugin.
		if running := ps.plugins[p.Name()]; running != nil && running.rank == ps.rank() {
			running.service.offer.Set(ps.offer(p))
			next[p.Name()] = running
		} else {
			next[p.Name()] = ps.start(ctx, p)
		}
	}
	for name, old := range ps.plugins {
		if next[name] != old {
			old.stop()
		}
	}
	ps.plugins = next
	return nil
}

func servable(pools []pool.Pool) []pool.Pool {
	return slices.DeleteFunc(slices.Clone(pools), func(p pool.Pool) bool { return p.PerHCA })
}

func (ps *Plugins) specs(state *pool.State) []*cdi.File {
	if state.AwaitsNode {
		possible := servable(state.Possible())
		return []*cdi.File{
			cdi.OfPools(cdi.Legacy, possible).Provisional(ps.CDIDir),
			cdi.OfOriginal(possible).Provisional(ps.CDIDir),
		}
	}
	pools := servable(state.Pools)
	return []*cdi.File{cdi.OfPools(cdi.Legacy, pools), cdi.OfOriginal(pools)}
}

// rank returns the rank of the plugins for the last Apply. The caller holds mu.
func (ps *Plugins) rank() rank {
	if ps.Placeholders || ps.awaitsNode {
		return lastResort
	}
	ps.setUp()
	return ps.startRank
}

func (ps *Plugins) start(ctx context.Context, p *pool.Pool) *plugin {
	logger := klog.LoggerWithValues(klog.FromContext(ctx), "pool", p.Name())
	ctx, stop := context.WithCancel(klog.NewContext(context.Background(), logger))
	s := &service{observe: ps.Observe, cdi: ps.keeper(), streams: streams{changed: watch.NewPrompt()}}
	s.offer.Set(ps.offer(p))
	started := &plugin{sockets: sockets{kubeletRoot: ps.KubeletRoot, pool: p.Name(), rank: ps.rank(), service: s}, stop: stop}
	life := &lifecycle{sockets: started.sockets, rank: started.rank, streams: &s.streams, placeholder: ps.Placeholders}
	ps.running.Go(func() { life.run(ctx) })
	return started
}

// Ready fails unless the kubelet is watching every pool, and any Node that is followed has been read.
// One of Problems can be a further reason for not being ready.
func (ps *Plugins) Ready() error {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	var errs []error
	if ps.awaitsNode {
		errs = append(errs, errAwaitsNode)
	}
	for _, name := range slices.Sorted(maps.Keys(ps.plugins)) {
		if !ps.plugins[name].service.watched() {
			errs = append(errs, fmt.Errorf("pool %s is not registered with the kubelet", name))
		}
	}
	return errors.Join(errs...)
}

// Run looks after the sockets and the CDI spec until ctx ends. It then stops the plugins for good, and returns
// when they have removed their sockets.
func (ps *Plugins) Run(ctx context.Context) error {
	defer ps.stopAll()
	if err := watch.Dirs(ctx, watch.Entries, ps.promptAll, ps.socketDirs()...); err != nil {
		return err
	}
	keeperFailed := make(chan error, 1)
	if ps.UseCDI {
		go func() { keeperFailed <- ps.keeper().Run(ctx) }()
	}
	// A plugin that Apply started earlier may have lost its socket before the directories were watched.
	ps.promptAll()
	_, cdiChanged := ps.keeper().Follow()
	ps.renewOffers()
	for {
		select {
		case <-ctx.Done():
			return nil
		case err := <-keeperFailed:
			return err
		case <-cdiChanged:
			_, cdiChanged = ps.keeper().Follow()
			ps.renewOffers()
		case <-watch.Poll():
			for _, dir := range ps.socketDirs() {
				socket.RemoveDead(socket.Matching(dir, socketPrefix+"????????.sock"))
			}
		}
	}
}

func (ps *Plugins) socketDirs() []string {
	return []string{kubeletdir.Registry(ps.KubeletRoot), kubeletdir.DevicePlugins(ps.KubeletRoot)}
}

// promptAll has each plugin check its socket.
func (ps *Plugins) promptAll() {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for _, p := range ps.plugins {
		p.service.streams.changed.Send()
	}
}

func (ps *Plugins) renewOffers() {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for i := range ps.pools {
		p := &ps.pools[i]
		ps.plugins[p.Name()].service.offer.Set(ps.offer(p))
	}
}

func (ps *Plugins) stopAll() {
	ps.mu.Lock()
	ps.stopped = true
	for _, p := range ps.plugins {
		p.stop()
	}
	ps.mu.Unlock()
	ps.running.Wait()
}
