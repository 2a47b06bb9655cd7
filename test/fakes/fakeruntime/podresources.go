package fakeruntime

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	resourceapi "k8s.io/api/resource/v1"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

// PodResources answers for the container "main" of the pods that it has been told of.
type PodResources struct {
	podresources.UnimplementedPodResourcesListerServer
	// Calls counts the calls of Get. While Hangs is set, no call is answered.
	Calls atomic.Int64
	Hangs atomic.Bool
	// NoGet makes it a kubelet from before Kubernetes 1.34.
	NoGet atomic.Bool
	// Limited makes it refuse calls past a real kubelet's allowance. Refusals counts those.
	Limited  atomic.Bool
	Refusals atomic.Int64

	allowance *rate.Limiter

	mu   sync.Mutex
	pods map[string]*podresources.ContainerResources
}

// ServePodResources serves below a kubelet's root until the test ends.
func ServePodResources(t testing.TB, root string) *PodResources {
	h.Must(t, os.Mkdir(root+"/pod-resources", 0o755))
	listener, err := net.Listen("unix", root+"/pod-resources/kubelet.sock")
	h.Must(t, err)
	p := &PodResources{pods: map[string]*podresources.ContainerResources{}, allowance: rate.NewLimiter(100, 10)}
	server := grpc.NewServer()
	podresources.RegisterPodResourcesListerServer(server, p)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return p
}

// Grant lists a pod with some device plugins' resources, and with a claim on some of our ResourceSlice pools.
func (p *PodResources) Grant(pod string, resources, claimed []string) {
	container := &podresources.ContainerResources{Name: "main"}
	for _, name := range resources {
		container.Devices = append(container.Devices, &podresources.ContainerDevices{ResourceName: name, DeviceIds: []string{"0"}})
	}
	for _, pool := range claimed {
		container.DynamicResources = append(container.DynamicResources, &podresources.DynamicResource{
			ClaimResources: []*podresources.ClaimResource{{DriverName: "shared.dra.rdma", PoolName: pool}},
		})
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pods[pod] = container
}

// GrantClaim lists a pod with an allocated claim.
func (p *PodResources) GrantClaim(pod string, claim *resourceapi.ResourceClaim) {
	listed := &podresources.DynamicResource{ClaimNamespace: claim.Namespace, ClaimName: claim.Name}
	for _, r := range claim.Status.Allocation.Devices.Results {
		device := &podresources.ClaimResource{DriverName: r.Driver, PoolName: r.Pool, DeviceName: r.Device, ShareId: (*string)(r.ShareID)}
		listed.ClaimResources = append(listed.ClaimResources, device)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pods[pod] = &podresources.ContainerResources{Name: "main", DynamicResources: []*podresources.DynamicResource{listed}}
}

func (p *PodResources) admit(ctx context.Context) error {
	if p.Hangs.Load() {
		<-ctx.Done()
		return ctx.Err()
	}
	if p.Limited.Load() && !p.allowance.Allow() {
		p.Refusals.Add(1)
		return status.Error(codes.ResourceExhausted, "over the allowance")
	}
	return nil
}

// List answers the driver.
func (p *PodResources) List(ctx context.Context, _ *podresources.ListPodResourcesRequest) (*podresources.ListPodResourcesResponse, error) {
	if err := p.admit(ctx); err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	response := &podresources.ListPodResourcesResponse{}
	for name, container := range p.pods {
		pod := &podresources.PodResources{Namespace: "default", Name: name, Containers: []*podresources.ContainerResources{container}}
		response.PodResources = append(response.PodResources, pod)
	}
	return response, nil
}

// Get answers the driver.
func (p *PodResources) Get(ctx context.Context, request *podresources.GetPodResourcesRequest) (*podresources.GetPodResourcesResponse, error) {
	p.Calls.Add(1)
	if err := p.admit(ctx); err != nil {
		return nil, err
	}
	if p.NoGet.Load() {
		return nil, errors.New("this call is turned off")
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	container := p.pods[request.GetPodName()]
	if container == nil {
		return nil, errors.New("no such pod")
	}
	return &podresources.GetPodResourcesResponse{PodResources: &podresources.PodResources{Containers: []*podresources.ContainerResources{container}}}, nil
}
