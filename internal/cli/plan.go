package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	cmdutil "k8s.io/kubectl/pkg/cmd/util"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/plan"
	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
)

type planOptions struct {
	common
	files []string
	// These have the values of Helm's flags of the same names.
	setJSON, set, setString, setFile []string
	release                          string
}

// NewCmdPlan returns "kubectl rdma plan".
func NewCmdPlan(f cmdutil.Factory, streams genericiooptions.IOStreams) *cobra.Command {
	o := &planOptions{common: common{IOStreams: streams}}
	command := &cobra.Command{
		Use:   "plan -f VALUES",
		Short: "Show what a helm upgrade would do to the pools, and to the pods that hold them",
		Long: "Show what a helm upgrade would do to the pools, and to the pods that hold them. It changes nothing.\n\n" +
			"The exit status is 2 if a running pod could not restart, a pool would turn empty or unhealthy, or a range in use would be mapped anew.\n" +
			"It is 1 if the values would be refused, or the outcome on a node is not known.",
		Example: "  kubectl rdma plan -f values.yaml\n  kubectl rdma plan -f values.yaml --set mode=both",
		Args:    withUsage(cobra.NoArgs),
		RunE:    run(f, o),
	}
	o.addOutputFlag(command)
	command.Flags().StringSliceVarP(&o.files, "values", "f", nil, "The values files that Helm will get, in the same order; - is standard input")
	command.Flags().StringArrayVar(&o.set, "set", nil, "KEY=VALUE, as for Helm")
	command.Flags().StringArrayVar(&o.setString, "set-string", nil, "KEY=STRING, as for Helm")
	command.Flags().StringArrayVar(&o.setJSON, "set-json", nil, "KEY=JSON, as for Helm")
	command.Flags().StringArrayVar(&o.setFile, "set-file", nil, "KEY=PATH, as for Helm")
	command.Flags().StringVar(&o.release, "release", "", "The Helm release, if the cluster has several")
	return command
}

func (o *planOptions) Validate() error {
	if len(slices.Concat(o.files, o.setJSON, o.set, o.setString, o.setFile)) == 0 {
		return errors.New("name the chart's values with -f or --set")
	}
	return o.common.Validate()
}

func (o *planOptions) Run(ctx context.Context) error {
	values, err := o.readValues()
	if err != nil {
		return err
	}
	result, err := plan.Make(ctx, o.client, o.release, values)
	if errors.As(err, new(*plan.ReleaseError)) {
		return fmt.Errorf("--release: %w", err)
	}
	if err != nil {
		return err
	}
	if o.forPrograms() {
		err = printObject(&o.common, result)
	} else {
		err = o.print(result)
	}
	if err != nil {
		return err
	}
	return verdictOnPlan(result)
}

// readValues takes the flags in the order that Helm does.
func (o *planOptions) readValues() (*plan.Values, error) {
	values := &plan.Values{}
	addFile := func(name string) error {
		text, err := o.readFile(name)
		if err != nil {
			return err
		}
		return values.AddFile(text)
	}
	for _, flag := range []struct {
		name  string
		given []string
		add   func(string) error
	}{
		{"-f", o.files, addFile},
		{"--set-json", o.setJSON, values.SetJSON},
		{"--set", o.set, values.Set},
		{"--set-string", o.setString, values.SetString},
		{"--set-file", o.setFile, func(setting string) error { return values.SetFile(setting, o.readFile) }},
	} {
		for _, given := range flag.given {
			if err := flag.add(given); err != nil {
				return nil, fmt.Errorf("%s %.200s: %w", flag.name, given, err)
			}
		}
	}
	return values, nil
}

func (o *planOptions) readFile(name string) ([]byte, error) {
	if name == "-" {
		return plan.ReadFile(o.In)
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return plan.ReadFile(file)
}

func verdictOnPlan(p *plan.Plan) error {
	switch {
	case len(p.Errors) > 0:
		return errors.New("these values would be refused")
	case len(p.Stranded) > 0:
		return findingError("running pods could not restart after this upgrade")
	case slices.ContainsFunc(p.Changes, plan.ChangeOnNodes.IsHarm):
		return findingError("a pool would turn empty or unhealthy")
	case slices.ContainsFunc(p.Changes, plan.ChangeOnNodes.IsRemapping):
		return findingError("new pods could get the addresses of running ones")
	case len(p.Unknown) > 0:
		return errors.New("for some nodes the outcome is not known")
	default:
		return nil
	}
}

func (o *planOptions) print(p *plan.Plan) error {
	if p.Mode != p.OldMode {
		fmt.Fprintf(o.Out, "The mode changes from %s to %s.\n\n", p.OldMode, p.Mode)
	}
	refused := [][]string{{"ERROR"}}
	for _, message := range p.Errors {
		refused = append(refused, []string{message})
	}
	changes := [][]string{{"POOL", "NODES", "CHANGE", "DETAIL"}}
	for _, change := range p.Changes {
		nodes := wording.List(change.Nodes)
		if o.output == "wide" {
			nodes = strings.Join(change.Nodes, ", ")
		}
		changes = append(changes, []string{change.Pool, nodes, change.Kind, change.Detail})
	}
	stranded := [][]string{{"COULD NOT RESTART", "NODE", "POOL", "CAUSE"}}
	for _, pod := range p.Stranded {
		stranded = append(stranded, []string{pod.Namespace + "/" + pod.Pod, pod.Node, pod.Pool, pod.Cause})
	}
	unknown := [][]string{{"NOT KNOWN", "CAUSE"}}
	for _, group := range p.Unknown {
		for _, node := range group.Nodes {
			unknown = append(unknown, []string{node, group.Cause})
		}
	}
	for _, table := range [][][]string{refused, changes, stranded, unknown} {
		if len(table) == 1 {
			continue
		}
		if err := o.printTable(table); err != nil {
			return err
		}
		fmt.Fprintln(o.Out)
	}
	_, err := fmt.Fprintf(o.Out, "Nodes that keep their pools as they are: %d\n", len(p.Unchanged))
	return err
}
