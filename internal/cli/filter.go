package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	cmdutil "k8s.io/kubectl/pkg/cmd/util"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
)

// filtered are the options of a command that takes pools as its arguments, and --node. What is empty stands for all.
type filtered struct {
	common
	node string
}

func (o *filtered) addFlags(f cmdutil.Factory, command *cobra.Command) {
	o.addOutputFlag(command)
	command.Flags().StringVar(&o.node, "node", "", "Show only this node")
	completeFlag(command, "node", completion(f, nodes))
	command.ValidArgsFunction = completion(f, inView(pools))
}

func (o *filtered) shows(pool, node string) bool {
	return (len(o.args) == 0 || slices.Contains(o.args, pool)) && (o.node == "" || o.node == node)
}

// checkNames refuses a name that the cluster does not have. After a typo, an empty answer would read as "nobody uses it".
// With fewer rights, a name may be right and yet not be seen. Pods can outlast their pool, and claims their Node.
func (o *filtered) checkNames(v *cluster.View) error {
	if v.SeesNodes && o.node != "" && v.Nodes[o.node] == nil && !slices.ContainsFunc(v.Holders, func(h cluster.Holder) bool { return h.Node == o.node }) {
		return fmt.Errorf(`--node: there is no node %q; "kubectl get nodes" lists them`, o.node)
	}
	for _, pool := range o.args {
		switch {
		case !v.SeesNodes, !v.SeesSlices, v.IsPool(pool), slices.ContainsFunc(v.Holders, func(h cluster.Holder) bool { return h.Pool == pool }):
		case len(v.Pools()) == 0:
			return fmt.Errorf("there is no pool %q, nor any other; check that the driver is installed", pool)
		default:
			return fmt.Errorf("there is no pool %q; did you mean %s?", pool, wording.Nearest(pool, v.Pools()))
		}
	}
	return nil
}
