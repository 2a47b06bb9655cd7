package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	cmdutil "k8s.io/kubectl/pkg/cmd/util"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/why"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
)

// whyResult is a stable format.
type whyResult struct {
	*why.Answer
	Lacking []cluster.Permission `json:"lacking,omitempty"`
}

type whyOptions struct{ common }

// NewCmdWhy returns "kubectl rdma why".
func NewCmdWhy(f cmdutil.Factory, streams genericiooptions.IOStreams) *cobra.Command {
	o := &whyOptions{common{IOStreams: streams}}
	command := &cobra.Command{
		Use:               "why (POD | KIND/NAME)",
		Short:             "Say why a pod waits, and what to do",
		Long:              "Say why a pod waits, and what to do.\n\nYou can also name the controller of the pods, such as a Job. That tells of pods that a quota refuses, too.",
		Example:           "  kubectl rdma why train-0 -n team-a\n  kubectl rdma why job/train",
		Args:              withUsage(cobra.ExactArgs(1)),
		ValidArgsFunction: completion(f, pendingPods, nil),
		RunE:              run(f, o),
	}
	o.addOutputFlag(command)
	return command
}

func (o *whyOptions) Validate() error {
	if target := o.args[0]; target == "" || strings.HasSuffix(target, "/") {
		return fmt.Errorf("%q has no name; give POD or KIND/NAME", target)
	}
	return o.common.Validate()
}

func (o *whyOptions) Run(ctx context.Context) error {
	askDriver := func(node string) *report.Report {
		_, r := o.askNode(ctx, node)
		return r
	}
	answer, err := why.Ask(ctx, o.client, askDriver, o.namespace, o.args[0])
	if err != nil {
		return err
	}
	if o.forPrograms() {
		return printObject(&o.common, whyResult{Answer: answer, Lacking: o.client.Lacking()})
	}
	// The warnings come first, so that the last line says what to do. A line end in a tenant's words must not forge that line.
	o.warnOfPermissions()
	fmt.Fprintln(o.Out, escape(answer.Summary, ""))
	for _, detail := range answer.Details {
		fmt.Fprintln(o.Out, "  "+escape(detail, ""))
	}
	_, err = fmt.Fprintln(o.Out, "What to do: "+escape(answer.Remedy, ""))
	return err
}
