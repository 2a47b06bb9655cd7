// Package check proves that RDMA works between nodes. It starts an ordinary pod with a share on each, and runs
// perftest in them. Package fabric says between which ports, and what follows from it.
package check

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	utilrand "k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/util/workqueue"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/fabric"
)

// atOnce bounds the calls to the API server that are under way.
const atOnce = 64

// Options say what to check, and how.
type Options struct {
	Pool, Image, Namespace string
	// Nodes and Selector narrow the check. With neither, it is of all nodes that offer the pool.
	Nodes    []string
	Selector labels.Selector
	// Annotations are for the pods.
	Annotations map[string]string
	// HostNetwork is nil to leave the choice to the check.
	HostNetwork *bool
	Bandwidth   bool
	// StartTimeout is for all pods to start, and RunTimeout for one run of perftest.
	StartTimeout, RunTimeout time.Duration
	// Names are for the advice in errors and causes.
	Names OptionNames
	// Say tells of a step, and Warn of something that has gone wrong beside the ports.
	Say, Warn func(format string, args ...any)
}

// OptionNames say what the user calls each of the options, such as a command's flag or a value of the chart.
type OptionNames struct {
	Image, Namespace, Nodes, Selector, Annotations, HostNetwork, StartTimeout string
}

// checker is one run.
type checker struct {
	Options
	client *cluster.Client
	// name starts those of the objects, and is the value of their label.
	name        string
	class       string
	nodes       []*node
	hostNetwork bool
	// owners has the Job, once it exists.
	owners []metav1.OwnerReference
}

// Run checks a pool, and leaves nothing behind. An error means that there are no results.
func Run(ctx context.Context, client *cluster.Client, view *cluster.View, options Options) ([]fabric.Result, []fabric.RailFault, error) {
	c := &checker{Options: options, client: client, name: "rdma-check-" + utilrand.String(5), class: classOf(view, options.Pool)}
	c.hostNetwork = options.HostNetwork != nil && *options.HostNetwork
	if err := c.chooseNodes(view); err != nil {
		return nil, nil, err
	}
	if err := c.checkPermissions(ctx); err != nil {
		return nil, nil, err
	}
	if err := c.askDrivers(ctx); err != nil {
		return nil, nil, err
	}
	results, faults, err := c.run(ctx)
	if !errors.Is(err, errHiddenGIDs) {
		return results, faults, err
	}
	// All pods get the same, since the pods' subnets need not reach the nodes'.
	c.Say("The pods see no GID, as with NVIDIA's OFED. Jobs there need an interface of their own, or hostNetwork.")
	options.HostNetwork = new(true)
	return Run(ctx, client, view, options)
}

var errHiddenGIDs = errors.New("only pods with hostNetwork see the GIDs")

func (c *checker) run(ctx context.Context) ([]fabric.Result, []fabric.RailFault, error) {
	defer c.cleanUp(ctx)
	ctx, stopRenewing := context.WithCancel(ctx)
	defer stopRenewing()
	if err := c.startPods(ctx); err != nil {
		return nil, nil, err
	}
	each(ctx, c.nodes, func(n *node) { c.prepare(ctx, n) })
	if c.HostNetwork == nil && len(c.Annotations) == 0 && slices.ContainsFunc(c.nodes, func(n *node) bool { return n.hidesGIDs }) {
		return nil, nil, errHiddenGIDs
	}
	var ports []*fabric.Port
	for _, n := range c.nodes {
		for _, p := range n.ports {
			ports = append(ports, &p.Port)
		}
	}
	random := rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64()))
	results, faults := fabric.Test(ports, random, func(round int, trials []*fabric.Trial) { c.runRound(ctx, round, trials) })
	if ctx.Err() != nil {
		return nil, nil, context.Cause(ctx)
	}
	return slices.DeleteFunc(results, func(r fabric.Result) bool { return c.node(r.Node).borrowed }), faults, nil
}

// each calls do for some nodes, a bounded number at a time. It begins no more calls once ctx has ended.
func each(ctx context.Context, nodes []*node, do func(*node)) {
	workqueue.ParallelizeUntil(ctx, atOnce, len(nodes), func(i int) { do(nodes[i]) })
}

func (c *checker) checkPermissions(ctx context.Context) error {
	needed := []string{"create pods", "list pods", "delete pods", "create pods/exec"}
	if c.usesClaims() {
		needed = append(needed, "create resourceclaims.resource.k8s.io", "list resourceclaims.resource.k8s.io", "delete resourceclaims.resource.k8s.io")
	}
	lacking, err := c.client.MayNot(ctx, c.Namespace, needed...)
	if len(lacking) > 0 {
		return fmt.Errorf("the check runs pods in the namespace %s, where you may not %s; choose another with %s, or ask for these permissions",
			c.Namespace, strings.Join(lacking, ", "), c.Names.Namespace)
	}
	return err
}
