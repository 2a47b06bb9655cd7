// Package cli has the commands of kubectl rdma. Each has a file with its options and a constructor, which NewCmdRDMA lists.
package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	cmdutil "k8s.io/kubectl/pkg/cmd/util"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
)

// NewCmdRDMA returns the root command. It prints its own errors, and no control character reaches the streams.
func NewCmdRDMA(version string, streams genericiooptions.IOStreams) *cobra.Command {
	streams.Out = escapingWriter{streams.Out}
	streams.ErrOut = escapingWriter{streams.ErrOut}
	root := &cobra.Command{
		Use:          "kubectl-rdma",
		Short:        "Show who uses the shared RDMA pools, and why a pod waits for one",
		Annotations:  map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl rdma"},
		Version:      version,
		SilenceUsage: true,
	}
	root.SetOut(streams.Out)
	root.SetErr(streams.ErrOut)
	root.SetErrPrefix("error:")
	flags := genericclioptions.NewConfigFlags(true).WithWrapConfigFn(cluster.ForLargeLists)
	flags.AddFlags(root.PersistentFlags())
	f := cmdutil.NewFactory(flags)
	completeFlag(root, "namespace", completion(f, namespaces))
	completeFlag(root, "context", completion(f, contexts(f)))
	root.AddCommand(
		NewCmdStatus(f, streams),
		NewCmdPods(f, streams),
		NewCmdWhy(f, streams),
		NewCmdInspect(f, streams),
		NewCmdCheck(f, streams),
		NewCmdCordon(f, streams),
		NewCmdUncordon(f, streams),
		NewCmdDrain(f, streams),
		NewCmdPlan(f, streams),
		NewCmdAddresses(f, streams),
	)
	return root
}

// options are the flags and arguments of one command. They embed common, and replace those of its steps that they need to.
type options interface {
	Complete(f cmdutil.Factory, args []string) error
	Validate() error
	Run(ctx context.Context) error
	warnOfPermissions()
}

// run returns a command's RunE.
func run(f cmdutil.Factory, o options) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		if err := o.Complete(f, args); err != nil {
			return err
		}
		if err := o.Validate(); err != nil {
			return err
		}
		defer o.warnOfPermissions()
		return o.Run(command.Context())
	}
}

// common are the options that all commands have.
type common struct {
	genericiooptions.IOStreams
	args      []string
	output    string
	namespace string
	client    *cluster.Client
	// warned is set once the permissions that the user lacks have been named.
	warned bool
}

// Complete reads the kubeconfig. It makes no request.
func (o *common) Complete(f cmdutil.Factory, args []string) (err error) {
	o.args = args
	config, err := f.ToRESTConfig()
	if err != nil {
		return err
	}
	if o.client, err = cluster.NewClient(config); err != nil {
		return err
	}
	o.namespace, _, err = f.ToRawKubeConfigLoader().Namespace()
	return err
}

// askNode only warns if the report cannot be had, since each command can do part of its work without it.
func (o *common) askNode(ctx context.Context, node string) ([]cluster.Driver, *report.Report) {
	drivers, r, err := o.client.AskNode(ctx, node)
	if err != nil {
		o.warn("%v", err)
	}
	return drivers, r
}

// nodeName also takes node/NAME, as "kubectl get -o name" prints it.
func nodeName(arg string) string { return strings.TrimPrefix(arg, "node/") }

// withUsage adds the command's usage to the error of check, which only counts the arguments.
func withUsage(check cobra.PositionalArgs) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if err := check(command, args); err != nil {
			return fmt.Errorf("%w\nusage: %s", err, command.UseLine())
		}
		return nil
	}
}
