package deviceplugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/grpc"
	"k8s.io/klog/v2"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	registerapi "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/rdma-shared/rdma-shared-driver/internal/naming"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
)

const (
	// callTimeout is how long the kubelet has to start watching a new socket.
	callTimeout = 5 * time.Second
	// reconnectGrace is how long it has to come back by itself after it hung up.
	reconnectGrace = 300 * time.Millisecond
	retryInterval  = 200 * time.Millisecond
)

var (
	errRefused  = errors.New("the kubelet refused the registration")
	errNoCall   = errors.New("the kubelet did not connect")
	errHungUp   = errors.New("the kubelet hung up")
	errNoAnswer = errors.New("no kubelet answers")
)

// plugin keeps one pool registered with the kubelet: through plugins_registry, which the kubelet watches,
// or directly through kubelet.sock. It never holds both, since either disconnect would zero the resource.
type plugin struct {
	name      string
	registry  string
	directDir func() string
	service   *service
	stop      context.CancelFunc

	// The rest belongs to run.
	listened map[string]bool // the directories in which this process has had the socket
	logged   string          // the last failure that was logged
}

// run makes one attempt after another until ctx ends.
func (p *plugin) run(ctx context.Context) {
	logger := klog.LoggerWithValues(klog.FromContext(ctx), "pool", p.name)
	ctx = klog.NewContext(ctx, logger)
	registryIgnored, refusals := false, 0
	for {
		direct, dir := registryIgnored || !isDir(p.registry), p.registry
		if direct {
			dir = p.directDir()
		}
		path := filepath.Join(dir, "rdma-shared-"+naming.Hash(p.name)+".sock")
		err := p.attempt(ctx, path, direct)
		if ctx.Err() != nil {
			return
		}
		if err.Error() != p.logged {
			p.logged = err.Error()
			logger.Info("Not registered; trying again", "socket", path, "cause", err)
		}

		// The pause also lets the kubelet see the old connection end before a new one has the same path.
		pause := retryInterval / 2
		switch {
		case errors.Is(err, errSocketReplaced):
			for exists(path) && ctx.Err() == nil {
				p.sleep(ctx, callTimeout, p.service.changed)
			}
		case errors.Is(err, errNoCall):
			registryIgnored = !direct
		case errors.Is(err, errRefused):
			refusals++
			pause = min(time.Duration(refusals)*retryInterval, callTimeout)
			registryIgnored = registryIgnored && refusals%5 != 0
		case errors.Is(err, errHungUp), errors.Is(err, errSocketGone):
			refusals = 0
		default:
			pause = 2 * retryInterval
		}
		if !p.sleep(ctx, pause, nil) {
			return
		}
	}
}

// sleep waits for d or for wake, and reports whether to go on.
func (p *plugin) sleep(ctx context.Context, d time.Duration, wake watch.Prompt) bool {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// attempt serves on one socket for as long as the kubelet uses it. It always returns why it ended.
func (p *plugin) attempt(ctx context.Context, path string, direct bool) error {
	dir := filepath.Dir(path)
	if direct && !answers(dir) {
		return fmt.Errorf("%w at %s, and %s is absent or unwatched; check --kubelet-root-dir and the mounts", errNoAnswer, kubeletSocket(dir), p.registry)
	}
	// The newer process wins: each takes the socket over once, and never takes it back.
	displaces := !p.listened[dir] && exists(path)
	socket, err := listen(path, !p.listened[dir])
	if err != nil {
		return err
	}
	p.listened[dir] = true

	// Each pool has a connection, which would keep large buffers for its rare messages.
	server := grpc.NewServer(grpc.WaitForHandlers(true), grpc.ReadBufferSize(4096), grpc.WriteBufferSize(4096))
	pluginapi.RegisterDevicePluginServer(server, p.service)
	refused := make(chan error, 1)
	if !direct {
		registerapi.RegisterRegistrationServer(server, &registration{name: p.name, path: path, refused: refused})
	}
	p.service.watched.Store(false)
	go server.Serve(socket) //nolint:errcheck // If it stops accepting, the kubelet does not connect, and that ends the attempt.
	defer server.Stop()
	defer socket.unlink()

	if direct {
		// The kubelet refuses a path that is still connected, so the older process gets time to let go.
		if displaces && !p.sleep(ctx, retryInterval, nil) {
			return ctx.Err()
		}
		if err := register(ctx, p.name, path); err != nil {
			return err
		}
	}
	return p.supervise(ctx, socket, refused)
}

// supervise waits until the socket is of no more use.
func (p *plugin) supervise(ctx context.Context, socket *socket, refused <-chan error) error {
	logger := klog.FromContext(ctx)
	noCall := time.After(callTimeout)
	var hungUp <-chan time.Time
	for kubeletDown := false; ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case err := <-refused:
			return err
		case <-hungUp:
			return cmp.Or(socket.check(), errHungUp)
		case <-noCall:
			// Only a kubelet that has run for a whole timeout can be said to ignore the socket.
			wasDown := kubeletDown
			if kubeletDown = !answers(p.directDir()); !kubeletDown && !wasDown {
				return cmp.Or(socket.check(), errNoCall)
			}
			if !wasDown {
				logger.Info("Waiting for the kubelet; if it runs, check --kubelet-root-dir and the mounts", "socket", socket.path)
			}
			noCall = time.After(callTimeout)
		case <-p.service.changed:
		}
		if err := socket.check(); err != nil {
			return err
		}
		if p.service.watched.Swap(false) {
			logger.Info("Registered with the kubelet", "socket", socket.path)
			noCall, hungUp, p.logged = nil, nil, ""
		}
		if noCall == nil && hungUp == nil && p.service.watchers.Load() == 0 {
			hungUp = time.After(reconnectGrace)
		}
	}
}
