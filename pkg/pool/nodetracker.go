package pool

import (
	"context"
	"reflect"
	"time"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/node"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
)

// nodePatience is how long the first state waits for an API server that neither answers nor fails.
const nodePatience = 3 * time.Second

// nodeTracker keeps what was last known of the Node. It belongs to one goroutine.
type nodeTracker struct {
	source *node.Source // nil if no Node is followed
	// known is nil until the Node has been read. It stays when the Node is deleted, so that no pool goes with it.
	known   *Node
	changed <-chan struct{}
}

// start waits for the first answer, so that a usual start goes straight to the right pools.
func (s *nodeTracker) start(ctx context.Context) {
	if s.source == nil {
		return
	}
	status, changed := s.source.Follow()
	if status == (node.Status{}) {
		watch.Either(ctx, changed, time.After(nodePatience))
	}
	s.look()
}

// look reports whether the labels or the cordon have changed.
func (s *nodeTracker) look() (changed bool) {
	status, next := s.source.Follow()
	s.changed = next
	if status.Node == nil {
		return false
	}
	before := s.known
	s.known = &Node{Labels: status.Node.Labels, Cordon: status.Node.Annotations[api.Cordon], CordonNotes: status.Node.Annotations[api.CordonNotes]}
	return !reflect.DeepEqual(before, s.known)
}
