package scheduled

import (
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

const (
	leaseName = "check"
	// leaseTime outlasts the pods of a run that was killed, which Kubernetes deletes within 90 s.
	leaseTime = 2 * time.Minute
	// leaseTimeout is long enough to take the Lease of a run that was killed. Without it, runs that take longer than
	// the schedule's period would queue up without end.
	leaseTimeout = leaseTime + time.Minute
)

var errNotAlone = errors.New("nothing is checked: another run is still under way, or the Lease cannot be taken")

// alone does some work while it holds a Lease, for which it waits no longer than timeout. The context of work ends if
// the Lease is lost.
func (r *run) alone(ctx context.Context, timeout time.Duration, work func(context.Context) error) error {
	// The Lease is kept while the work cleans up after a signal.
	holding, release := context.WithCancel(context.WithoutCancel(ctx))
	defer release()
	elected := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: r.Namespace, Name: leaseName},
			Client:     r.client.CoordinationV1(),
			LockConfig: resourcelock.ResourceLockConfig{Identity: string(uuid.NewUUID())},
		},
		LeaseDuration:   leaseTime,
		RenewDeadline:   leaseTime / 2,
		RetryPeriod:     2 * time.Second,
		ReleaseOnCancel: true,
		Callbacks:       leaderelection.LeaderCallbacks{OnStartedLeading: func(leading context.Context) { elected <- leading }, OnStoppedLeading: func() {}},
	})
	if err != nil {
		return err
	}
	released := make(chan struct{})
	go func() {
		elector.Run(holding)
		close(released)
	}()
	select {
	case <-ctx.Done():
		err = context.Cause(ctx)
	case <-time.After(timeout):
		err = errNotAlone
	case leading := <-elected:
		working, stop := context.WithCancel(ctx)
		defer stop()
		context.AfterFunc(leading, stop)
		err = work(working)
	}
	release()
	<-released
	return err
}
