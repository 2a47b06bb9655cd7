package loop

import (
	"context"
	"net/netip"
	"reflect"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/node"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
)

// firstReadTimeout is how long the first state waits for an API server that neither answers nor fails.
const firstReadTimeout = 3 * time.Second

// nodeTracker keeps what was last known of the Node. It belongs to one goroutine.
type nodeTracker struct {
	source *node.Source // nil if no Node is followed
	// known is nil until the Node has been read. It stays when the Node is deleted, so that no pool goes with it.
	known   *pool.Node
	changed <-chan struct{}
}

// start waits for the first answer, so that a usual start goes straight to the right pools.
func (s *nodeTracker) start(ctx context.Context) {
	if s.source == nil {
		return
	}
	status, changed := s.source.Follow()
	if status.Node == nil && !status.Missing && status.Failure == "" {
		watch.Either(ctx, changed, time.After(firstReadTimeout))
	}
	s.look()
}

// look reports whether something that pools depend on has changed.
func (s *nodeTracker) look() (changed bool) {
	status, next := s.source.Follow()
	s.changed = next
	if status.Node == nil {
		return false
	}
	before := s.known
	s.known = NodeOf(status.Node, status.Services)
	return !reflect.DeepEqual(before, s.known)
}

// NodeOf takes what pools depend on from what the API server has told.
func NodeOf(object *corev1.Node, services node.Services) *pool.Node {
	known := &pool.Node{
		Labels:          object.Labels,
		Cordon:          object.Annotations[api.Cordon],
		CordonNotes:     object.Annotations[api.CordonNotes],
		Services:        services.Ranges,
		ServicesUnknown: services.Failure,
	}
	for _, text := range object.Spec.PodCIDRs {
		if network, err := netip.ParsePrefix(text); err == nil {
			known.PodNetworks = append(known.PodNetworks, network)
		}
	}
	return known
}
