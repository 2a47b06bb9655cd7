package deviceplugin

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/google/go-cmp/cmp"
	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/internal/socket"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
)

var wayNames = map[way]string{viaRegistry: "registry", direct: "direct"}

// world is what a made-up node is like at one moment.
type world struct {
	noRegistry      bool
	ignoresRegistry bool
	kubeletDown     bool
	refuses         bool
	// rivals has the rank of another process at the socket of each way.
	rivals [2]rank
}

// The ranks of the process under test, and of those that started before and after it.
const (
	older = rank(time.Hour) + iota
	own
	newer
)

// madeUpNode plays the kubelet and the file system, on a fake clock.
type madeUpNode struct {
	t       *testing.T
	started time.Time
	streams streams

	mu sync.Mutex
	world
	socket    *madeUpSocket // the one that is open
	connected bool
	opened    []string // the time and the way of each socket
}

type madeUpSocket struct {
	node *madeUpNode
	way  way
	lost error
}

func withLifecycle(t *testing.T, start world, r rank, test func(*madeUpNode)) {
	synctest.Test(t, func(t *testing.T) {
		n := &madeUpNode{t: t, started: time.Now(), world: start}
		n.streams.changed = watch.NewPrompt()
		life := &lifecycle{sockets: n, streams: &n.streams, rank: r}
		go life.run(klog.NewContext(t.Context(), logr.Discard()))
		test(n)
	})
}

func (n *madeUpNode) now() world {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.world
}

func (n *madeUpNode) hasRegistry() bool { return !n.now().noRegistry }
func (n *madeUpNode) kubeletRuns() bool { return !n.now().kubeletDown }
func (n *madeUpNode) holder(w way) rank { return n.now().rivals[w] }

func (n *madeUpNode) open(w way, takeOver bool) (endpoint, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.rivals[w] != nobody && !takeOver {
		return nil, socket.ErrTaken
	}
	if n.socket != nil {
		n.t.Error("two sockets are open at once")
	}
	n.rivals[w] = nobody
	n.socket = &madeUpSocket{node: n, way: w}
	n.opened = append(n.opened, fmt.Sprint(time.Since(n.started), " ", wayNames[w]))
	n.scanRegistry()
	return n.socket, nil
}

// scanRegistry, connect and hangUp are the kubelet's part. Their caller holds mu.
func (n *madeUpNode) scanRegistry() {
	if n.socket.way == viaRegistry && !n.ignoresRegistry && !n.kubeletDown {
		n.connect()
	}
}

func (n *madeUpNode) connect() {
	n.connected = true
	n.streams.begin()
}

func (n *madeUpNode) hangUp() {
	if n.connected {
		n.connected = false
		n.streams.end()
	}
}

func (s *madeUpSocket) path() string           { return wayNames[s.way] }
func (s *madeUpSocket) refusals() <-chan error { return nil }

func (s *madeUpSocket) check() error {
	s.node.mu.Lock()
	defer s.node.mu.Unlock()
	return s.lost
}

func (s *madeUpSocket) announce(context.Context) error {
	s.node.mu.Lock()
	defer s.node.mu.Unlock()
	if s.node.refuses {
		return errRefused
	}
	s.node.connect()
	return nil
}

func (s *madeUpSocket) close() {
	s.node.mu.Lock()
	defer s.node.mu.Unlock()
	s.node.hangUp()
	s.node.socket = nil
}

// at changes the node at a time since the start.
func (n *madeUpNode) at(moment time.Duration, change func()) {
	time.Sleep(moment - time.Since(n.started))
	synctest.Wait()
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
}

func (n *madeUpNode) loseSocket(why error) {
	n.socket.lost = why
	n.streams.changed.Send()
}

// wantSockets checks that, an hour later, the pool is registered and has had just these sockets.
func (n *madeUpNode) wantSockets(want ...string) {
	n.t.Helper()
	n.at(time.Hour, func() {
		if diff := cmp.Diff(want, n.opened); diff != "" {
			n.t.Errorf("sockets (-want +got):\n%s", diff)
		}
		if !n.connected {
			n.t.Error("the kubelet is not connected")
		}
	})
}

func TestTheWayToRegister(t *testing.T) {
	withLifecycle(t, world{}, own, func(n *madeUpNode) { n.wantSockets("0s registry") })
	withLifecycle(t, world{noRegistry: true}, own, func(n *madeUpNode) { n.wantSockets("0s direct") })
	withLifecycle(t, world{ignoresRegistry: true}, own, func(n *madeUpNode) { n.wantSockets("0s registry", "5.1s direct") })
}

func TestAKubeletThatIsDownDoesNotCountAsIgnoringTheSocket(t *testing.T) {
	withLifecycle(t, world{kubeletDown: true}, own, func(n *madeUpNode) {
		// It starts just before a timeout, and takes a while to look at the directory.
		n.at(59*time.Second, func() { n.kubeletDown = false })
		n.at(63*time.Second, n.scanRegistry)
		n.wantSockets("0s registry")
	})
}

func TestAKubeletThatHangsUp(t *testing.T) {
	withLifecycle(t, world{}, own, func(n *madeUpNode) {
		n.at(time.Second, n.hangUp)
		n.at(time.Second+reconnectGrace/2, n.connect)
		n.at(10*time.Second, n.hangUp)
		n.wantSockets("0s registry", "10.4s registry")
	})
}

func TestADeletedSocketIsMadeAgain(t *testing.T) {
	withLifecycle(t, world{noRegistry: true}, own, func(n *madeUpNode) {
		n.at(time.Second, func() { n.loseSocket(socket.ErrDeleted) })
		n.wantSockets("0s direct", "1.1s direct")
	})
}

func TestRefusalsAreTriedAgainWithGrowingPauses(t *testing.T) {
	withLifecycle(t, world{noRegistry: true, refuses: true}, own, func(n *madeUpNode) {
		n.at(1500*time.Millisecond, func() { n.refuses = false })
		n.wantSockets("0s direct", "200ms direct", "600ms direct", "1.2s direct", "2s direct")
	})
}

// displace has another process put its socket in place of this one's.
func (n *madeUpNode) displace(by rank) {
	n.rivals[n.socket.way] = by
	n.loseSocket(socket.ErrTaken)
}

// killRivals raises no event, as the death of a process does not.
func (n *madeUpNode) killRivals() { n.rivals = [2]rank{} }

func TestWhoServesWhenAPluginStarts(t *testing.T) {
	const waits = "1m1.1s registry"
	for name, test := range map[string]struct {
		self   rank
		rivals [2]rank
		want   string
	}{
		"an older process":                      {own, [2]rank{viaRegistry: older}, "0s registry"},
		"an older one beside kubelet.sock":      {own, [2]rank{direct: older}, "0s direct"},
		"a placeholder":                         {own, [2]rank{viaRegistry: lastResort}, "0s registry"},
		"a newer process":                       {own, [2]rank{viaRegistry: newer}, waits},
		"a newer one beside kubelet.sock":       {own, [2]rank{direct: newer}, "1m1.1s direct"},
		"a last resort, and an older process":   {lastResort, [2]rank{viaRegistry: older}, waits},
		"a last resort, and one that was first": {lastResort, [2]rank{viaRegistry: lastResort}, waits},
	} {
		t.Run(name, func(t *testing.T) {
			withLifecycle(t, world{rivals: test.rivals}, test.self, func(n *madeUpNode) {
				n.at(60100*time.Millisecond, n.killRivals)
				n.wantSockets(test.want)
			})
		})
	}
}

func TestWhoServesWhenAnotherProcessMakesASocket(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*madeUpNode)
		want   []string
	}{
		"a newer one":                       {func(n *madeUpNode) { n.displace(newer) }, []string{"1m1.1s registry"}},
		"an older one, which won a race":    {func(n *madeUpNode) { n.displace(older) }, []string{"2.1s registry"}},
		"a newer one, beside kubelet.sock":  {func(n *madeUpNode) { n.rivals[direct] = newer }, []string{"1m1.1s registry"}},
		"an older one, beside kubelet.sock": {func(n *madeUpNode) { n.rivals[direct] = older }, nil},
	} {
		t.Run(name, func(t *testing.T) {
			withLifecycle(t, world{}, own, func(n *madeUpNode) {
				n.at(time.Second, func() {
					test.change(n)
					n.streams.changed.Send()
				})
				n.at(60100*time.Millisecond, n.killRivals)
				n.wantSockets(append([]string{"0s registry"}, test.want...)...)
			})
		})
	}
}

func TestARestartOfTheKubeletIsNoDeathOfTheNewerProcess(t *testing.T) {
	withLifecycle(t, world{noRegistry: true}, own, func(n *madeUpNode) {
		n.at(time.Second, func() { n.displace(newer) })
		n.at(2100*time.Millisecond, func() {
			n.kubeletDown = true
			n.rivals[direct] = nobody
		})
		n.at(30100*time.Millisecond, func() { n.kubeletDown = false })
		n.at(30600*time.Millisecond, func() { n.rivals[direct] = newer })
		n.at(60100*time.Millisecond, n.killRivals)
		n.wantSockets("0s direct", "1m1.1s direct")
	})
}
