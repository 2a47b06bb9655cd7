package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	cmdutil "k8s.io/kubectl/pkg/cmd/util"
	"k8s.io/kubectl/pkg/drain"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
)

// cordonTimeout is how long the driver may take to obey a cordon.
const cordonTimeout = 30 * time.Second

type drainOptions struct {
	hcaOptions
	command *cobra.Command
	helper  drain.Helper
}

// NewCmdDrain returns "kubectl rdma drain".
func NewCmdDrain(f cmdutil.Factory, streams genericiooptions.IOStreams) *cobra.Command {
	o := &drainOptions{helper: drain.Helper{Out: streams.Out, ErrOut: streams.ErrOut, EvictErrorRetryDelay: 5 * time.Second}}
	o.IOStreams = streams
	o.command = &cobra.Command{
		Use:               "drain NODE HCA...",
		Short:             "Cordon HCAs, and evict the pods that hold them",
		Example:           "  kubectl rdma drain gpu-1 mlx5_3 --dry-run=client\n  kubectl rdma drain gpu-1 mlx5_3 --reason 'new cable' --timeout 10m",
		Args:              withUsage(cobra.MinimumNArgs(2)),
		ValidArgsFunction: completion(f, nodes, inView(publishedHCAs)),
		RunE:              run(f, o),
	}
	o.addReasonFlag(o.command)
	cmdutil.AddDryRunFlag(o.command)
	flags := o.command.Flags()
	flags.BoolVar(&o.helper.Force, "force", false, "Also evict pods that no controller would create again")
	flags.BoolVar(&o.helper.IgnoreAllDaemonSets, "ignore-daemonsets", false, "Evict the others if a DaemonSet's pod holds the HCA; it keeps running, so the exit status is 1")
	flags.BoolVar(&o.helper.DeleteEmptyDirData, "delete-emptydir-data", false, "Also evict pods with an emptyDir, whose data is lost")
	flags.BoolVar(&o.helper.DisableEviction, "disable-eviction", false, "Delete the pods, whatever their PodDisruptionBudgets say")
	flags.IntVar(&o.helper.GracePeriodSeconds, "grace-period", -1, "Seconds for each pod to stop; if negative, the pod's own")
	flags.DurationVar(&o.helper.Timeout, "timeout", 0, "How long to wait for the pods to go; 0 is for ever")
	return o.command
}

func (o *drainOptions) Complete(f cmdutil.Factory, args []string) (err error) {
	if o.helper.DryRunStrategy, err = cmdutil.GetDryRunStrategy(o.command); err != nil {
		return err
	}
	return o.hcaOptions.Complete(f, args)
}

func (o *drainOptions) isDryRun() bool { return o.helper.DryRunStrategy != cmdutil.DryRunNone }

func (o *drainOptions) Run(ctx context.Context) error {
	view, err := o.readHolders(ctx)
	if err != nil {
		return err
	}
	// The driver is asked before the cordon. So for a new cordon, no clock has a say in who holds the HCA.
	host, err := o.askHost(ctx, view)
	if err != nil {
		return err
	}
	var hcas []string
	for _, name := range o.hcas {
		hcas = append(hcas, host.Report.HCAsCalled(name)...)
	}
	if o.isDryRun() {
		fmt.Fprintf(o.Out, "node/%s would cordon: %s (dry run)\n", o.node, strings.Join(o.hcas, ", "))
	} else {
		if err := o.writeCordon(ctx, host.Drivers, host.Report); err != nil {
			return err
		}
		if view, err = o.awaitCordon(ctx, host.Drivers[0], hcas); err != nil {
			return err
		}
	}
	pods, remaining := o.podsHolding(view, host, hcas)
	staying, err := o.evict(ctx, pods)
	if err != nil {
		return err
	}
	for _, pod := range sets.List(staying) {
		remaining = append(remaining, pod+" is a DaemonSet's or a static pod, which cannot be evicted")
	}
	if len(remaining) > 0 {
		return fmt.Errorf("node/%s has not drained, since these may still hold %s:\n  %s", o.node, strings.Join(o.hcas, ", "), strings.Join(remaining, "\n  "))
	}
	done := fmt.Sprintf("node/%s has drained: %s", o.node, strings.Join(o.hcas, ", "))
	if o.isDryRun() {
		done += " (dry run)"
	}
	_, err = fmt.Fprintln(o.Out, done)
	return err
}

func (o *drainOptions) readHolders(ctx context.Context) (*cluster.View, error) {
	view, err := o.client.Read(ctx, cluster.Scope{Node: o.node, EveryPod: true})
	if err == nil && !view.SeesAll() {
		err = errors.New("your rights do not show who holds the HCAs")
	}
	return view, err
}

func (o *drainOptions) askHost(ctx context.Context, view *cluster.View) (*cluster.Host, error) {
	if view.Nodes[o.node] == nil {
		return nil, fmt.Errorf(`there is no node %q; "kubectl get nodes" lists them`, o.node)
	}
	drivers, _, err := o.client.Drivers(ctx, o.node)
	if err != nil {
		return nil, err
	}
	if len(drivers) == 0 {
		return nil, fmt.Errorf(`no driver runs on %s to tell who holds its HCAs; "kubectl drain" empties the whole node`, o.node)
	}
	host, err := o.client.Host(ctx, view, drivers)
	if host == nil || err != nil {
		return nil, cmp.Or(err, cluster.ErrMayNotAsk)
	}
	return host, o.checkHCAs(host.Report)
}

// awaitCordon waits until the pods that replace the evicted ones cannot get the HCAs, and returns the holders as of then.
func (o *drainOptions) awaitCordon(ctx context.Context, d cluster.Driver, hcas []string) (view *cluster.View, err error) {
	// The first look comes after a second, so that the start time of a replacement is later than that of the cordon.
	err = wait.PollUntilContextTimeout(ctx, time.Second, cordonTimeout, false, func(context.Context) (bool, error) {
		r, err := o.client.Report(ctx, d)
		if r == nil {
			return false, cmp.Or(err, cluster.ErrMayNotAsk)
		}
		if view, err = o.readHolders(ctx); err != nil {
			return false, err
		}
		return d.IgnoresCordon() || !slices.ContainsFunc(hcas, func(hca string) bool { return o.isOffered(hca, r, view) }), nil
	})
	if wait.Interrupted(err) && ctx.Err() == nil {
		err = fmt.Errorf(`the driver has not obeyed the cordon within %s, so no pod was evicted; "kubectl rdma inspect %s" says why`, cordonTimeout, o.node)
	}
	return view, err
}

// isOffered reports whether a pool still has an HCA, in the driver or in the slices that the scheduler goes by.
func (o *drainOptions) isOffered(hca string, r *report.Report, view *cluster.View) bool {
	for _, pool := range r.Pools {
		if slices.Contains(pool.HCAs, hca) {
			return true
		}
		offer := view.Offer(pool.Name, o.node, cluster.DRA)
		if offer != nil && slices.ContainsFunc(offer.Devices, func(d cluster.Device) bool { return d.HCA == hca && !d.Cordoned }) {
			return true
		}
	}
	return false
}

// podsHolding returns the pods of the node that hold one of some HCAs, as namespace/name. It also describes
// each holder that this command cannot evict, or must not, since that may hold none of them.
func (o *drainOptions) podsHolding(view *cluster.View, host *cluster.Host, hcas []string) (pods sets.Set[string], remaining []string) {
	pods = sets.New[string]()
	for _, holder := range view.Holders {
		if holder.Node != o.node || holder.Pod == "" {
			continue
		}
		held, known := host.HCAsOf(holder)
		switch {
		case !known:
			remaining = append(remaining, fmt.Sprintf("%s/%s has unknown HCAs of %s, as after a rename of the pool; delete it yourself", holder.Namespace, holder.Pod, holder.Pool))
		case !sets.New(held...).HasAny(hcas...):
		case strings.Contains(holder.Pod, "/"):
			remaining = append(remaining, fmt.Sprintf("%s in %s has the claim %s, and is no pod; delete its pods yourself", holder.Pod, holder.Namespace, holder.Claim))
		default:
			pods.Insert(holder.Namespace + "/" + holder.Pod)
		}
	}
	return pods, remaining
}

// evict returns the holders that still run because the drain library passes over them.
func (o *drainOptions) evict(ctx context.Context, holders sets.Set[string]) (staying sets.Set[string], err error) {
	staying = sets.New[string]()
	o.helper.Ctx = ctx
	o.helper.Client = onlyPods(o.client, holders, staying)
	o.helper.OnPodDeletionOrEvictionFinished = o.printGone
	list, refusals := o.helper.GetPodsForDeletion(o.node)
	if len(refusals) > 0 {
		return nil, fmt.Errorf("no pod was evicted: %w", errors.Join(refusals...))
	}
	if warnings := list.Warnings(); warnings != "" {
		o.warn("%s", warnings)
	}
	for _, pod := range list.Pods() {
		staying.Delete(pod.Namespace + "/" + pod.Name)
		if o.helper.DryRunStrategy == cmdutil.DryRunClient {
			fmt.Fprintf(o.Out, "evicting pod %s/%s (dry run)\n", pod.Namespace, pod.Name)
		}
	}
	if o.helper.DryRunStrategy != cmdutil.DryRunClient {
		err = o.helper.DeleteOrEvictPods(list.Pods())
	}
	return staying, err
}

func (o *drainOptions) printGone(pod *corev1.Pod, evicted bool, err error) {
	switch {
	case err != nil:
		// The library returns it too.
	case evicted:
		fmt.Fprintf(o.Out, "pod %s/%s evicted\n", pod.Namespace, pod.Name)
	default:
		fmt.Fprintf(o.Out, "pod %s/%s deleted\n", pod.Namespace, pod.Name)
	}
}
