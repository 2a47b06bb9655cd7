package fakeruntime

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	nriapi "github.com/containerd/nri/pkg/api"
	"github.com/containerd/nri/pkg/net/multiplex"
	"github.com/containerd/ttrpc"
)

// HangUpAfterRegistration plays a runtime that accepts each plugin, and then closes the connection without
// configuring it. It serves until the listener is closed, and counts the plugins.
func HangUpAfterRegistration(listener net.Listener) *atomic.Int64 {
	count := new(atomic.Int64)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			acceptAndHangUp(conn, count)
		}
	}()
	return count
}

type registrar struct {
	nriapi.RuntimeService
	count  *atomic.Int64
	hangUp func()
}

func (r registrar) RegisterPlugin(context.Context, *nriapi.RegisterPluginRequest) (*nriapi.Empty, error) {
	r.count.Add(1)
	// The answer must be on its way first.
	time.AfterFunc(20*time.Millisecond, r.hangUp)
	return &nriapi.Empty{}, nil
}

func acceptAndHangUp(conn net.Conn, count *atomic.Int64) {
	mux := multiplex.Multiplex(conn, multiplex.WithBlockedRead())
	defer func() { _ = mux.Close() }()
	calls, err := mux.Listen(multiplex.RuntimeServiceConn)
	if err != nil {
		return
	}
	server, err := ttrpc.NewServer()
	if err != nil {
		return
	}
	nriapi.RegisterRuntimeService(server, registrar{count: count, hangUp: func() {
		_ = server.Close()
		_ = mux.Close()
	}})
	mux.Unblock()
	_ = server.Serve(context.Background(), calls)
}
