package dra

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/problem"
)

// nodeEvents returns a function that raises a Warning on the Node. It does not block, and works until ctx ends.
func (d *Driver) nodeEvents(ctx context.Context) func(problem.Problem) {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx), record.WithCorrelatorOptions(record.CorrelatorOptions{
		// By default an object gets one Event in five minutes after a burst, and a flapping link would silence the rest.
		SpamKeyFunc: func(event *corev1.Event) string { return event.Message },
	}))
	broadcaster.StartRecordingToSink(&coreclient.EventSinkImpl{Interface: d.Client.CoreV1().Events("")})
	recorder := broadcaster.NewRecorder(runtime.NewScheme(), corev1.EventSource{Component: api.DriverName, Host: d.NodeName})
	// Like the kubelet's, these Events have the node's name as its UID, which is what kubectl looks for.
	node := &corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: d.NodeName, UID: types.UID(d.NodeName)}
	return func(p problem.Problem) { recorder.Eventf(node, corev1.EventTypeWarning, p.Reason, "%.1000s", p) }
}

// errorLog logs the errors of retry loops, each message at most once in a minute. The zero value is ready.
type errorLog struct {
	mu   sync.Mutex
	last map[string]time.Time
}

func (l *errorLog) record(ctx context.Context, err error, message string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if ctx.Err() != nil || time.Since(l.last[message]) < time.Minute {
		return
	}
	if l.last == nil {
		l.last = map[string]time.Time{}
	}
	l.last[message] = time.Now()
	klog.FromContext(ctx).Error(err, message)
}
