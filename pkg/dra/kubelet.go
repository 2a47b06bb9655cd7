package dra

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path"
	"path/filepath"
	"time"

	"google.golang.org/grpc"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/klog/v2"
	drapb "k8s.io/kubelet/pkg/apis/dra/v1"
	registerapi "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/kubeletdir"
	"github.com/rdma-shared/rdma-shared-driver/internal/socket"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
)

// socketPause lets the kubelet see the old sockets go before new ones have their paths.
const socketPause = 250 * time.Millisecond

// plugin answers the kubelet for as long as one pair of sockets lasts.
type plugin struct {
	*Driver
	fail context.CancelCauseFunc // asks for new sockets
}

// serveKubelet keeps the driver's sockets there until ctx ends.
func (d *Driver) serveKubelet(ctx context.Context) error {
	changed := watch.NewPrompt()
	if err := watch.Dirs(ctx, watch.Entries, changed.Send, kubeletdir.Registry(d.KubeletRoot), kubeletdir.DRA(d.KubeletRoot)); err != nil {
		return err
	}
	// Processes without a pod UID have the same paths. The newer takes them over once, and never takes them
	// back from one that runs.
	first := true
	for {
		err := d.serveSockets(ctx, first, changed)
		if err != nil && first {
			return fmt.Errorf("serve the kubelet: %w; --kubelet-root-dir must be the kubelet's root, mounted at the same path", err)
		}
		if err != nil {
			d.logError(ctx, err, "Cannot make the sockets; trying again")
		}
		first = false
		if !watch.Sleep(ctx, socketPause) {
			return nil
		}
	}
}

// serveSockets fails if the sockets cannot be made. It returns nil when they should be made again, or ctx has ended.
func (d *Driver) serveSockets(ctx context.Context, takeOver bool, changed watch.Prompt) error {
	service, registration := kubeletdir.DRASockets(d.KubeletRoot, d.PodUID)
	if err := os.MkdirAll(filepath.Dir(service), 0o750); err != nil {
		return err
	}
	var sockets []*socket.Socket
	listenAndKeep := func(_ context.Context, path string) (net.Listener, error) {
		s, err := socket.Open(path, takeOver, time.Time{})
		if err != nil {
			return nil, err
		}
		sockets = append(sockets, s)
		if path == service {
			return countedListener{s, &d.peers}, nil
		}
		return s, nil
	}

	attempt, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	p := plugin{d, fail}
	helper, err := kubeletplugin.Start(attempt, p,
		kubeletplugin.DriverName(api.DriverName),
		kubeletplugin.NodeName(d.NodeName),
		kubeletplugin.KubeClient(d.Client),
		kubeletplugin.RegistrarDirectoryPath(filepath.Dir(registration)),
		kubeletplugin.RegistrarSocketFilename(filepath.Base(registration)),
		kubeletplugin.RegistrarListener(listenAndKeep),
		kubeletplugin.PluginDataDirectoryPath(filepath.Dir(service)),
		kubeletplugin.PluginSocket(filepath.Base(service)),
		kubeletplugin.PluginListener(listenAndKeep),
		kubeletplugin.Serialize(false),
		kubeletplugin.GRPCInterceptor(p.observe),
	)
	if err != nil {
		return err
	}
	defer d.registered.Store(false)
	defer helper.Stop()
	p.watchSockets(attempt, sockets, changed)
	d.logError(ctx, context.Cause(attempt), "Not registered; trying again")
	return nil
}

// watchSockets ends the attempt when one of the sockets loses its path, and returns when the attempt has ended.
func (p plugin) watchSockets(attempt context.Context, sockets []*socket.Socket, changed watch.Prompt) {
	for {
		select {
		case <-attempt.Done():
			return
		case <-changed:
		case <-watch.Poll():
			socket.RemoveDead(kubeletdir.AllDRASockets(p.KubeletRoot))
		}
		for _, s := range sockets {
			if err := s.Check(); err != nil {
				p.fail(fmt.Errorf("%s: %w", s.Path, err))
			}
		}
	}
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
	p.Observe(path.Base(info.FullMethod), start, failed)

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
		p.logError(ctx, err, message)
	} else {
		p.fail(fmt.Errorf("%s: %w", message, err))
	}
}
