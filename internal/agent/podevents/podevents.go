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
	// retryPause and patience are for a kubelet or an API server that does not answer.
	retryPause = 5 * time.Second
	patience   = 30 * time.Minute
)

// Teller tells pods. Its methods are those of a component. It does no work while nothing changes.
type Teller struct {
	// list is the kubelet's List, unless a test sets it.
	list func(context.Context) ([]*podresources.Pod, error)
	due  watch.Prompt

	mu    sync.Mutex
	state *pool.State
	// changes have not been held against the kubelet's list of pods yet.
	changes changes
	// ofPods are the problems that name a pod, and begun those of them that Run has yet to take.
	ofPods problem.Set
	begun  []problem.Problem

	// The rest belongs to Run.
	holders holders
	outbox  outbox
}

// New returns a Teller that writes through a client of the core API group.
func New(client rest.Interface, nodeName, kubeletRoot string, kubelet *podresources.Kubelet) *Teller {
	return &Teller{
		list:   kubelet.List,
		due:    watch.NewPrompt(),
		outbox: outbox{client: client, nodeName: nodeName, kubeletRoot: kubeletRoot},
	}
}

// Apply takes note of what has changed for running pods.
func (t *Teller) Apply(_ context.Context, state *pool.State) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.changes.add(t.state, state)
	t.state = state
	if t.changes.pending() {
		t.due.Send()
	}
	return nil
}

// Show takes note of the problems that name a pod, when they begin.
func (t *Teller) Show(_ context.Context, latest *report.Report) {
	t.mu.Lock()
	defer t.mu.Unlock()
	ofPods := slices.DeleteFunc(slices.Clone(latest.Problems), func(p problem.Problem) bool { return p.Pod.Name == "" })
	if begun := t.ofPods.Replace(ofPods); len(begun) > 0 {
		t.begun = append(t.begun, begun...)
		t.due.Send()
	}
}

// Run raises the Events until ctx ends.
func (t *Teller) Run(ctx context.Context) error {
	var retry <-chan time.Time
	for watch.Either(ctx, t.due, retry) {
		t.takeProblems()
		listed := t.takeChanges(ctx)
		sent := t.outbox.flush(ctx)
		retry = nil
		if !listed || !sent {
			retry = time.After(retryPause)
		}
		watch.Sleep(ctx, pause)
	}
	return nil
}

func (t *Teller) takeProblems() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.begun {
		pod := &podresources.Pod{Name: podresources.Name{Namespace: p.Pod.Namespace, Name: p.Pod.Name}}
		t.outbox.add(notice{pod: pod, uid: p.Pod.UID, reason: p.Reason, message: p.String(), time: time.Now()})
	}
	t.begun = nil
}

// takeChanges finds the pods that the changes concern. It returns false if it should be tried again.
func (t *Teller) takeChanges(ctx context.Context) bool {
	t.mu.Lock()
	pending := t.changes.pending()
	t.mu.Unlock()
	if !pending {
		return true
	}
	pods, err := t.list(ctx)

	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil {
		klog.FromContext(ctx).V(4).Info("The kubelet does not tell who holds the HCAs", "cause", err)
		if time.Since(t.changes.since) < patience {
			return false
		}
		t.changes = changes{}
		return true
	}
	t.holders.update(pods, t.changes.before)
	for _, down := range t.changes.downs {
		for _, pod := range t.holders.of(down.hcaID) {
			t.outbox.add(notice{
				pod:      pod,
				reason:   problem.PortDown,
				message:  fmt.Sprintf("port %d of %s, which this pod holds, went down; RDMA connections on it may have failed", down.port, down.hca),
				time:     down.time,
				occasion: down.time.Truncate(period).Unix(),
			})
		}
	}
	t.changes = changes{}
	return true
}
