package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/rdma-shared/rdma-shared-driver/cmd/kubectl-rdma/internal/cluster"
)

var errMayNotAsk = errors.New("the driver cannot be asked with your rights")

func (p *plugin) inspectCommand() *cobra.Command {
	var through string
	command := &cobra.Command{
		Use:               "inspect NODE",
		Short:             "Show the running driver's own report: HCAs, pools and problems",
		Args:              withUsage(cobra.ExactArgs(1)),
		ValidArgsFunction: p.completion(p.nodeNames),
		RunE:              p.connected(func(ctx context.Context, args []string) error { return p.inspect(ctx, nodeName(args[0]), through) }),
	}
	p.addOutputFlag(command)
	command.Flags().StringVar(&through, "plugin", "", "Which driver to ask where both run: "+cluster.DRA+" (the default) or "+cluster.Legacy)
	return command
}

func (p *plugin) inspect(ctx context.Context, node, through string) error {
	if !slices.Contains([]string{"", cluster.DRA, cluster.Legacy}, through) {
		return fmt.Errorf("--plugin: unknown plugin %q; use %s or %s", through, cluster.DRA, cluster.Legacy)
	}
	drivers, allowed, err := p.drivers(ctx, node)
	if err != nil {
		return err
	}
	if !allowed {
		return errMayNotAsk
	}
	drivers = slices.DeleteFunc(drivers, func(d driver) bool { return through != "" && d.through() != through })
	if len(drivers) == 0 {
		return p.whyNoDriver(ctx, node)
	}
	if drivers[0].through() != drivers[len(drivers)-1].through() {
		fmt.Fprintln(os.Stderr, "This is the DRA driver's report. --plugin legacy shows the other.")
	}
	route := "/status?o=table"
	if p.forPrograms() {
		route = "/status"
	}
	text, err := p.get(ctx, drivers[0], route)
	switch {
	case err != nil:
		return err
	case text == nil:
		return errMayNotAsk
	case p.forPrograms():
		return printJSON(p.output, text)
	default:
		return printers.WriteEscaped(os.Stdout, string(text))
	}
}

func (p *plugin) whyNoDriver(ctx context.Context, node string) error {
	if _, err := p.reader.Client.CoreV1().Nodes().Get(ctx, node, metav1.GetOptions{}); apierrors.IsNotFound(err) {
		return err
	}
	return fmt.Errorf(`no such pod of the chart runs on %s; see "kubectl get pods -A -o wide -l %s", and the chart's nodeSelector and tolerations`, node, cluster.ChartLabel)
}
