package nri

import (
	"context"

	nriapi "github.com/containerd/nri/pkg/api"
	"github.com/containerd/ttrpc"
	"google.golang.org/grpc/codes"
	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/podlimits"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/podresources"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
)

// handler answers the runtime on one connection. The runtime makes these calls under a lock for the whole node,
// and an error would fail the container. So none does I/O for a container without RDMA nodes, and none fails.
type handler struct {
	plugin *Plugin
	// session ends with the connection.
	session      context.Context
	configured   watch.Prompt
	synchronized watch.Prompt
}

// register makes the plugin's only call to the runtime, and returns once the runtime has configured the plugin in
// turn. The stub would wait for that for ever, also after the runtime has hung up.
func (h *handler) register(ctx context.Context, request *ttrpc.Request, response *ttrpc.Response, _ *ttrpc.UnaryClientInfo, call ttrpc.Invoker) error {
	if err := call(ctx, request, response); err != nil {
		return err
	}
	if response.GetStatus().GetCode() != int32(codes.OK) {
		// The client makes an error of the runtime's refusal.
		return nil
	}
	select {
	case <-h.configured:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Configure subscribes to the events that the handler has methods for.
func (h *handler) Configure(_ context.Context, _, _, _ string) (nriapi.EventMask, error) {
	h.configured.Send()
	return 0, nil
}

// Synchronize gets all containers that are there when the plugin connects.
func (h *handler) Synchronize(_ context.Context, pods []*nriapi.PodSandbox, all []*nriapi.Container) ([]*nriapi.ContainerUpdate, error) {
	podsByID := map[string]*nriapi.PodSandbox{}
	for _, pod := range pods {
		podsByID[pod.GetId()] = pod
	}
	var running []container
	var sandboxes []podlimits.Sandbox
	for _, found := range all {
		c := container{Container: found, pod: podsByID[found.GetPodSandboxId()]}
		if c.hasRDMA() && !c.stopped() {
			running = append(running, c)
			sandboxes = append(sandboxes, c.sandbox())
		}
	}
	h.plugin.limiter.Replace(sandboxes)
	h.plugin.suspects.replace(h.plugin.rules(), running)
	h.synchronized.Send()
	return nil, nil
}

// CreateContainer sets the limits of a container with a share, and of its pod.
func (h *handler) CreateContainer(ctx context.Context, pod *nriapi.PodSandbox, created *nriapi.Container) (*nriapi.ContainerAdjustment, []*nriapi.ContainerUpdate, error) {
	c := container{Container: created, pod: pod}
	if !c.hasRDMA() {
		return nil, nil, nil
	}
	log := klog.FromContext(h.session).WithValues("pod", c.sandbox().String(), "container", c.GetName())
	rules := h.plugin.rules()
	var granted *podresources.Pod
	if c.mayNeedMemlock() && rules.needsKubelet(c) || h.plugin.limiter.Wanted() {
		var err error
		granted, err = h.plugin.kubelet.Get(ctx, c.sandbox().Name)
		if err != nil {
			log.V(4).Info("The kubelet does not tell a container's pools", "cause", err)
		}
	}
	h.plugin.limiter.Add(h.session, c.sandbox(), granted)
	if !c.mayNeedMemlock() {
		return nil, nil, nil
	}
	bounds := rules.boundsOf(c, granted)
	memlock := bounds.least
	log.Info("Chose a memlock limit", "memlock", memlock.String())
	if bounds.inDoubt() {
		h.plugin.suspects.add(c, memlock)
	}
	if memlock == api.MemlockInherit {
		return nil, nil, nil
	}
	adjustment := &nriapi.ContainerAdjustment{}
	adjustment.AddRlimit(rlimitMemlock, rules.bytesOf(memlock), rules.bytesOf(memlock))
	adjustment.AddAnnotation(memlockMark, memlock.String())
	return adjustment, nil, nil
}

// StopContainer is also called for a container that has ended by itself.
func (h *handler) StopContainer(_ context.Context, _ *nriapi.PodSandbox, c *nriapi.Container) ([]*nriapi.ContainerUpdate, error) {
	h.plugin.suspects.forget(c.GetId())
	return nil, nil
}

// RemoveContainer is the only call for a container that was never started.
func (h *handler) RemoveContainer(_ context.Context, _ *nriapi.PodSandbox, c *nriapi.Container) error {
	h.plugin.suspects.forget(c.GetId())
	return nil
}

// StopPodSandbox comes before the kubelet removes the pod's cgroup.
func (h *handler) StopPodSandbox(_ context.Context, pod *nriapi.PodSandbox) error {
	h.plugin.limiter.Forget(pod.GetId())
	return nil
}

// RemovePodSandbox is the only call for a sandbox that has died by itself.
func (h *handler) RemovePodSandbox(_ context.Context, pod *nriapi.PodSandbox) error {
	h.plugin.limiter.Forget(pod.GetId())
	return nil
}
