package dra

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// failFor notes a failure of the pool "a" once a second, from now until span has passed.
func failFor(p *progress, span time.Duration, err error) {
	p.note("a", err)
	for range span / time.Second {
		time.Sleep(time.Second)
		p.note("a", err)
	}
}

func wantReadiness(t *testing.T, p *progress, want string) {
	t.Helper()
	if got := fmt.Sprint(errors.Join(problem.Readiness(p.problems()), p.ready())); !strings.Contains(got, want) {
		t.Errorf("ready: %s, want %s", got, want)
	}
}

func TestOnlyAFailureThatLastsEndsReadiness(t *testing.T) {
	for _, test := range []struct {
		err         error
		gracePeriod time.Duration
		want        string
	}{
		{apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no RBAC")), refusalGracePeriod, "refuses the ResourceSlices"},
		{errors.New("connection refused"), outageGracePeriod, "out of date: connection refused"},
	} {
		synctest.Test(t, func(t *testing.T) {
			p := &progress{}
			p.want([]string{"a", "b"})
			p.note("a", nil)
			wantReadiness(t, p, "not published yet")
			p.note("b", nil)
			failFor(p, test.gracePeriod-time.Second, test.err)
			wantReadiness(t, p, "<nil>")
			failFor(p, time.Second, test.err)
			p.note("b", nil)
			wantReadiness(t, p, test.want)
			p.note("a", nil)
			wantReadiness(t, p, "<nil>")
		})
	}
}

func TestARefusalAtTheEndOfAnOutageCountsFromItsOwnStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &progress{}
		p.want([]string{"a"})
		p.note("a", nil)
		failFor(p, 30*time.Second, errors.New("connection refused"))
		failFor(p, 2*time.Second, apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("starting")))
		if problems := p.problems(); len(problems) > 0 {
			t.Errorf("problems: %v", problems)
		}
	})
}
