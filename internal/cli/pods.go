package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/util/workqueue"
	cmdutil "k8s.io/kubectl/pkg/cmd/util"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
)

// nodesAskedByDefault keeps the plain table quick. Each node costs an exec in its driver's pod.
const nodesAskedByDefault = 32

// podsResult is a stable format.
type podsResult struct {
	Pods    []cluster.Holder     `json:"pods"`
	Lacking []cluster.Permission `json:"lacking,omitempty"`
}

type podsOptions struct {
	filtered
	allNamespaces bool
	hca           string
	command       *cobra.Command
}

// NewCmdPods returns "kubectl rdma pods".
func NewCmdPods(f cmdutil.Factory, streams genericiooptions.IOStreams) *cobra.Command {
	o := &podsOptions{}
	o.IOStreams = streams
	command := &cobra.Command{
		Use:     "pods [POOL...]",
		Short:   "Show who holds which pool, how many shares, and on which HCAs",
		Example: "  kubectl rdma pods -A\n  kubectl rdma pods rdma/ib -n team-a -o wide\n  kubectl rdma pods -A --node gpu-1 --hca mlx5_3",
		RunE:    run(f, o),
	}
	o.addFlags(f, command)
	command.Flags().BoolVarP(&o.allNamespaces, "all-namespaces", "A", false, "Show the pods of all namespaces")
	command.Flags().StringVar(&o.hca, "hca", "", "Show only the pods that hold this HCA: an RDMA name, a netdev or a PCI address")
	o.command = command
	return command
}

// Validate refuses an empty --hca, as from an unset shell variable, which would list the holders of all HCAs.
func (o *podsOptions) Validate() error {
	if o.hca == "" && o.command.Flags().Changed("hca") {
		return errors.New("--hca: name an HCA")
	}
	return o.common.Validate()
}

func (o *podsOptions) Run(ctx context.Context) error {
	where := " in " + o.namespace + " namespace"
	if o.allNamespaces {
		o.namespace = ""
		where = ""
	}
	view, err := o.client.Read(ctx, cluster.Scope{Namespace: o.namespace, Named: o.args, EveryPod: o.hca != ""})
	if err != nil {
		return err
	}
	if !view.SeesHolders[cluster.DRA] && !view.SeesHolders[cluster.Legacy] {
		return fmt.Errorf("you may list neither pods nor ResourceClaims with%s", cluster.In(o.namespace))
	}
	if err := o.checkNames(view); err != nil {
		return err
	}
	// This is never nil, so that JSON has an empty list where there is none.
	holders := slices.DeleteFunc(append([]cluster.Holder{}, view.Holders...), func(h cluster.Holder) bool { return !o.shows(h.Pool, h.Node) })
	hosts, err := o.askHosts(ctx, view, holders)
	if err != nil {
		return err
	}
	if o.hca == "" {
		nameHCAs(holders, hosts)
		return o.print(holders, "No pod holds a pool"+where+".")
	}
	holders, unknown, err := o.holdersOfHCA(holders, hosts)
	if err != nil {
		return err
	}
	if len(unknown) == 0 && view.SeesHolders[cluster.DRA] && view.SeesHolders[cluster.Legacy] {
		return o.print(holders, "No pod holds "+o.hca+where+".")
	}
	for _, h := range unknown {
		o.warn("it is not known which HCAs %s/%s has of %s on %s.", h.Namespace, h.Pod, h.Pool, h.Node)
	}
	if err := o.print(holders, "No pod is known to hold "+o.hca+where+"."); err != nil {
		return err
	}
	return fmt.Errorf("more pods may hold %s", o.hca)
}

// print says ifNone in place of an empty table.
func (o *podsOptions) print(holders []cluster.Holder, ifNone string) error {
	switch {
	case o.forPrograms():
		return printObject(&o.common, podsResult{Pods: holders, Lacking: o.client.Lacking()})
	case len(holders) == 0:
		fmt.Fprintln(o.ErrOut, ifNone)
		return nil
	default:
		return o.printTable(o.table(holders))
	}
}

// askHosts asks the drivers of the nodes on which the slices do not tell all. A node that cannot be asked is left out.
func (o *podsOptions) askHosts(ctx context.Context, view *cluster.View, holders []cluster.Holder) (map[string]*cluster.Host, error) {
	wanted := sets.New[string]()
	for _, h := range holders {
		if len(h.HCAs) == 0 || len(view.Cordons[h.Node]) > 0 {
			wanted.Insert(h.Node)
		}
	}
	if o.hca == "" && len(wanted) == 0 {
		return nil, nil
	}
	if o.hca == "" && len(wanted) > nodesAskedByDefault && o.output == "" {
		o.warn("the names of the HCAs would have to be asked on %d nodes; use -o wide to do so, or --node.", len(wanted))
		return nil, nil
	}
	all, _, err := o.client.Drivers(ctx, o.node)
	if err != nil {
		return nil, err
	}
	// With --hca every node is asked, so that a name that none has can be told from an HCA that nobody holds.
	drivers := cluster.ByNode(slices.DeleteFunc(all, func(d cluster.Driver) bool { return o.hca == "" && !wanted.Has(d.Spec.NodeName) }))
	nodes := slices.Sorted(maps.Keys(drivers))
	answers := make([]*cluster.Host, len(nodes))
	failures := make([]error, len(nodes))
	workqueue.ParallelizeUntil(ctx, cluster.NodesAskedAtOnce, len(nodes), func(i int) {
		answers[i], failures[i] = o.client.Host(ctx, view, drivers[nodes[i]])
	})
	hosts := map[string]*cluster.Host{}
	for i, node := range nodes {
		if failures[i] != nil {
			o.warn("%v", failures[i])
		}
		if answers[i] != nil {
			hosts[node] = answers[i]
		}
	}
	return hosts, ctx.Err()
}

// nameHCAs fills in the HCAs of the holders, and returns those for which no driver could tell them.
func nameHCAs(holders []cluster.Holder, hosts map[string]*cluster.Host) (unknown []cluster.Holder) {
	for i, h := range holders {
		if host := hosts[h.Node]; host != nil {
			if hcas, known := host.HCAsOf(h); known {
				holders[i].HCAs = hcas
				continue
			}
		}
		unknown = append(unknown, h)
	}
	return unknown
}

// holdersOfHCA also returns the holders that may or may not have the HCA.
func (o *podsOptions) holdersOfHCA(holders []cluster.Holder, hosts map[string]*cluster.Host) (found, unknown []cluster.Holder, err error) {
	if len(hosts) == 0 {
		return nil, nil, errors.New("--hca: only the driver knows who holds an HCA, and none could be asked")
	}
	called := map[string][]string{}
	known := sets.New[string]()
	for node, host := range hosts {
		if hcas := host.Report.HCAsCalled(o.hca); len(hcas) > 0 {
			called[node] = hcas
		}
		for _, hca := range host.Report.HCAs {
			known.Insert(hca.Name)
		}
	}
	if len(called) == 0 {
		return nil, nil, fmt.Errorf("--hca: no node that was asked has an HCA %q, only %s", o.hca, wording.List(sets.List(known)))
	}
	// A claim without a pod uses no HCA.
	holders = slices.DeleteFunc(holders, func(h cluster.Holder) bool { return h.Pod == "" })
	for _, h := range nameHCAs(holders, hosts) {
		if hosts[h.Node] == nil || len(called[h.Node]) > 0 {
			unknown = append(unknown, h)
		}
	}
	return slices.DeleteFunc(holders, func(h cluster.Holder) bool { return !sets.New(h.HCAs...).HasAny(called[h.Node]...) }), unknown, nil
}

func (o *podsOptions) table(holders []cluster.Holder) [][]string {
	rows := [][]string{{"NAMESPACE", "POD", "POOL", "SHARES", "NODE", "HCAS", "THROUGH", "CLAIM"}}
	for _, h := range holders {
		rows = append(rows, []string{h.Namespace, h.Pod, h.Pool, strconv.Itoa(h.Shares), h.Node, cmp.Or(strings.Join(h.HCAs, ","), "<unknown>"), h.Plugin, h.Claim})
	}
	for i := range rows {
		if o.output != "wide" {
			rows[i] = rows[i][:len(rows[i])-2]
		}
		if !o.allNamespaces {
			rows[i] = rows[i][1:]
		}
	}
	return rows
}
