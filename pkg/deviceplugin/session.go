package deviceplugin

import (
	"cmp"
	"context"
	"errors"
	"time"

	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/internal/socket"
)

var errTimeout = errors.New("timeout")

// session follows the kubelet's use of one socket.
type session struct {
	endpoint
	lifecycle *lifecycle
	way       way
	// seen is how many streams had started when that was last looked at.
	seen int64
}

// awaitFirstCall waits for as long as the kubelet is down. Only one that has run for a whole timeout can be
// said to ignore the socket.
func (s *session) awaitFirstCall(ctx context.Context) error {
	wasDown := false
	for {
		err := s.await(ctx, time.After(callTimeout), s.takeNewStream)
		if !errors.Is(err, errTimeout) {
			return err
		}
		isDown := !s.lifecycle.sockets.kubeletRuns()
		if !isDown && !wasDown {
			return errNoCall
		}
		if !wasDown {
			klog.FromContext(ctx).Info("Waiting for the kubelet; if it runs, check --kubelet-root-dir and the mounts", "socket", s.path())
		}
		wasDown = isDown
	}
}

// stayRegistered returns when the kubelet has hung up and has not come back by itself.
func (s *session) stayRegistered(ctx context.Context) error {
	for {
		klog.FromContext(ctx).Info("Registered with the kubelet", "socket", s.path())
		s.lifecycle.logged = ""
		if err := s.await(ctx, nil, s.hungUp); err != nil {
			return err
		}
		err := s.await(ctx, time.After(reconnectGrace), s.takeNewStream)
		if errors.Is(err, errTimeout) {
			return errHungUp
		}
		if err != nil {
			return err
		}
	}
}

// takeNewStream reports whether the kubelet has started to watch the pool since the last call.
func (s *session) takeNewStream() bool {
	started := s.lifecycle.streams.started.Load()
	isNew := started != s.seen
	s.seen = started
	return isNew
}

func (s *session) hungUp() bool { return s.lifecycle.streams.open.Load() == 0 }

// checkHeld fails if the socket has lost its path, or a process of a higher rank has the pool's other socket.
func (s *session) checkHeld() error {
	if err := s.check(); err != nil {
		return err
	}
	otherWay := direct
	if s.way == direct {
		otherWay = viaRegistry
	}
	if s.lifecycle.sockets.holder(otherWay) > s.lifecycle.rank {
		return socket.ErrTaken
	}
	return nil
}

// await returns nil once done reports true. It fails at the timeout, if there is one, and as soon as the socket
// is of no more use.
func (s *session) await(ctx context.Context, timeout <-chan time.Time, done func() bool) error {
	for {
		if err := s.checkHeld(); err != nil {
			return err
		}
		if done() {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case err := <-s.refusals():
			return err
		case <-timeout:
			return cmp.Or(s.checkHeld(), errTimeout)
		case <-s.lifecycle.streams.changed:
		}
	}
}
