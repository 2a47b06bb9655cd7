package deviceplugin

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/rdma-shared/rdma-shared-driver/internal/naming"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
	"github.com/rdma-shared/rdma-shared-driver/pkg/cdi"
	"github.com/rdma-shared/rdma-shared-driver/pkg/metrics"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
)

// offer is a pool as the kubelet sees it.
type offer struct {
	listing
	grant    *pluginapi.ContainerAllocateResponse
	refusal  error         // instead of grant
	replaced chan struct{} // closed when there is a newer offer
}

type listing struct {
	shares int
	health string
}

func newOffer(p *pool.Pool, useCDI, reportHealth bool) *offer {
	o := &offer{listing: listing{p.Shares(), pluginapi.Healthy}, grant: &pluginapi.ContainerAllocateResponse{}, replaced: make(chan struct{})}
	if reportHealth && p.Unhealthy() != "" {
		o.health = pluginapi.Unhealthy
	}
	switch {
	case p.Empty != "":
		o.refusal = status.Errorf(codes.FailedPrecondition, "pool %s is empty: %s", p.Name(), p.Empty)
	case useCDI:
		// Older runtimes read only the annotation. Its key is the pool's own, as the kubelet merges those of a container.
		name := cdi.Legacy.Name(p, nil, p.Access)
		o.grant.CdiDevices = []*pluginapi.CDIDevice{{Name: name}}
		o.grant.Annotations = map[string]string{"cdi.k8s.io/rdma-shared_" + naming.Hash(p.Name()): name}
	default:
		for _, node := range p.Nodes(p.Access) {
			o.grant.Devices = append(o.grant.Devices, &pluginapi.DeviceSpec{HostPath: node.Path, ContainerPath: node.Path, Permissions: "rwm"})
		}
	}
	return o
}

// response lists the devices "0" to "shares-1". Kubelets have those IDs in their checkpoints from the original plugin.
func (l listing) response() *pluginapi.ListAndWatchResponse {
	devices := make([]pluginapi.Device, l.shares)
	response := &pluginapi.ListAndWatchResponse{Devices: make([]*pluginapi.Device, l.shares)}
	for i := range devices {
		devices[i].ID, devices[i].Health = strconv.Itoa(i), l.health
		response.Devices[i] = &devices[i]
	}
	return response
}

// service answers the kubelet's calls for one pool.
type service struct {
	pluginapi.UnimplementedDevicePluginServer
	offer    atomic.Pointer[offer]
	metrics  *metrics.Metrics
	watchers atomic.Int32 // open ListAndWatch streams
	watched  atomic.Bool  // set by each new stream
	changed  watch.Prompt // sent when watchers changes, and when a socket may have
}

func newService(first *offer, m *metrics.Metrics) *service {
	s := &service{metrics: m, changed: watch.NewPrompt()}
	s.offer.Store(first)
	return s
}

func (s *service) set(next *offer) { close(s.offer.Swap(next).replaced) }

func (s *service) GetDevicePluginOptions(context.Context, *pluginapi.Empty) (*pluginapi.DevicePluginOptions, error) {
	return &pluginapi.DevicePluginOptions{}, nil
}

func (s *service) ListAndWatch(_ *pluginapi.Empty, stream grpc.ServerStreamingServer[pluginapi.ListAndWatchResponse]) error {
	s.watchers.Add(1)
	s.watched.Store(true)
	s.changed.Send()
	defer s.changed.Send()
	defer s.watchers.Add(-1)
	for sent := (listing{}); ; {
		offer := s.offer.Load()
		if offer.listing != sent {
			if err := stream.Send(offer.response()); err != nil {
				return err
			}
			sent = offer.listing
		}
		select {
		case <-offer.replaced:
		case <-stream.Context().Done():
			return nil
		}
	}
}

// Allocate gives each container the whole pool, whichever devices the kubelet chose, and however many.
func (s *service) Allocate(_ context.Context, request *pluginapi.AllocateRequest) (*pluginapi.AllocateResponse, error) {
	offer := s.offer.Load()
	defer s.metrics.Observe("Allocate", time.Now(), offer.refusal != nil)
	if offer.refusal != nil {
		return nil, offer.refusal
	}
	response := &pluginapi.AllocateResponse{}
	for range request.GetContainerRequests() {
		response.ContainerResponses = append(response.ContainerResponses, offer.grant)
	}
	return response, nil
}
