package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/internal/agent/writer"
	"github.com/rdma-shared/rdma-shared-driver/internal/socket"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// writeTimeout ends the answer to a client that has stopped reading, which would hold one of the few places
// for scrapes for ever. Prometheus gives up after 10 s by default.
const writeTimeout = 15 * time.Second

func serveHTTP(ctx context.Context, listener net.Listener, routes http.Handler) error {
	server := &http.Server{Handler: routes, ReadTimeout: writeTimeout, WriteTimeout: writeTimeout, IdleTimeout: 2 * time.Minute}
	context.AfterFunc(ctx, func() { server.Close() })
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// serveProbes serves the routes on a Unix socket that only this pod has. On the host's network, a probe could
// be answered by the pod that this one replaces, or by any other program.
func serveProbes(path string, routes http.Handler) func(context.Context) error {
	return func(ctx context.Context) error {
		listener, err := socket.TakeOver(path)
		if err != nil {
			return fmt.Errorf("--probe-socket: %w", err)
		}
		return serveHTTP(ctx, listener, routes)
	}
}

// hostPort serves the routes on a TCP port. Pools do not depend on that, so it waits for a port that is in use.
type hostPort struct {
	address  string
	routes   http.Handler
	election *writer.Election
	problems watch.Value[[]problem.Problem]
}

func (p *hostPort) run(ctx context.Context) error {
	for {
		role, roleChanged := p.election.Role()
		if p.mayListen(role) {
			listener, err := listenShared(ctx, p.address)
			if err == nil {
				p.problems.Set(nil)
				klog.FromContext(ctx).Info("Serving HTTP", "address", listener.Addr().String())
				return serveHTTP(ctx, listener, p.routes)
			}
			if !errors.Is(err, syscall.EADDRINUSE) {
				return fmt.Errorf("--http-address: %w", err)
			}
			p.problems.Set([]problem.Problem{{
				Reason:  problem.PortInUse,
				Message: "another program listens on " + p.address + ", so metrics are not served",
				Remedy:  "choose another port with dra.port or legacy.port in the chart, or with --http-address",
			}})
		}
		select {
		case <-ctx.Done():
			return nil
		case <-roleChanged:
		case <-watch.Poll():
		}
	}
}

// mayListen keeps a release that stands by off the port of the one that serves, half of whose scrapes it would get.
func (p *hostPort) mayListen(role writer.Role) bool {
	anyPort := strings.HasSuffix(p.address, ":0")
	switch role {
	case writer.Writer, writer.Follower:
		return true
	case writer.Standby:
		return anyPort || p.election.Owner().HTTPAddress != p.address
	default:
		// The process has not joined yet, and may turn out to stand by.
		return anyPort
	}
}

// listenShared listens on a port that the old and the new pod both hold while an upgrade overlaps them.
func listenShared(ctx context.Context, address string) (net.Listener, error) {
	config := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) error {
		var optionErr error
		err := conn.Control(func(fd uintptr) {
			optionErr = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1)
		})
		return errors.Join(err, optionErr)
	}}
	return config.Listen(ctx, "tcp", address)
}
