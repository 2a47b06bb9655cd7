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

// The defaults of the timeouts in Options.
const (
	DefaultStartTimeout = 5 * time.Minute
	DefaultRunTimeout   = 30 * time.Second
)

// Options say what to check, and how.
type Options struct {
	Pool, Image, Namespace string
	// Nodes and Selector narrow the check. With neither, it is of all nodes that offer the pool.
	Nodes    []string
	Selector labels.Selector
	// WithPartners has the check borrow nodes that stand for the rest of the pool's. A single node always borrows its neighbours.
	WithPartners bool
	// Seed decides which ports meet.
	Seed uint64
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
// A name is empty where the user cannot set that option.
type OptionNames struct {
	Image, Namespace, Nodes, Selector, Annotations, HostNetwork, StartTimeout string
}

// Outcome is what a check has found.
type Outcome struct {
	Results []fabric.Result
	Faults  []fabric.RailFault
	// cordoned has the HCAs that were out of service, as node/HCA.
	cordoned map[string]bool
}

// ToCordon returns a result of each HCA that should be taken out of service, and says why it spares others.
func (o *Outcome) ToCordon() (chosen []fabric.Result, spared []string) {
	return fabric.ToCordon(o.Results, func(node, hca string) bool { return o.cordoned[node+"/"+hca] })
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
	random      *rand.Rand
	// owners has the Job, once it exists.
	owners []metav1.OwnerReference
}

// NewSeed returns one that is short enough to type, and for any reader of JSON.
func NewSeed() uint64 { return uint64(rand.Uint32()) }

// Run checks a pool, and leaves nothing behind. An error means that there are no results.
func Run(ctx context.Context, client *cluster.Client, view *cluster.View, options Options) (*Outcome, error) {
	c := &checker{Options: options, client: client, name: "rdma-check-" + utilrand.String(5), class: classOf(view, options.Pool)}
	c.random = rand.New(rand.NewPCG(options.Seed, 0))
	c.hostNetwork = options.HostNetwork != nil && *options.HostNetwork
	if err := c.chooseNodes(view); err != nil {
		return nil, err
	}
	if err := c.checkPermissions(ctx); err != nil {
		return nil, err
	}
	if err := c.askDrivers(ctx); err != nil {
		return nil, err
	}
	outcome, err := c.run(ctx)
	if !errors.Is(err, errHiddenGIDs) {
		return outcome, err
	}
	// All pods get the same, since the pods' subnets need not reach the nodes'.
	c.Say("The pods see no GID, as with NVIDIA's OFED. Jobs there need an interface of their own, or hostNetwork.")
	options.HostNetwork = new(true)
	return Run(ctx, client, view, options)
}

var errHiddenGIDs = errors.New("only pods with hostNetwork see the GIDs")

func (c *checker) run(ctx context.Context) (*Outcome, error) {
	defer c.cleanUp(ctx)
	ctx, stopRenewing := context.WithCancel(ctx)
	defer stopRenewing()
	if err := c.startPods(ctx); err != nil {
		return nil, err
	}
	each(ctx, c.nodes, func(n *node) { c.prepare(ctx, n) })
	if c.HostNetwork == nil && len(c.Annotations) == 0 && slices.ContainsFunc(c.nodes, func(n *node) bool { return n.hidesGIDs }) {
		return nil, errHiddenGIDs
	}
	c.completeFabrics()
	var ports []*fabric.Port
	for _, n := range c.nodes {
		for _, p := range n.ports {
			p.StandsFor = n.standsFor
			ports = append(ports, &p.Port)
		}
	}
	results, faults := fabric.Test(ports, c.random, func(round int, trials []*fabric.Trial) { c.runRound(ctx, round, trials) })
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return c.outcomeOf(results, faults), nil
}

// outcomeOf leaves out what is only about borrowed nodes.
func (c *checker) outcomeOf(results []fabric.Result, faults []fabric.RailFault) *Outcome {
	isChecked := func(node string) bool { return !c.node(node).borrowed }
	outcome := &Outcome{cordoned: map[string]bool{}}
	outcome.Faults = slices.DeleteFunc(faults, func(f fabric.RailFault) bool { return !slices.ContainsFunc(f.Nodes, isChecked) })
	for _, r := range results {
		if missing := c.node(r.Node).missingReport; missing != "" && r.Verdict == fabric.OK {
			r.Verdict = fabric.Untested
			r.Cause = "it passes, but an HCA that the pod did not get would go unnoticed without the driver's report: " + missing
		}
		if isChecked(r.Node) {
			outcome.Results = append(outcome.Results, r)
		}
	}
	for _, n := range c.nodes {
		for _, p := range n.ports {
			outcome.cordoned[n.name+"/"+p.HCA] = p.isCordoned
		}
	}
	return outcome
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
		return fmt.Errorf("the check runs pods in the namespace %s, where you may not %s; ask for these permissions%s",
			c.Namespace, strings.Join(lacking, ", "), orWith("choose another with", c.Names.Namespace))
	}
	return err
}

// orWith returns a further remedy that takes an option, or "" if the user cannot set that.
func orWith(remedy, option string) string {
	if option == "" {
		return ""
	}
	return ", or " + remedy + " " + option
}
