// Package podevents raises a Warning Event on a pod when a port that it holds goes down, or it has missed its memlock.
package podevents

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/internal/agent/podresources"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

const (
	// period bounds the Events of a port that flaps: a pod gets one for each port in each period of the clock.
	period = 5 * time.Minute
	// pause is the least time between two questions to the kubelet.
	pause = time.Second
	// retryPause and retryTimeout are for a kubelet or an API server that does not answer.
	retryPause   = 5 * time.Second
	retryTimeout = 30 * time.Minute
)

// Notifier raises the Events. Its methods are those of a component. It does no work while nothing changes.
type Notifier struct {
	// list is the kubelet's List, unless a test sets it.
	list func(context.Context) ([]*podresources.Pod, error)
	wake watch.Prompt

	mu    sync.Mutex
	state *pool.State
	// changes wait for Run, which asks the kubelet which pods hold the HCAs that have changed.
	changes changes
	doubts  doubts
	// ofPods are the problems that name a pod, and begun those of them that Run has yet to take.
	ofPods problem.Set
	begun  []problem.Problem

	// The rest belongs to Run.
	holders holders
	outbox  outbox
}

// New returns a Notifier that writes through a client of the core API group.
func New(client rest.Interface, nodeName, kubeletRoot string, kubelet *podresources.Kubelet) *Notifier {
	return &Notifier{
		list:   kubelet.List,
		wake:   watch.NewPrompt(),
		outbox: outbox{client: client, nodeName: nodeName, kubeletRoot: kubeletRoot},
	}
}

// Apply takes note of what has changed for running pods.
func (n *Notifier) Apply(_ context.Context, state *pool.State) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.changes.add(n.state, state)
	n.doubts.clear(state.Host)
	n.state = state
	if n.changes.pending() {
		n.wake.Send()
	}
	return nil
}

// Show takes note of the problems that name a pod, when they begin.
func (n *Notifier) Show(_ context.Context, latest *report.Report) {
	n.mu.Lock()
	defer n.mu.Unlock()
	ofPods := slices.DeleteFunc(slices.Clone(latest.Problems), func(p problem.Problem) bool { return p.Pod.Name == "" })
	if begun := n.ofPods.Replace(ofPods); len(begun) > 0 {
		n.begun = append(n.begun, begun...)
		n.wake.Send()
	}
}

// Run raises the Events until ctx ends.
func (n *Notifier) Run(ctx context.Context) error {
	var retry <-chan time.Time
	for watch.Either(ctx, n.wake, retry) {
		n.takeProblems()
		listed := n.takeChanges(ctx)
		settled := n.settleDoubts()
		sent := n.outbox.flush(ctx)
		retry = nil
		if !listed || !settled || !sent {
			retry = time.After(retryPause)
		}
		watch.Sleep(ctx, pause)
	}
	return nil
}

func (n *Notifier) takeProblems() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, p := range n.begun {
		pod := &podresources.Pod{Name: podresources.Name{Namespace: p.Pod.Namespace, Name: p.Pod.Name}}
		n.outbox.add(notice{pod: pod, uid: p.Pod.UID, reason: p.Reason, message: p.String(), time: time.Now()})
	}
	n.begun = nil
}

// takeChanges finds the pods that the changes concern. It returns false if it should be tried again.
func (n *Notifier) takeChanges(ctx context.Context) bool {
	n.mu.Lock()
	pending := n.changes.pending()
	n.mu.Unlock()
	if !pending {
		return true
	}
	pods, err := n.list(ctx)

	n.mu.Lock()
	defer n.mu.Unlock()
	if err != nil {
		klog.FromContext(ctx).V(4).Info("The kubelet does not tell who holds the HCAs", "cause", err)
		if time.Since(n.changes.since) < retryTimeout {
			return false
		}
		n.changes = changes{}
		return true
	}
	n.holders.update(pods, n.changes.before)
	for _, down := range n.changes.downs {
		for _, pod := range n.holders.of(down.hcaID) {
			told := notice{
				pod:         pod,
				reason:      problem.PortDown,
				message:     fmt.Sprintf("port %d of %s, which this pod holds, went down; RDMA connections on it may have failed", down.port, down.hca),
				time:        down.time,
				periodStart: down.time.Truncate(period).Unix(),
			}
			if down.inDoubt {
				n.doubts = append(n.doubts, doubt{down, told})
			} else {
				n.outbox.add(told)
			}
		}
	}
	n.changes = changes{}
	return true
}

// settleDoubts returns false while some are left.
func (n *Notifier) settleDoubts() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, confirmed := range n.doubts.takeConfirmed() {
		n.outbox.add(confirmed)
	}
	return len(n.doubts) == 0
}
