package deviceplugin

import (
	"context"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
	"github.com/rdma-shared/rdma-shared-driver/pkg/cdi"
)

// service answers the kubelet's calls for one pool, on whichever socket the pool has.
type service struct {
	pluginapi.UnimplementedDevicePluginServer
	observe func(method string, start time.Time, failed bool)
	cdi     *cdi.Keeper
	offer   watch.Value[offer]
	streams streams
}

// streams counts the kubelet's ListAndWatch calls. A kubelet keeps one open for as long as it uses the plugin.
type streams struct {
	started atomic.Int64
	open    atomic.Int64
	// changed is sent when these change, and when something may have happened to the socket.
	changed watch.Prompt
}

func (s *streams) begin() {
	s.open.Add(1)
	s.started.Add(1)
	s.changed.Send()
}

func (s *streams) end() {
	s.open.Add(-1)
	s.changed.Send()
}

func (s *service) watched() bool { return s.streams.open.Load() > 0 }

func (s *service) GetDevicePluginOptions(context.Context, *pluginapi.Empty) (*pluginapi.DevicePluginOptions, error) {
	return &pluginapi.DevicePluginOptions{}, nil
}

func (s *service) ListAndWatch(_ *pluginapi.Empty, stream grpc.ServerStreamingServer[pluginapi.ListAndWatchResponse]) error {
	s.streams.begin()
	defer s.streams.end()
	var sent listing
	for {
		offer, replaced := s.offer.Follow()
		if offer.listing != sent {
			if err := stream.Send(offer.response()); err != nil {
				return err
			}
			sent = offer.listing
		}
		select {
		case <-replaced:
		case <-stream.Context().Done():
			return nil
		}
	}
}

// Allocate gives each container the whole pool, whichever devices the kubelet chose, and however many.
func (s *service) Allocate(ctx context.Context, request *pluginapi.AllocateRequest) (*pluginapi.AllocateResponse, error) {
	start := time.Now()
	grant, err := s.grant(ctx)
	s.observe("Allocate", start, err != nil)
	if err != nil {
		return nil, err
	}
	response := &pluginapi.AllocateResponse{}
	for range request.GetContainerRequests() {
		response.ContainerResponses = append(response.ContainerResponses, grant)
	}
	return response, nil
}

func (s *service) grant(ctx context.Context) (*pluginapi.ContainerAllocateResponse, error) {
	offer := s.offer.Get()
	for _, device := range offer.grant.GetCdiDevices() {
		if err := s.cdi.Check(ctx, device.GetName()); err != nil {
			return nil, status.Error(codes.FailedPrecondition, err.Error())
		}
	}
	return offer.grant, offer.refusal
}
