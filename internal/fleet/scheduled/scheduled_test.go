package scheduled

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/fabricready"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakefleet"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

// rig is a fleet with two rails, whose faults a test can change between two runs.
type rig struct {
	*fakefleet.Fleet
	t *testing.T
	// loses says which trials fail, and refusesPods keeps all pods from being created.
	loses       func(from, to, rail int) bool
	refusesPods bool
	cordon      bool
}

func newRig(t *testing.T, nodes int) *rig {
	t.Parallel()
	r := &rig{t: t}
	r.Fleet = fakefleet.Start(t, fakefleet.Options{
		Nodes: nodes, Rails: 2,
		Perftest: func(from, to, rail int, _ bool) string {
			if r.loses != nil && r.loses(from, to, rail) {
				return "[hung] [status 137]"
			}
			return ""
		},
		Admit: func(int, *corev1.Pod) error {
			if r.refusesPods {
				return errors.New("exceeded quota")
			}
			return nil
		},
	})
	return r
}

func (r *rig) client() (*cluster.Client, error) {
	config, err := clientcmd.BuildConfigFromFlags("", r.Kubeconfig)
	if err != nil {
		return nil, err
	}
	return cluster.NewClient(cluster.ForLargeLists(config))
}

func (r *rig) runUntil(ctx context.Context) error {
	client, err := r.client()
	if err != nil {
		return err
	}
	options := Options{Pools: []string{fakefleet.Pool}, Image: "perftest", Namespace: "check", MaxAge: time.Hour, Cordon: r.cordon, Log: log.New(r.t.Output(), "", 0)}
	return Run(ctx, client, options)
}

// run returns the nodes whose condition it has written.
func (r *rig) run(want error) (written []string) {
	r.t.Helper()
	const patches = "PATCH .*/nodes/.*/status"
	before := len(r.Requests(patches))
	if err := r.runUntil(r.t.Context()); !errors.Is(err, want) {
		r.t.Fatalf("got %v, want %v", err, want)
	}
	h.Equal(r.t, "what is left beside the Lease", []string{"*v1.Lease check"}, r.Left())
	for _, request := range r.Requests(patches)[before:] {
		written = append(written, strings.Split(request, "/")[4])
	}
	slices.Sort(written)
	return written
}

func (r *rig) node(number int) *corev1.Node {
	nodes := fakeapi.All(r.Server, &corev1.Node{})
	return nodes[slices.IndexFunc(nodes, func(node *corev1.Node) bool { return node.Name == fmt.Sprint("node-", number) })]
}

func (r *rig) change(number int, change func(*corev1.NodeStatus)) {
	node := r.node(number)
	change(&node.Status)
	r.Put(node)
}

func (r *rig) says(number int, want string) {
	r.t.Helper()
	condition := fabricready.Of(r.node(number))
	h.Contains(r.t, fmt.Sprint(condition.Status, " ", condition.Reason, ": ", condition.Message), want)
}

func reboot(status *corev1.NodeStatus) { status.NodeInfo.BootID += "x" }

func age(status *corev1.NodeStatus) {
	status.Conditions[0].LastHeartbeatTime = metav1.NewTime(time.Now().Add(-61 * time.Minute))
}

func deadPort(from, to, rail int) bool { return (from == 2 || to == 2) && rail == 1 }

func TestOnlyNodesThatAreDueAreChecked(t *testing.T) {
	r := newRig(t, 6)
	h.Equal(t, "new nodes", 6, len(r.run(nil)))
	r.says(3, "True PortsPassed")
	created := len(r.Created())
	h.Equal(t, "the next run", nil, r.run(nil))
	h.Equal(t, "what it has created", created, len(r.Created()))

	r.change(1, reboot)
	r.change(4, age)
	h.Equal(t, "after a reboot, and an hour", []string{"node-1", "node-4"}, r.run(nil))
}

func TestABadPortIsFalseUntilItHasPassed(t *testing.T) {
	r := newRig(t, 6)
	r.loses = deadPort
	r.run(ErrBadPorts)
	r.says(2, "False PortsFailed: port 1 of mlx5_1 is failed: no message passes")
	h.Equal(t, "the cordon", "", r.node(2).Annotations[api.Cordon])

	r.refusesPods = true
	r.change(3, reboot)
	h.Equal(t, "a run that cannot test", []string{"node-3"}, r.run(ErrUntested))
	r.says(2, "False PortsFailed")
	r.says(3, "Unknown PortsUntested: port 1 of mlx5_0 is untested: a quota of the namespace check refuses the pod: raise it (")

	r.refusesPods = false
	r.loses = nil
	h.Equal(t, "after the repair", []string{"node-2", "node-3"}, r.run(nil))
	r.says(2, "True PortsPassed")
}

func TestItCordonsIfItIsToldTo(t *testing.T) {
	r := newRig(t, 6)
	r.loses = deadPort
	r.cordon = true
	r.run(ErrBadPorts)
	h.Equal(t, "the cordon", "0000:01:00.0", r.node(2).Annotations[api.Cordon])
}

func TestALeafThatIsCutOffNeitherPassesByItselfNorIsCordoned(t *testing.T) {
	r := newRig(t, 40)
	r.cordon = true
	r.run(nil)
	onLeaf := func(node int) bool { return node >= 8 && node < 20 }
	r.loses = func(from, to, rail int) bool { return rail == 0 && onLeaf(from) != onLeaf(to) }
	r.change(12, age)
	r.run(ErrBadPorts)
	r.says(12, "False PortsFailed: port 1 of mlx5_0 is suspect")

	for node := 8; node < 20; node++ {
		r.change(node, age)
	}
	h.Equal(t, "the nodes that are written", 12, len(r.run(ErrBadPorts)))
	r.says(8, "they reach each other, and not the rest")
	h.Equal(t, "cordons", 0, len(r.Requests(`PATCH .*/nodes/[^/]*$`)))
}

func TestARunThatCannotFinishWritesNothing(t *testing.T) {
	r := newRig(t, 4)
	ctx, interrupt := context.WithCancel(t.Context())
	r.loses = func(int, int, int) bool { interrupt(); return false }
	if err := r.runUntil(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("after a signal: %v", err)
	}
	h.Equal(t, "what is left", []string{"*v1.Lease check"}, r.Left())
	r.Refuse(http.StatusServiceUnavailable, "GET /api/v1/nodes")
	if err := r.runUntil(t.Context()); err == nil {
		t.Error("a run that sees no node succeeds")
	}
	h.Equal(t, "patches of Nodes", 0, len(r.Requests("PATCH .*/nodes/")))
}

func TestASecondRunWaitsForTheFirst(t *testing.T) {
	r := newRig(t, 2)
	second := make(chan error, 1)
	var started atomic.Bool
	r.loses = func(int, int, int) bool {
		if !started.Swap(true) {
			go func() { second <- r.runUntil(t.Context()) }()
			// The first run has read the Lease once, so two more reads are the second's, which has been turned away.
			h.Eventually(t, "the second run's tries", true, func() bool { return len(r.Requests("GET .*/leases/")) >= 3 })
		}
		return false
	}
	r.run(nil)
	h.Must(t, <-second)
	h.Equal(t, "the pods of both", 2, len(r.Requests("POST .*/pods\\?")))
}

func TestASecondRunGivesUpOnALongFirst(t *testing.T) {
	client, err := newRig(t, 2).client()
	h.Must(t, err)
	runs := &run{Options: Options{Namespace: "check"}, client: client}
	second := func(context.Context) error { return errors.New("the second run has begun beside the first") }
	first := func(ctx context.Context) error { return runs.alone(ctx, 100*time.Millisecond, second) }
	if err := runs.alone(t.Context(), leaseTimeout, first); !errors.Is(err, errNotAlone) {
		t.Errorf("got %v", err)
	}
}
