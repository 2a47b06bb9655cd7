package nri

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"time"

	"github.com/containerd/nri/pkg/stub"
	"github.com/containerd/ttrpc"
	"github.com/sirupsen/logrus"
	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

const (
	pluginName = "rdma-shared-driver"
	// pluginIndex is the last. A container fails if two plugins set one limit, and only the later can see the other's.
	pluginIndex = "99"

	// attemptTimeout is needed because the library waits for ever for a runtime that stops answering half way.
	attemptTimeout = 10 * time.Second
	// outageGracePeriod is how long the runtime may be away before that is a problem. A restart takes less.
	outageGracePeriod = 4 * time.Second
	// firstPause doubles after each failure, until the poll comes sooner.
	firstPause = 20 * time.Millisecond
)

// Run keeps the plugin connected from the first state until ctx ends. A release that stands by gets no state,
// and so changes no container.
func (p *Plugin) Run(ctx context.Context) error {
	// The NRI libraries log through logrus, in a format of their own. They also return every error that matters.
	logrus.SetOutput(io.Discard)
	p.state.Await(ctx, func(state *pool.State) bool { return state != nil })
	if ctx.Err() != nil {
		return nil
	}
	// A runtime that restarts makes containers at once, without waiting for plugins. So its socket is watched.
	socketChanged := watch.NewPrompt()
	if err := watch.Dirs(ctx, watch.Entries, socketChanged.Send, filepath.Dir(p.socket)); err != nil {
		return err
	}
	go p.settle(ctx)
	var failure problem.Lasting
	pause := firstPause
	for {
		err := p.serve(ctx, func() {
			klog.FromContext(ctx).Info("Connected to the runtime's NRI", "socket", p.socket)
			failure.Note(nil)
			p.outage.Set(nil)
			pause = firstPause
		})
		failure.Note(err)
		p.outage.Set(failure.For(outageGracePeriod))
		select {
		case <-ctx.Done():
			return nil
		case <-socketChanged:
			pause = firstPause
		case <-time.After(pause):
			pause = min(2*pause, 2*watch.PollInterval)
		case <-watch.Poll():
		}
	}
}

// serve uses one connection for as long as it lasts, and returns why it ended. It calls connected once the
// runtime passes containers through the plugin.
func (p *Plugin) serve(ctx context.Context, connected func()) error {
	conn, err := net.Dial("unix", p.socket)
	if err != nil {
		return fmt.Errorf("no runtime answers at %s", p.socket)
	}
	defer conn.Close()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)

	calls := &handler{plugin: p, session: ctx, configured: watch.NewPrompt(), synchronized: watch.NewPrompt()}
	// The stub's own OnClose is not called while it starts, so the client's is used.
	client := []ttrpc.ClientOpts{
		ttrpc.WithOnClose(func() { end(errors.New("the runtime hung up at " + p.socket)) }),
		ttrpc.WithUnaryClientInterceptor(calls.register),
	}
	plugin, err := stub.New(calls,
		stub.WithPluginName(pluginName),
		stub.WithPluginIdx(pluginIndex),
		stub.WithConnection(conn),
		stub.WithTTRPCOptions(client, nil),
	)
	if err != nil {
		return err
	}
	go func() {
		if err := plugin.Start(ctx); err != nil {
			end(fmt.Errorf("the runtime at %s does not take the plugin: %w", p.socket, err))
		}
		<-ctx.Done()
		plugin.Stop()
	}()

	select {
	case <-calls.synchronized:
		connected()
		<-ctx.Done()
	case <-time.After(attemptTimeout):
		end(fmt.Errorf("the runtime at %s does not answer", p.socket))
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}
