package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	cmdutil "k8s.io/kubectl/pkg/cmd/util"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/check"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/fabric"
)

const checkHelp = `Prove that RDMA works between the nodes of a pool, and name the ports where it does not.
This starts an ordinary pod with a share on each node, runs perftest between them, and deletes them again.

With pod/NAME, look inside a running container for what would make its job use TCP, or fail.

The exit status is 2 if something is wrong, 1 if something could not be tested, and otherwise 0.`

const checkExample = `  kubectl rdma check rdma/roce --image registry.example.com/rdma-check:0.1.0
  kubectl rdma check rdma/roce --node gpu-7 --bandwidth
  kubectl rdma check pod/train-0 -n team-a`

// poolFlags are those that make no sense with pod/NAME.
var poolFlags = []string{"image", "node", "selector", "annotation", "host-network", "bandwidth", "cordon", "seed", "timeout", "run-timeout"}

var checkFlags = check.OptionNames{
	Image:        "--image",
	Namespace:    "-n",
	Nodes:        "--node",
	Selector:     "-l",
	Annotations:  "--annotation",
	HostNetwork:  "--host-network",
	StartTimeout: "--timeout",
}

type checkOptions struct {
	common
	check.Options
	changed      func(flag string) bool
	selector     string
	annotations  []string
	hostNetwork  bool
	cordonFailed bool
	// pod is set for pod/NAME.
	pod, container string
}

// NewCmdCheck returns "kubectl rdma check".
func NewCmdCheck(f cmdutil.Factory, streams genericiooptions.IOStreams) *cobra.Command {
	o := &checkOptions{common: common{IOStreams: streams}}
	command := &cobra.Command{
		Use:               "check (POOL | pod/NAME)",
		Short:             "Prove that RDMA works between nodes, or inside a pod",
		Long:              checkHelp,
		Example:           checkExample,
		Args:              withUsage(cobra.ExactArgs(1)),
		ValidArgsFunction: completion(f, inView(pools), nil),
		RunE:              run(f, o),
	}
	o.addOutputFlag(command)
	flags := command.Flags()
	o.changed = flags.Changed
	flags.StringVar(&o.Image, "image", "", "An image with sh and perftest; the default is the chart's check.image")
	flags.StringSliceVar(&o.Nodes, "node", nil, "Check only these nodes; a single one borrows partners")
	flags.StringVarP(&o.selector, "selector", "l", "", "Check only the nodes with these labels")
	flags.StringArrayVar(&o.annotations, "annotation", nil, "KEY=VALUE for the pods, such as Multus's k8s.v1.cni.cncf.io/networks=roce")
	flags.BoolVar(&o.hostNetwork, "host-network", false, "Give the pods hostNetwork; by default they get it only if they see no GID without")
	flags.BoolVar(&o.Bandwidth, "bandwidth", false, "Also measure each port's rate, which disturbs jobs for some seconds")
	flags.BoolVar(&o.cordonFailed, "cordon", false, "Cordon the HCAs that have failed, unless they are many")
	flags.Uint64Var(&o.Seed, "seed", 0, "Pair the ports as an earlier check did, which has printed this number")
	flags.DurationVar(&o.StartTimeout, "timeout", check.DefaultStartTimeout, "How long the pods may take to start")
	flags.DurationVar(&o.RunTimeout, "run-timeout", check.DefaultRunTimeout, "How long one run of perftest may take")
	flags.StringVarP(&o.container, "container", "c", "", "With pod/NAME, the container to look at")
	completeFlag(command, "node", completion(f, nodes))
	return command
}

func (o *checkOptions) Complete(f cmdutil.Factory, args []string) (err error) {
	o.Pool = args[0]
	if kind, name, _ := strings.Cut(args[0], "/"); slices.Contains([]string{"po", "pod", "pods"}, kind) {
		o.pod = name
		o.Pool = ""
	}
	for i := range o.Nodes {
		o.Nodes[i] = nodeName(o.Nodes[i])
	}
	if !o.changed("seed") {
		o.Seed = check.NewSeed()
	}
	if o.changed("host-network") {
		o.HostNetwork = &o.hostNetwork
	}
	if o.Selector, err = labels.Parse(o.selector); err != nil {
		return fmt.Errorf("-l: %w", err)
	}
	o.Annotations = map[string]string{}
	for _, annotation := range o.annotations {
		key, value, found := strings.Cut(annotation, "=")
		if !found {
			return fmt.Errorf("--annotation: %q has no value; give KEY=VALUE", annotation)
		}
		o.Annotations[key] = value
	}
	return o.common.Complete(f, args)
}

func (o *checkOptions) Validate() error {
	misplaced := slices.IndexFunc(poolFlags, o.changed)
	switch {
	case o.pod == "" && !strings.Contains(o.Pool, "/"):
		return fmt.Errorf("%q is neither a pool, such as rdma/hca, nor pod/NAME", o.args[0])
	case o.pod != "" && misplaced >= 0:
		return fmt.Errorf("--%s is for a pool, not for pod/NAME", poolFlags[misplaced])
	case o.pod == "" && o.container != "":
		return errors.New("--container is for pod/NAME, not for a pool")
	// An unset shell variable must not widen the check to all nodes.
	case o.changed("node") && len(o.Nodes) == 0, o.changed("selector") && o.Selector.Empty():
		return errors.New("--node or -l is empty; leave it out to check all nodes")
	case o.StartTimeout <= 0:
		return fmt.Errorf("--timeout: %s is not positive", o.StartTimeout)
	case o.RunTimeout < check.LeastRunTimeout:
		return fmt.Errorf("--run-timeout: %s would fail sound ports; give at least %s", o.RunTimeout, check.LeastRunTimeout)
	}
	if err := validation.ValidateAnnotations(o.Annotations, field.NewPath("--annotation")).ToAggregate(); err != nil {
		return err
	}
	return o.common.Validate()
}

func (o *checkOptions) Run(ctx context.Context) error {
	if o.pod != "" {
		return o.checkPod(ctx)
	}
	started := time.Now()
	view, err := o.client.Read(ctx, cluster.Scope{Named: o.args})
	if err != nil {
		return err
	}
	if err := (&filtered{common: o.common}).checkNames(view); err != nil {
		return err
	}
	if err := o.findImage(ctx); err != nil {
		return err
	}
	o.Namespace = o.namespace
	o.Names = checkFlags
	o.Warn = o.warn
	o.Say = func(format string, args ...any) { fmt.Fprintf(o.ErrOut, format+"\n", args...) }
	outcome, err := check.Run(ctx, o.client, view, o.Options)
	if err != nil {
		return err
	}
	if err := o.printPorts(outcome.Results, outcome.Faults, time.Since(started)); err != nil {
		return err
	}
	if o.cordonFailed {
		o.cordonWhatFailed(ctx, outcome)
	}
	return verdictOn(outcome.Results)
}

func (o *checkOptions) findImage(ctx context.Context) (err error) {
	if o.Image == "" {
		o.Image, err = o.client.CheckImage(ctx)
	}
	if o.Image == "" && err == nil {
		return errors.New(`give --image, or set check.image in the chart. Any image with sh and perftest will do, and "make dist" builds one, rdma-check`)
	}
	return err
}

// cordonWhatFailed only warns of its errors, so that the exit status still tells of the ports.
func (o *checkOptions) cordonWhatFailed(ctx context.Context, outcome *check.Outcome) {
	failed, spared := outcome.ToCordon()
	for _, why := range spared {
		o.warn("%s", why)
	}
	// The standard output may be JSON.
	aside := o.common
	aside.Out = o.ErrOut
	for _, r := range failed {
		if err := aside.cordon(ctx, r.Node, []string{r.HCA}, r.Cause); err != nil {
			o.warn("%s of %s cannot be cordoned: %v", r.HCA, r.Node, err)
		}
	}
}

// verdictOn returns the error that gives the exit status.
func verdictOn(results []fabric.Result) error {
	counts := map[fabric.Verdict]int{}
	for _, r := range results {
		counts[r.Verdict]++
	}
	var parts []string
	for _, verdict := range []fabric.Verdict{fabric.Failed, fabric.Suspect, fabric.Slow, fabric.Untested} {
		if counts[verdict] > 0 {
			parts = append(parts, fmt.Sprint(counts[verdict], " ", verdict))
		}
	}
	message := "not all ports passed: " + strings.Join(parts, ", ")
	switch {
	case slices.ContainsFunc(results, func(r fabric.Result) bool { return r.Verdict.IsBad() }):
		return findingError(message)
	case len(parts) > 0:
		return errors.New(message)
	default:
		return nil
	}
}
