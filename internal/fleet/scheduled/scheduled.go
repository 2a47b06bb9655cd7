// Package scheduled is the check that the chart's CronJob runs. It checks the nodes that are due, and leaves each one's
// result in a condition of its Node.
package scheduled

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/workqueue"

	"github.com/rdma-shared/rdma-shared-driver/internal/fabricready"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/check"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/fabric"
)

// Options are the chart's values, and what follows from them.
type Options struct {
	Pools            []string
	Image, Namespace string
	MaxAge           time.Duration
	Cordon           bool
	Log              *log.Logger
}

// These tell a run that has done its work from one that has failed.
var (
	ErrBadPorts = errors.New("some nodes have bad ports")
	ErrUntested = errors.New("some nodes could not be tested")
)

// run is one run of the CronJob.
type run struct {
	Options
	client *cluster.Client
	view   *cluster.View
	// results has an entry for each node that is due, with its ports in all pools.
	results map[string][]fabric.Result
}

// Run first waits a while for any other run to end. It writes nothing if ctx ends before all pools are checked.
func Run(ctx context.Context, client *cluster.Client, options Options) error {
	r := &run{Options: options, client: client, results: map[string][]fabric.Result{}}
	return r.alone(ctx, leaseTimeout, r.checkDueNodes)
}

func (r *run) checkDueNodes(ctx context.Context) error {
	if err := r.readView(ctx); err != nil {
		return err
	}
	offersPool := map[string]bool{}
	for _, offer := range r.view.Offers {
		offersPool[offer.Node] = offersPool[offer.Node] || slices.Contains(r.Pools, offer.Pool)
	}
	for name, node := range r.view.Nodes {
		// A node that has lost all its HCAs offers nothing, and must not keep its old result.
		if (offersPool[name] || fabricready.Of(node) != nil) && isDue(node, r.MaxAge) {
			r.results[name] = nil
		}
	}
	r.Log.Printf("%d nodes are due.", len(r.results))
	for _, pool := range r.Pools {
		r.checkPool(ctx, pool)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	return r.writeConditions(ctx)
}

func (r *run) readView(ctx context.Context) (err error) {
	r.view, err = r.client.Read(ctx, cluster.Scope{Named: r.Pools})
	if err == nil && !r.view.SeesAll() {
		err = fmt.Errorf("the account lacks permissions that the chart grants: %v", r.client.Lacking())
	}
	return err
}

func (r *run) dueNodesOf(pool string) (nodes []string) {
	for _, offer := range r.view.Offers {
		if _, isDue := r.results[offer.Node]; isDue && offer.Pool == pool {
			nodes = append(nodes, offer.Node)
		}
	}
	return slices.Compact(nodes)
}

// checkPool adds to the results. Where the check cannot run, its nodes are untested.
func (r *run) checkPool(ctx context.Context, pool string) {
	nodes := r.dueNodesOf(pool)
	if len(nodes) == 0 {
		return
	}
	options := check.Options{
		Pool: pool, Image: r.Image, Namespace: r.Namespace,
		Nodes: nodes, Selector: labels.Everything(), WithPartners: true, Seed: check.NewSeed(),
		// The namespace is restricted.
		HostNetwork:  new(false),
		StartTimeout: check.DefaultStartTimeout,
		RunTimeout:   check.DefaultRunTimeout,
		Names:        check.OptionNames{Image: "check.image"},
		Say:          r.Log.Printf,
		Warn:         r.Log.Printf,
	}
	r.Log.Printf("Checking %s, with the seed %d.", pool, options.Seed)
	outcome, err := check.Run(ctx, r.client, r.view, options)
	if err != nil {
		for _, node := range nodes {
			r.results[node] = append(r.results[node], fabric.Result{Node: node, Verdict: fabric.Untested, Cause: "the check of " + pool + " could not run: " + err.Error()})
		}
		return
	}
	for _, result := range outcome.Results {
		r.results[result.Node] = append(r.results[result.Node], result)
	}
	if r.Cordon {
		r.cordon(ctx, outcome)
	}
}

// cordon only logs its errors, since the condition tells of the port in any case.
func (r *run) cordon(ctx context.Context, outcome *check.Outcome) {
	failed, spared := outcome.ToCordon()
	for _, why := range spared {
		r.Log.Print(why)
	}
	for _, result := range failed {
		_, ofNode, err := r.client.AskNode(ctx, result.Node)
		if err != nil {
			r.Log.Printf("The cordon of %s gets the HCA's name in place of its address: %v", result.Node, err)
		}
		if _, err := r.client.EditCordon(ctx, result.Node, ofNode, cluster.Cordoning(ofNode, []string{result.HCA}, result.Cause)); err != nil {
			r.Log.Printf("%s of %s cannot be cordoned: %v", result.HCA, result.Node, err)
		} else {
			r.Log.Printf("%s of %s is cordoned.", result.HCA, result.Node)
		}
	}
}

func (r *run) writeConditions(ctx context.Context) error {
	nodes := slices.Sorted(maps.Keys(r.results))
	errs := make([]error, len(nodes))
	workqueue.ParallelizeUntil(ctx, cluster.NodesAskedAtOnce, len(nodes), func(i int) { errs[i] = r.conclude(ctx, nodes[i]) })
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	// A condition that is not written is the gravest, since nothing else tells of it.
	isFailure := func(err error) bool {
		return err != nil && !errors.Is(err, ErrBadPorts) && !errors.Is(err, ErrUntested)
	}
	if i := slices.IndexFunc(errs, isFailure); i >= 0 {
		return errs[i]
	}
	for _, finding := range []error{ErrBadPorts, ErrUntested} {
		if slices.Contains(errs, finding) {
			return finding
		}
	}
	return nil
}

// conclude writes a node's condition, and returns nil only if that is True.
func (r *run) conclude(ctx context.Context, node string) error {
	condition := conditionOf(r.view.Nodes[node], r.results[node])
	if condition == nil {
		r.Log.Printf("%s stays False, since it could not be tested: %q", node, describe(r.results[node]))
		return ErrUntested
	}
	if err := writeCondition(ctx, r.client, node, *condition); err != nil {
		return fmt.Errorf("write the condition of %s: %w", node, err)
	}
	r.Log.Printf("%s is %s: %q", node, condition.Status, condition.Message)
	switch condition.Status {
	case corev1.ConditionTrue:
		return nil
	case corev1.ConditionFalse:
		return ErrBadPorts
	default:
		return ErrUntested
	}
}
