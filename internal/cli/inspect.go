package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	cmdutil "k8s.io/kubectl/pkg/cmd/util"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
)

type inspectOptions struct {
	common
	plugin string
}

// NewCmdInspect returns "kubectl rdma inspect".
func NewCmdInspect(f cmdutil.Factory, streams genericiooptions.IOStreams) *cobra.Command {
	o := &inspectOptions{common: common{IOStreams: streams}}
	command := &cobra.Command{
		Use:               "inspect NODE",
		Short:             "Show the running driver's own report: HCAs, pools and problems",
		Args:              withUsage(cobra.ExactArgs(1)),
		ValidArgsFunction: completion(f, nodes, nil),
		RunE:              run(f, o),
	}
	o.addOutputFlag(command)
	command.Flags().StringVar(&o.plugin, "plugin", "", "Which driver to ask where both run: "+cluster.DRA+" (the default) or "+cluster.Legacy)
	return command
}

func (o *inspectOptions) Validate() error {
	if !slices.Contains([]string{"", cluster.DRA, cluster.Legacy}, o.plugin) {
		return fmt.Errorf("--plugin: unknown plugin %q; use %s or %s", o.plugin, cluster.DRA, cluster.Legacy)
	}
	if nodeName(o.args[0]) == "" {
		return errors.New("name a node")
	}
	return o.common.Validate()
}

// Run passes on the driver's own text or JSON, so that what a newer driver has added shows too.
func (o *inspectOptions) Run(ctx context.Context) error {
	node := nodeName(o.args[0])
	drivers, allowed, err := o.client.Drivers(ctx, node)
	if !allowed {
		return cmp.Or(err, cluster.ErrMayNotAsk)
	}
	drivers = slices.DeleteFunc(drivers, func(d cluster.Driver) bool { return o.plugin != "" && d.Plugin() != o.plugin })
	if len(drivers) == 0 {
		if _, err := o.client.CoreV1().Nodes().Get(ctx, node, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			return err
		}
		return fmt.Errorf(`no such pod of the chart runs on %s; see "kubectl get pods -A -o wide -l %s", and the chart's nodeSelector and tolerations`, node, cluster.ChartLabel)
	}
	if drivers[0].Plugin() != drivers[len(drivers)-1].Plugin() {
		fmt.Fprintln(o.ErrOut, "This is the DRA driver's report. --plugin legacy shows the other.")
	}
	route := "/status?o=table"
	if o.forPrograms() {
		route = "/status"
	}
	text, allowed, err := o.client.Ask(ctx, drivers[0], route)
	if !allowed {
		return cmp.Or(err, cluster.ErrMayNotAsk)
	}
	if o.forPrograms() {
		return printObject(&o.common, json.RawMessage(text))
	}
	_, err = o.Out.Write(text)
	return err
}
