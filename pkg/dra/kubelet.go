package dra

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/grpc"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/klog/v2"
	drapb "k8s.io/kubelet/pkg/apis/dra/v1"
	registerapi "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/naming"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
)

// plugin answers the kubelet for as long as one pair of sockets lasts.
type plugin struct {
	*Driver
	fail context.CancelCauseFunc // asks for new sockets
}

// serveKubelet keeps the driver's sockets there until ctx ends.
func (d *Driver) serveKubelet(ctx context.Context) error {
	registry, own := filepath.Join(d.KubeletRoot, "plugins_registry"), filepath.Join(d.KubeletRoot, "plugins", api.DriverName)
	changed := watch.NewPrompt()
	if err := watch.Dirs(ctx, watch.Entries, changed.Send, registry, own); err != nil {
		return err
	}
	for ctx.Err() == nil {
		if err := d.serveSockets(ctx, registry, own, changed); err != nil {
			return fmt.Errorf("serve the kubelet: %w; --kubelet-root-dir must be the kubelet's root, mounted at the same path", err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(250 * time.Millisecond):
		}
	}
	return nil
}

// serveSockets returns nil when the sockets should be made again, or ctx has ended.
func (d *Driver) serveSockets(ctx context.Context, registry, own string, changed watch.Prompt) error {
	if err := os.MkdirAll(own, 0o750); err != nil {
		return err
	}
	attempt, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	p := plugin{d, fail}
	var sockets []string
	listen := func(ctx context.Context, path string) (net.Listener, error) {
		sockets = append(sockets, path)
		os.Remove(path) // That of a process that was killed.
		return new(net.ListenConfig).Listen(ctx, "unix", path)
	}
	options := []kubeletplugin.Option{
		kubeletplugin.DriverName(api.DriverName), kubeletplugin.NodeName(d.NodeName), kubeletplugin.KubeClient(d.Client),
		kubeletplugin.RegistrarDirectoryPath(registry), kubeletplugin.RegistrarListener(listen),
		kubeletplugin.PluginDataDirectoryPath(own), kubeletplugin.PluginListener(d.peers.counting(listen)),
		kubeletplugin.Serialize(false), kubeletplugin.GRPCInterceptor(p.observe),
	}
	if d.PodUID != "" { // The whole UID would make the socket's path too long under some kubelet roots.
		options = append(options, kubeletplugin.RollingUpdate(types.UID(naming.Hash(d.PodUID))))
	}
	helper, err := kubeletplugin.Start(attempt, p, options...)
	if err != nil {
		return err
	}
	defer d.registered.Store(false)
	defer helper.Stop()
	for attempt.Err() == nil {
		select {
		case <-attempt.Done():
		case <-changed:
			if slices.ContainsFunc(sockets, func(path string) bool { _, err := os.Lstat(path); return err != nil }) {
				fail(errors.New("a socket was deleted"))
			}
		}
	}
	d.errorLog.record(ctx, context.Cause(attempt), "Not registered; trying again")
	return nil
}

// observe counts the kubelet's calls, and notes its verdict on the registration, which kubeletplugin
// offers only without a lock.
func (p plugin) observe(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	start := time.Now()
	response, err := handler(ctx, request)
	failed := err != nil
	if prepared, ok := response.(*drapb.NodePrepareResourcesResponse); ok {
		for _, claim := range prepared.GetClaims() {
			failed = failed || claim.GetError() != ""
		}
	}
	p.Metrics.Observe(path.Base(info.FullMethod), start, failed)

	if status, ok := request.(*registerapi.RegistrationStatus); ok {
		p.registered.Store(status.GetPluginRegistered())
		if status.GetPluginRegistered() {
			klog.FromContext(ctx).Info("Registered with the kubelet")
		} else {
			p.fail(fmt.Errorf("the kubelet refused the registration: %s", status.GetError()))
		}
	}
	return response, err
}

func (p plugin) HandleError(ctx context.Context, err error, message string) {
	if errors.Is(err, kubeletplugin.ErrRecoverable) {
		p.errorLog.record(ctx, err, message)
	} else {
		p.fail(fmt.Errorf("%s: %w", message, err))
	}
}
