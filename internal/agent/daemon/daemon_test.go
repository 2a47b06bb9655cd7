package daemon

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/google/go-cmp/cmp"
	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/internal/agent/writer"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
	"github.com/rdma-shared/rdma-shared-driver/pkg/deviceplugin"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
)

func TestWhenAProcessServesTheNode(t *testing.T) {
	ctx := klog.NewContext(t.Context(), logr.Discard())
	for name, test := range map[string]struct {
		otherRelease string // of a process that runs already, if any
		awaitsNode   bool
		want         writer.Role
	}{
		"alone":                            {"", false, writer.Writer},
		"alone, without its Node":          {"", true, writer.Writer},
		"in an upgrade":                    {"ours", false, writer.Writer},
		"in an upgrade, without its Node":  {"ours", true, ""},
		"beside another release":           {"theirs", false, writer.Standby},
		"beside another, without its Node": {"theirs", true, ""},
	} {
		dir := t.TempDir()
		other := &writer.Election{Dir: dir, Self: writer.Process{Release: test.otherRelease}}
		if test.otherRelease != "" {
			other.Join(ctx)
		}
		election := &writer.Election{Dir: dir, Self: writer.Process{Release: "ours"}}
		d := &daemon{election: election}
		serves := d.join(ctx, &pool.State{AwaitsNode: test.awaitsNode})
		if role, _ := d.election.Role(); role != test.want || serves != (role == writer.Writer) {
			t.Errorf("%s: the role is %q, want %q; serves: %t", name, role, test.want, serves)
		}
		// The garbage collector would close the other's entry, and so end its lock.
		runtime.KeepAlive(other)
	}
}

// Only the writer raises Events, so a process that becomes it must see the problems that it has seen before.
func TestAReportIsShownAgainInANewRole(t *testing.T) {
	ctx := klog.NewContext(t.Context(), logr.Discard())
	shown := 0
	count := Component{Show: func(context.Context, *report.Report) { shown++ }}
	election := &writer.Election{Dir: t.TempDir()}
	d := &daemon{frontend: &deviceplugin.Plugins{}, election: election, components: []Component{count}}
	d.state.Set(&pool.State{Host: &host.Host{}})
	d.show(ctx)
	d.show(ctx)
	if shown != 1 {
		t.Errorf("in one role, the report was shown %d times", shown)
	}
	election.Join(ctx)
	d.show(ctx)
	if shown != 2 {
		t.Errorf("in two roles, the report was shown %d times", shown)
	}
}

func TestHowTheTasksEnd(t *testing.T) {
	type task = func(context.Context) error
	broken := errors.New("broken")
	var (
		stops       = func(ctx context.Context) error { <-ctx.Done(); return nil }
		fails       = func(context.Context) error { return broken }
		failsAtExit = func(ctx context.Context) error { <-ctx.Done(); return broken }
		hangs       = func(context.Context) error { time.Sleep(time.Hour); return nil }
	)
	const signalAt = time.Minute
	for name, test := range map[string]struct {
		tasks []task
		want  error
		takes time.Duration
	}{
		"a signal":                {[]task{stops, stops}, nil, signalAt},
		"a signal, and one fails": {[]task{stops, failsAtExit}, broken, signalAt},
		"a signal, and one hangs": {[]task{stops, hangs}, nil, signalAt + stopTimeout},
		"a failure":               {[]task{stops, fails}, broken, 0},
		"a failure and a hang":    {[]task{hangs, fails}, broken, stopTimeout},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			ctx, cancel := context.WithTimeout(t.Context(), signalAt)
			defer cancel()
			if err := runAll(ctx, test.tasks); !errors.Is(err, test.want) || time.Since(start) != test.takes {
				t.Errorf("%s: %v after %s, want %v after %s", name, err, time.Since(start), test.want, test.takes)
			}
			// The fake clock needs all goroutines to end.
			time.Sleep(time.Hour)
		})
	}
}

func TestNodeLabelsAsPeopleTypeThem(t *testing.T) {
	for list, want := range map[string]map[string]string{
		"":                   {},
		"a=b,example.com/c=": {"a": "b", "example.com/c": ""},
		"a = b, c=d,":        {"a": "b", "c": "d"},
		"a":                  nil,
		"=b":                 nil,
	} {
		i := &inspection{}
		err := i.addLabels(list)
		if (err != nil) != (want == nil) || err == nil && !cmp.Equal(want, i.labels) {
			t.Errorf("%q: %v, %v; want %v", list, i.labels, err, want)
		}
	}
}
