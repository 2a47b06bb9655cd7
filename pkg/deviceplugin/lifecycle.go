package deviceplugin

import (
	"context"
	"errors"
	"time"

	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/internal/socket"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
)

const (
	// callTimeout is how long the kubelet has to start watching a new socket.
	callTimeout = 5 * time.Second
	// reconnectGrace is how long it has to come back by itself after it hung up.
	reconnectGrace = 300 * time.Millisecond
	// retryInterval is the unit of the pauses between attempts.
	retryInterval = 200 * time.Millisecond
	// rivalInterval is how often a process that has the socket is looked for. Its death raises no event.
	rivalInterval = 500 * time.Millisecond
	// rivalGrace is longer than a process is without a socket when it registers again. To step in then would take
	// the pool away from it.
	rivalGrace = time.Second
	// refusalsPerWay is how many refusals at kubelet.sock make it worth trying plugins_registry again.
	refusalsPerWay = 5
)

// Why an attempt ends, beside the errors of package socket.
var (
	errRefused = errors.New("the kubelet refused the registration")
	errNoCall  = errors.New("the kubelet did not connect")
	errHungUp  = errors.New("the kubelet hung up")
)

// way is a way to register with the kubelet.
type way int

const (
	viaRegistry way = iota // a socket in plugins_registry, which the kubelet watches
	direct                 // a socket beside kubelet.sock, which is announced there
)

// poolSockets are the two places where a pool can be served. Tests make them up, so that they can run on a fake clock.
type poolSockets interface {
	hasRegistry() bool
	kubeletRuns() bool
	// holder returns the rank of the running process that has the socket of a way.
	holder(way) rank
	// open serves the pool on a new socket. Without takeOver it fails with socket.ErrTaken if that is taken.
	open(w way, takeOver bool) (endpoint, error)
}

// endpoint is a socket on which the pool is served.
type endpoint interface {
	path() string
	// check fails with the reason if the socket has lost its path.
	check() error
	// announce tells kubelet.sock of the socket.
	announce(context.Context) error
	// refusals has the kubelet's refusal of a socket in plugins_registry.
	refusals() <-chan error
	close()
}

// lifecycle keeps one pool registered with the kubelet. It never holds both ways at once, since on older
// kubelets the end of either connection would zero the resource.
type lifecycle struct {
	sockets poolSockets
	rank    rank
	streams *streams
	// placeholder makes the plugin keep to plugins_registry.
	placeholder bool

	// The rest belongs to run.
	preferred way
	refusals  int
	logged    string // the last failure that was logged
}

// run makes one attempt after another until ctx ends.
func (l *lifecycle) run(ctx context.Context) {
	for {
		w := l.chooseWay()
		err := l.attempt(ctx, w)
		if ctx.Err() != nil {
			return
		}
		if err.Error() != l.logged {
			l.logged = err.Error()
			klog.FromContext(ctx).Info("Not registered; trying again", "cause", err)
		}
		if errors.Is(err, socket.ErrTaken) {
			l.awaitRivalsEnd(ctx)
		}
		if !watch.Sleep(ctx, l.planRetry(w, err)) {
			return
		}
	}
}

func (l *lifecycle) chooseWay() way {
	if l.placeholder {
		return viaRegistry
	}
	if !l.sockets.hasRegistry() {
		return direct
	}
	// Another process is beside kubelet.sock only if the registry has not worked, so to try that would cost a gap.
	if l.sockets.holder(direct) != nobody {
		l.preferred = direct
	}
	return l.preferred
}

// planRetry learns from a failed attempt which way to prefer, and returns how long to pause.
func (l *lifecycle) planRetry(w way, err error) time.Duration {
	// Even the shortest pause lets the kubelet see the old connection end before a new one has the same path.
	const shortest = retryInterval / 2
	switch {
	case errors.Is(err, errHungUp), errors.Is(err, socket.ErrDeleted), errors.Is(err, socket.ErrTaken):
		l.refusals = 0
		return shortest
	case errors.Is(err, errNoCall) && w == viaRegistry:
		l.preferred = direct
		return shortest
	case errors.Is(err, errNoCall):
		l.preferred = viaRegistry
		return shortest
	case errors.Is(err, errRefused):
		l.refusals++
		if l.refusals%refusalsPerWay == 0 {
			l.preferred = viaRegistry
		}
		return min(time.Duration(l.refusals)*retryInterval, callTimeout)
	default:
		return 2 * retryInterval
	}
}

// strongestRival returns the highest rank that has a socket of the pool, and where. This process must have none.
func (l *lifecycle) strongestRival() (rank, way) {
	inRegistry := l.sockets.holder(viaRegistry)
	if besideKubelet := l.sockets.holder(direct); besideKubelet > inRegistry {
		return besideKubelet, direct
	}
	return inRegistry, viaRegistry
}

// awaitRivalsEnd returns once the process that this one gives way to has had no socket for rivalGrace.
func (l *lifecycle) awaitRivalsEnd(ctx context.Context) {
	lastSeen := time.Now()
	lastWay := viaRegistry
	for {
		rival, w := l.strongestRival()
		switch {
		case rival >= l.rank:
			lastSeen = time.Now()
			lastWay = w
		// No process has a socket beside kubelet.sock while the kubelet is down, so the rival may well still run.
		case lastWay == direct && !l.sockets.kubeletRuns():
			lastSeen = time.Now()
		}
		if time.Since(lastSeen) >= rivalGrace || !watch.Sleep(ctx, rivalInterval) {
			return
		}
	}
}

// attempt serves on one socket for as long as the kubelet uses it. It always returns why it ended.
func (l *lifecycle) attempt(ctx context.Context, w way) error {
	rival, _ := l.strongestRival()
	if rival >= l.rank {
		return socket.ErrTaken
	}
	s := &session{lifecycle: l, way: w, seen: l.streams.started.Load()}
	e, err := l.sockets.open(w, rival != nobody)
	if err != nil {
		return err
	}
	defer e.close()
	s.endpoint = e

	if w == direct {
		// The kubelet refuses a path that is still connected, so the older process gets time to let go.
		if rival != nobody && !watch.Sleep(ctx, retryInterval) {
			return ctx.Err()
		}
		if err := e.announce(ctx); err != nil {
			return err
		}
	}
	if err := s.awaitFirstCall(ctx); err != nil {
		return err
	}
	return s.stayRegistered(ctx)
}
