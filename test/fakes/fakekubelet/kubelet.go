// Package fakekubelet plays the kubelet's side of the device plugin and DRA protocols, on real sockets.
package fakekubelet

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/fsnotify/fsnotify"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	registerapi "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// Options make the kubelet odd.
type Options struct {
	NoRegistry     bool // plugins_registry does not exist
	IgnoreRegistry bool // it exists, and is not watched
	Refusals       int  // how many registrations to refuse
}

// Kubelet has its sockets below Root. Like kubelets up to 1.34, it holds one connection for each name, and
// the end of any connection takes the name's devices away.
type Kubelet struct {
	pluginapi.UnimplementedRegistrationServer
	Root string
	// Changed gets a value, if it has room, whenever a plugin registers or lists its devices.
	Changed chan struct{}

	t       testing.TB
	ctx     context.Context
	stop    func()
	running sync.WaitGroup

	mu      sync.Mutex
	options Options
	plugins map[string]Plugin
}

// Plugin is a registered plugin.
type Plugin struct {
	Conn    *grpc.ClientConn
	Socket  string
	Devices []*pluginapi.Device
	Lists   int // how many lists it has sent
}

// Start starts a kubelet that stops with the test.
func Start(t testing.TB, options Options) *Kubelet {
	root, err := os.MkdirTemp("", "kubelet") // t.TempDir is too long for a socket's path.
	k := &Kubelet{Root: root, Changed: make(chan struct{}, 1), t: t, options: options}
	k.must(err)
	k.must(os.Mkdir(root+"/device-plugins", 0o755))
	if !options.NoRegistry {
		k.must(os.Mkdir(root+"/plugins_registry", 0o755))
	}
	k.Resume()
	t.Cleanup(func() {
		k.Stop()
		os.RemoveAll(root)
	})
	return k
}

func (k *Kubelet) must(err error) {
	if err != nil {
		k.t.Fatal(err)
	}
}

// Stop closes all connections.
func (k *Kubelet) Stop() {
	k.stop()
	k.running.Wait()
}

// Resume starts a stopped kubelet. It deletes all sockets in device-plugins, as the real one does.
func (k *Kubelet) Resume() {
	ctx, cancel := context.WithCancel(context.Background())
	k.mu.Lock()
	k.ctx = ctx
	k.plugins = map[string]Plugin{}
	watch := !k.options.NoRegistry && !k.options.IgnoreRegistry
	k.mu.Unlock()
	sockets, _ := filepath.Glob(k.Root + "/device-plugins/*")
	for _, socket := range sockets {
		os.Remove(socket)
	}
	listener, err := net.Listen("unix", k.Root+"/device-plugins/kubelet.sock")
	k.must(err)
	server := grpc.NewServer(grpc.WaitForHandlers(true))
	pluginapi.RegisterRegistrationServer(server, k)
	k.running.Go(func() { _ = server.Serve(listener) })
	k.stop = func() {
		cancel()
		server.Stop()
	}
	if watch {
		k.watchRegistry(ctx)
	}
}

// AddRegistry makes plugins_registry for a kubelet with NoRegistry, and watches it until the kubelet stops.
func (k *Kubelet) AddRegistry() {
	k.must(os.Mkdir(k.Root+"/plugins_registry", 0o755))
	k.watchRegistry(k.ctx)
}

func (k *Kubelet) watchRegistry(ctx context.Context) {
	watcher, err := fsnotify.NewWatcher()
	k.must(err)
	k.must(watcher.Add(k.Root + "/plugins_registry"))
	found, _ := filepath.Glob(k.Root + "/plugins_registry/*")
	k.running.Go(func() {
		defer watcher.Close()
		for _, socket := range found {
			k.discover(ctx, socket)
		}
		for {
			select {
			case <-ctx.Done():
				return
			case event := <-watcher.Events:
				if event.Has(fsnotify.Create) {
					k.discover(ctx, event.Name)
				}
			}
		}
	})
}

func dial(socket string) *grpc.ClientConn {
	conn, _ := grpc.NewClient("unix:"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	return conn
}

func (k *Kubelet) discover(ctx context.Context, socket string) {
	if strings.HasPrefix(filepath.Base(socket), ".") {
		return
	}
	k.running.Go(func() {
		conn := dial(socket)
		defer conn.Close()
		client := registerapi.NewRegistrationClient(conn)
		info, err := client.GetInfo(ctx, &registerapi.InfoRequest{}, grpc.WaitForReady(true))
		if err != nil {
			return
		}
		status := &registerapi.RegistrationStatus{PluginRegistered: true}
		if err := k.connect(info.GetName(), info.GetEndpoint(), info.GetType() == registerapi.DevicePlugin); err != nil {
			status = &registerapi.RegistrationStatus{Error: err.Error()}
		}
		_, _ = client.NotifyRegistrationStatus(ctx, status)
	})
}

// Register serves kubelet.sock.
func (k *Kubelet) Register(_ context.Context, request *pluginapi.RegisterRequest) (*pluginapi.Empty, error) {
	if request.GetVersion() != pluginapi.Version {
		return nil, errors.New("unsupported version")
	}
	return &pluginapi.Empty{}, k.connect(request.GetResourceName(), filepath.Join(k.Root, "device-plugins", request.GetEndpoint()), true)
}

func (k *Kubelet) connect(name, socket string, devicePlugin bool) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.options.Refusals > 0 {
		k.options.Refusals--
		return errors.New("not now")
	}
	ctx := k.ctx
	conn := dial(socket)
	k.plugins[name] = Plugin{Conn: conn, Socket: socket}
	k.running.Go(func() {
		defer conn.Close()
		if !devicePlugin {
			conn.Connect() // The kubelet stays connected to a DRA driver, to notice when it goes.
			k.edit(name, func(*Plugin) {})
			<-ctx.Done()
			return
		}
		stream, err := pluginapi.NewDevicePluginClient(conn).ListAndWatch(ctx, &pluginapi.Empty{})
		for err == nil {
			var list *pluginapi.ListAndWatchResponse
			list, err = stream.Recv()
			if err == nil {
				k.edit(name, func(p *Plugin) { p.Devices, p.Lists = list.GetDevices(), p.Lists+1 })
			}
		}
		k.edit(name, func(p *Plugin) {
			p.Conn.Close()
			*p = Plugin{}
		})
	})
	return nil
}

func (k *Kubelet) edit(name string, change func(*Plugin)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if p := k.plugins[name]; p.Conn != nil {
		change(&p)
		k.plugins[name] = p
	}
	select {
	case k.Changed <- struct{}{}:
	default:
	}
}

// Plugin returns the plugin of a name. Its Conn is nil if there is none.
func (k *Kubelet) Plugin(name string) Plugin {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.plugins[name]
}

// Allocatable returns the number of a resource's healthy devices, or -1 if no plugin has listed any.
func (k *Kubelet) Allocatable(name string) (healthy int) {
	plugin := k.Plugin(name)
	if plugin.Lists == 0 {
		return -1
	}
	for _, device := range plugin.Devices {
		if device.GetHealth() == pluginapi.Healthy {
			healthy++
		}
	}
	return healthy
}

// Allocate asks a device plugin for devices for one container.
func (k *Kubelet) Allocate(name string, ids ...string) (*pluginapi.ContainerAllocateResponse, error) {
	conn := k.Plugin(name).Conn
	if conn == nil {
		return nil, errors.New(name + " is not registered")
	}
	response, err := pluginapi.NewDevicePluginClient(conn).Allocate(k.t.Context(),
		&pluginapi.AllocateRequest{ContainerRequests: []*pluginapi.ContainerAllocateRequest{{DevicesIds: ids}}})
	if err != nil {
		return nil, err
	}
	return response.GetContainerResponses()[0], nil
}
