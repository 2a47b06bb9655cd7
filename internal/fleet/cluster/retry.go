package cluster

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
)

// Among the thousands of calls of a large cluster some meet a server that is busy, or that restarts.
var backoff = wait.Backoff{Steps: 5, Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.2}

// Retry makes a call again, for about two seconds, while it fails in a way that can pass.
func Retry(ctx context.Context, call func() error) error { return retryIf(ctx, isPassing, call) }

func retryIf(ctx context.Context, mayPass func(error) bool, call func() error) error {
	return retry.OnError(backoff, func(err error) bool { return ctx.Err() == nil && mayPass(err) }, call)
}

func isPassing(err error) bool {
	return apierrors.IsTooManyRequests(err) || apierrors.IsServiceUnavailable(err) || apierrors.IsInternalError(err) ||
		apierrors.IsTimeout(err) || apierrors.IsServerTimeout(err) ||
		utilnet.IsConnectionReset(err) || utilnet.IsProbableEOF(err) || utilnet.IsHTTP2ConnectionLost(err)
}
