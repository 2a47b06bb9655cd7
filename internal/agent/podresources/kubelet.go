package podresources

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	kubeletapi "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/rdma-shared/rdma-shared-driver/internal/kubeletdir"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
)

const (
	// getTimeout is well within the 2 s after which the runtime drops an NRI plugin.
	getTimeout  = time.Second
	listTimeout = 3 * time.Second
	// restAfterTimeout is how long Get leaves a kubelet alone that has not answered. While Get waits, the runtime
	// starts no container on the whole node.
	restAfterTimeout = 30 * time.Second

	// refusalPause follows a refusal. The kubelet allows all callers together 100 calls a second.
	refusalPause = 15 * time.Millisecond

	// maxListBytes is above gRPC's 4 MiB, since the list has every device ID and CPU of every pod.
	maxListBytes = 16 << 20
)

var errResting = errors.New("the kubelet has just failed to answer in time")

// Kubelet is the kubelet below a root directory. It is safe for concurrent use.
type Kubelet struct {
	socket string

	mu        sync.Mutex
	restUntil time.Time
}

// NewKubelet does no I/O.
func NewKubelet(root string) *Kubelet {
	return &Kubelet{socket: filepath.Join(kubeletdir.PodResources(root), "kubelet.sock")}
}

// Get returns one pod, for a container that waits to start.
func (k *Kubelet) Get(ctx context.Context, name Name) (*Pod, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if time.Now().Before(k.restUntil) {
		return nil, errResting
	}
	ctx, cancel := context.WithTimeout(ctx, getTimeout)
	defer cancel()
	pod, err := k.get(ctx, name)
	if status.Code(err) == codes.DeadlineExceeded {
		k.restUntil = time.Now().Add(restAfterTimeout)
	}
	return pod, err
}

func (k *Kubelet) get(ctx context.Context, name Name) (*Pod, error) {
	var response *kubeletapi.GetPodResourcesResponse
	err := k.call(ctx, func(client kubeletapi.PodResourcesListerClient) (err error) {
		response, err = client.Get(ctx, &kubeletapi.GetPodResourcesRequest{PodNamespace: name.Namespace, PodName: name.Name})
		return err
	})
	if code := status.Code(err); code == codes.Unknown || code == codes.Unimplemented {
		// Before Kubernetes 1.34 the kubelet has only List turned on.
		pods, err := k.List(ctx)
		return Find(pods, name), err
	}
	if err != nil {
		return nil, err
	}
	return podOf(response.GetPodResources()), nil
}

// List returns the pods that have not finished. Before Kubernetes 1.34 it may have finished ones too.
func (k *Kubelet) List(ctx context.Context) (pods []*Pod, err error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	var response *kubeletapi.ListPodResourcesResponse
	err = k.call(ctx, func(client kubeletapi.PodResourcesListerClient) (err error) {
		response, err = client.List(ctx, &kubeletapi.ListPodResourcesRequest{}, grpc.MaxCallRecvMsgSize(maxListBytes))
		return err
	})
	for _, listed := range response.GetPodResources() {
		pods = append(pods, podOf(listed))
	}
	return pods, err
}

// call repeats a request for as long as the kubelet refuses it over its rate. It connects each time: a kept
// connection would go on failing for a while after a restart of the kubelet, which is when many containers start.
func (k *Kubelet) call(ctx context.Context, request func(kubeletapi.PodResourcesListerClient) error) error {
	conn, err := grpc.NewClient("unix:"+k.socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	for {
		err := request(kubeletapi.NewPodResourcesListerClient(conn))
		if status.Code(err) != codes.ResourceExhausted {
			return err
		}
		if !watch.Sleep(ctx, refusalPause) {
			return status.FromContextError(ctx.Err()).Err()
		}
	}
}
