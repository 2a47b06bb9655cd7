// Package nri gives a container with a share its pool's limit on locked memory, and tells the limiter of its pod.
//
// RDMA locks the memory that it registers. A container inherits the runtime's limit, usually 8 MiB, and a pod has
// no field to raise it. The runtime's Node Resource Interface (NRI) lets a plugin change each container before it is
// made. The runtime goes on without a plugin that is slow or away, so rdma-hook raises the limit too. Only NRI reaches
// "kubectl exec" and a container without CDI devices, and only NRI can lower the limit.
package nri

import (
	"context"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdma-shared/rdma-shared-driver/internal/agent/podlimits"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/podresources"
	"github.com/rdma-shared/rdma-shared-driver/internal/hook/install"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

const (
	// startTimeout is how long the first pools are held back for a runtime that does not answer.
	startTimeout = 3 * time.Second
	// longestPause is between two questions about a container that the kubelet has not told of.
	longestPause = 30 * time.Second
)

// Plugin is the NRI plugin. Its methods are those of a component, and are safe for concurrent use.
type Plugin struct {
	socket  string
	kubelet *podresources.Kubelet
	limiter *podlimits.Limiter
	hook    *install.Installer
	// inherited is the runtime's own limit, in bytes.
	inherited uint64
	suspects  *suspects

	state watch.Value[*pool.State]
	// outage is set after each attempt to connect. It is nil unless the attempts have failed for outageGracePeriod.
	outage watch.Value[error]
}

// New returns a plugin for the runtime at socket. hook is nil if the front end has none.
func New(socket string, kubelet *podresources.Kubelet, limiter *podlimits.Limiter, hook *install.Installer) *Plugin {
	// The driver's own container has inherited the runtime's limit too.
	var own unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &own) // It fails only for a bad argument.
	return &Plugin{
		socket:    socket,
		kubelet:   kubelet,
		limiter:   limiter,
		hook:      hook,
		inherited: own.Cur,
		suspects:  newSuspects(),
	}
}

// Apply makes state the one that new containers are judged by. The first call waits a moment for the connection,
// so that the front end, which comes later in the list, lets no pod in before that.
func (p *Plugin) Apply(ctx context.Context, state *pool.State) error {
	first := p.state.Get() == nil
	_, tried := p.outage.Follow()
	p.state.Set(state)
	if first {
		watch.Either(ctx, tried, time.After(startTimeout))
	}
	return nil
}

// Problems says so while the runtime cannot be reached, and names each container that has missed its limit.
func (p *Plugin) Problems(state *pool.State) []problem.Problem {
	var lost []string
	if slices.ContainsFunc(state.Pools, p.memlockNeedsNRI) {
		lost = append(lost, "keep the runtime's memlock limit")
	}
	if p.limiter.Wanted() {
		lost = append(lost, "get no podLimits")
	}
	if err := p.outage.Get(); err != nil && len(lost) > 0 {
		// Without the runtime, it is not known which of the missed containers still run.
		return []problem.Problem{{
			Reason:  problem.NRIUnavailable,
			Message: "containers " + strings.Join(lost, " and ") + ", because " + err.Error(),
			Remedy: `turn NRI on in the runtime (containerd: disable = false under [plugins."io.containerd.nri.v1.nri"]; ` +
				"CRI-O: enable_nri = true); or set LimitMEMLOCK=infinity in its systemd unit, and nri.enabled=false in the chart",
		}}
	}
	return p.suspects.problems()
}

// rules returns those of the latest state.
func (p *Plugin) rules() rules { return rules{pools: p.state.Get().Possible(), inherited: p.inherited} }

// memlockNeedsNRI reports whether a pool's containers would have another limit without NRI.
func (p *Plugin) memlockNeedsNRI(pl pool.Pool) bool {
	wanted := rules{inherited: p.inherited}.bytesOf(pl.Memlock)
	return wanted < p.inherited || wanted > p.inherited && !p.hook.Usable()
}

// settle asks the kubelet about the suspects until ctx ends, for as long as it has not told of them all.
func (p *Plugin) settle(ctx context.Context) {
	var again <-chan time.Time
	var pause time.Duration
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.suspects.added:
			// One question serves all the containers of a burst.
			watch.Sleep(ctx, 100*time.Millisecond)
			pause = time.Second
		case <-again:
			pause = min(2*pause, longestPause)
		}
		// A kubelet that does not answer tells as little as one that lists no pod.
		pods, _ := p.kubelet.List(ctx)
		again = nil
		if settled := p.suspects.judge(p.rules(), pods); !settled {
			again = time.After(pause)
		}
	}
}
