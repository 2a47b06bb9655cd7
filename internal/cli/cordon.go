package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	cmdutil "k8s.io/kubectl/pkg/cmd/util"

	"github.com/rdma-shared/rdma-shared-driver/internal/cordon"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
)

// maxReasonBytes keeps the notes of a node with a hundred HCAs well within the 256 KiB that its annotations may have.
const maxReasonBytes = 1000

// hcaOptions are those of a command that takes NODE HCA...
type hcaOptions struct {
	common
	node   string
	hcas   []string
	reason string
}

type cordonOptions struct {
	hcaOptions
	force bool
}

type uncordonOptions struct{ hcaOptions }

// NewCmdCordon returns "kubectl rdma cordon".
func NewCmdCordon(f cmdutil.Factory, streams genericiooptions.IOStreams) *cobra.Command {
	o := &cordonOptions{}
	o.IOStreams = streams
	command := &cobra.Command{
		Use:               "cordon NODE HCA...",
		Short:             "Take HCAs out of service: new containers do not get them",
		Example:           "  kubectl rdma cordon gpu-1 mlx5_3 --reason 'flaps, ticket 4711'\n  kubectl rdma cordon gpu-1 ib2 0000:5e:00.0",
		Args:              withUsage(cobra.MinimumNArgs(2)),
		ValidArgsFunction: completion(f, nodes, inView(publishedHCAs)),
		RunE:              run(f, o),
	}
	o.addReasonFlag(command)
	command.Flags().BoolVar(&o.force, "force", false, "Also take a name that no HCA on the node has now")
	return command
}

// NewCmdUncordon returns "kubectl rdma uncordon".
func NewCmdUncordon(f cmdutil.Factory, streams genericiooptions.IOStreams) *cobra.Command {
	o := &uncordonOptions{}
	o.IOStreams = streams
	return &cobra.Command{
		Use:               "uncordon NODE [HCA...]",
		Short:             "Put HCAs back in service; without a name, all of the node",
		Args:              withUsage(cobra.MinimumNArgs(1)),
		ValidArgsFunction: completion(f, nodes, inView(cordonedHCAs)),
		RunE:              run(f, o),
	}
}

func (o *hcaOptions) addReasonFlag(command *cobra.Command) {
	command.Flags().StringVar(&o.reason, "reason", "", "Why the HCAs are out of service, for status and inspect to show")
}

func (o *hcaOptions) Complete(f cmdutil.Factory, args []string) error {
	o.node = nodeName(args[0])
	o.hcas = wording.Names(strings.Join(args[1:], ","))
	return o.common.Complete(f, args)
}

// Validate refuses an empty argument, as from an unset shell variable, which uncordon would take for all HCAs.
func (o *hcaOptions) Validate() error {
	if o.node == "" || len(o.args) > 1 && len(o.hcas) == 0 {
		return fmt.Errorf("name a node and its HCAs, not %q", o.args)
	}
	if len(o.reason) > maxReasonBytes {
		return fmt.Errorf("--reason: %d bytes are more than the limit of %d; shorten it", len(o.reason), maxReasonBytes)
	}
	return nil
}

// checkHCAs refuses a name that no HCA of the node has.
func (o *hcaOptions) checkHCAs(r *report.Report) error {
	for _, name := range o.hcas {
		if len(r.HCAsCalled(name)) == 0 {
			known := wording.ListFunc(len(r.HCAs), func(i int) string { return r.HCAs[i].Name })
			return fmt.Errorf("%s has no HCA %q, only %s", o.node, name, known)
		}
	}
	return nil
}

func (o *cordonOptions) Run(ctx context.Context) error {
	drivers, r := o.askNode(ctx, o.node)
	if r != nil && !o.force {
		if err := o.checkHCAs(r); err != nil {
			return fmt.Errorf("%w; --force takes the name all the same", err)
		}
	}
	return o.writeCordon(ctx, drivers, r)
}

// cordon is "kubectl rdma cordon --force" for other commands. It prints the node's cordon to o.Out.
func (o *common) cordon(ctx context.Context, node string, hcas []string, reason string) error {
	options := &cordonOptions{hcaOptions: hcaOptions{common: *o, node: node, hcas: hcas, reason: reason}, force: true}
	return options.Run(ctx)
}

// writeCordon adds the HCAs to the node's cordon. r is nil if no driver there could be asked.
func (o *hcaOptions) writeCordon(ctx context.Context, drivers []cluster.Driver, r *report.Report) error {
	err := o.editCordon(ctx, r, cluster.Cordoning(r, o.hcas, o.reason))
	if err != nil {
		return err
	}
	if r == nil {
		o.warn("the names were not checked, and will not follow their cards if those are renumbered, since no driver on %s could be asked.", o.node)
	}
	if slices.ContainsFunc(drivers, cluster.Driver.IgnoresCordon) {
		o.warn("the legacy plugin on %s does not read its Node, and goes on handing these out. Set legacy.watchNode in the chart.", o.node)
	}
	return nil
}

func (o *uncordonOptions) Run(ctx context.Context) error {
	if len(o.hcas) == 0 {
		return o.editCordon(ctx, nil, func([]cordon.Entry) []cordon.Entry { return nil })
	}
	_, r := o.askNode(ctx, o.node)
	return o.editCordon(ctx, r, func(entries []cordon.Entry) []cordon.Entry {
		left := slices.Clone(entries)
		for _, name := range o.hcas {
			meant := func(e cordon.Entry) bool { return r.SameHCAs(e.HCA, name) }
			if !slices.ContainsFunc(entries, meant) {
				// The card may have gone or have another name by now, and status still shows this one.
				meant = func(e cordon.Entry) bool { return e.Name == name }
			}
			if !slices.ContainsFunc(entries, meant) {
				o.warn("%q is not in the cordon.", name)
			}
			left = slices.DeleteFunc(left, meant)
		}
		return left
	})
}

// editCordon changes the node's cordon, and prints what it is then.
func (o *hcaOptions) editCordon(ctx context.Context, r *report.Report, edit func([]cordon.Entry) []cordon.Entry) error {
	entries, err := o.client.EditCordon(ctx, o.node, r, edit)
	switch {
	case err != nil:
	case len(entries) == 0:
		_, err = fmt.Fprintf(o.Out, "node/%s has no HCA cordoned\n", o.node)
	default:
		_, err = fmt.Fprintf(o.Out, "node/%s has cordoned: %s\n", o.node, escape(strings.Join(cordon.Labels(entries), ", "), ""))
	}
	return err
}
