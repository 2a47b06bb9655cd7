package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/pkg/metrics"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
)

// stopTimeout bounds the wait at exit for a call or a read of sysfs that hangs.
const stopTimeout = 3 * time.Second

func (c *Command) serve(ctx context.Context, newFrontend func(*metrics.Metrics) (Frontend, error)) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT)
	defer stop()
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)

	loop := &pool.Loop{ConfigFile: c.configFile, HostRoot: c.HostRoot, Reload: reload}
	m := metrics.New()
	frontend, err := newFrontend(m)
	if err != nil {
		return err
	}
	links := &linkRaiser{hostRoot: c.HostRoot, raised: map[string]bool{}}
	changed := func() {}
	if c.SaveMemory {
		changed = saveMemory()
	}
	loop.Apply = func(ctx context.Context, state *pool.State) error {
		defer changed()
		if c.setLinksUp {
			links.raise(ctx, state)
		}
		return frontend.Apply(ctx, state)
	}

	tasks := []func(context.Context) error{loop.Run, frontend.Run}
	if c.httpAddress != "" {
		listener, err := listenShared(ctx, c.httpAddress)
		if err != nil {
			return fmt.Errorf("--http-address: %w", err)
		}
		klog.FromContext(ctx).Info("Serving HTTP", "address", listener.Addr().String())
		routes := http.NewServeMux()
		routes.Handle("GET /metrics", m.Handler(loop, frontend.Offered, c.Flags.Name(), Version()))
		// Liveness is the loop's alone: a restart cannot mend the kubelet or the API server.
		routes.Handle("GET /healthz", check(loop.Alive))
		routes.Handle("GET /readyz", check(func() error { return errors.Join(loop.Ready(), frontend.Ready()) }))
		tasks = append(tasks, func(ctx context.Context) error { return serveHTTP(ctx, listener, routes) })
	}
	klog.FromContext(ctx).Info("Starting", "version", Version(), "config", c.configFile, "hostRoot", c.HostRoot)
	return runAll(ctx, tasks)
}

// runAll runs tasks until ctx or any of them ends, and returns their errors.
func runAll(ctx context.Context, tasks []func(context.Context) error) (err error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	results := make(chan error, len(tasks))
	for _, task := range tasks {
		go func() {
			results <- task(ctx)
			stop()
		}()
	}
	<-ctx.Done()
	timeout := time.After(stopTimeout)
	for range tasks {
		select {
		case result := <-results:
			err = errors.Join(err, result)
		case <-timeout:
			return err
		}
	}
	return err
}

// listenShared listens on a port that the old and the new pod both hold while an upgrade overlaps them.
func listenShared(ctx context.Context, address string) (net.Listener, error) {
	config := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) (err error) {
		control := conn.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) })
		return errors.Join(control, err)
	}}
	return config.Listen(ctx, "tcp", address)
}

func serveHTTP(ctx context.Context, listener net.Listener, routes http.Handler) error {
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	context.AfterFunc(ctx, func() { server.Close() })
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func check(probe func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := probe(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}
