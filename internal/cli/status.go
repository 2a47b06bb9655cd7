package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	cmdutil "k8s.io/kubectl/pkg/cmd/util"

	"github.com/rdma-shared/rdma-shared-driver/internal/cordon"
	"github.com/rdma-shared/rdma-shared-driver/internal/fabricready"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
)

// statusResult is a stable format.
type statusResult struct {
	Pools   []poolOnNode         `json:"pools"`
	Cordons []cordonOnNode       `json:"cordons,omitempty"`
	Lacking []cluster.Permission `json:"lacking,omitempty"`
}

type cordonOnNode struct {
	Node string `json:"node"`
	cordon.Entry
}

type poolOnNode struct {
	Name string `json:"name"`
	Node string `json:"node"`
	count
	Healthy bool `json:"healthy"`
	// State is healthy, unhealthy or empty.
	State string `json:"state"`
	// Cordon has the node's cordoned HCAs, which need not be of this pool.
	Cordon []string `json:"cordon,omitempty"`
	// ByPlugin has the count of each plugin that serves the pool. In mode both, each has shares of its own.
	ByPlugin map[string]count `json:"through"`
	// Fabric is the result of the scheduled check, which is of all pools of the node.
	Fabric *fabricCheck `json:"fabric,omitempty"`
}

// fabricCheck is a Node's condition RDMAFabricReady.
type fabricCheck struct {
	Ready   corev1.ConditionStatus `json:"ready"`
	Checked time.Time              `json:"checked"`
	Message string                 `json:"message"`
}

// count is the shares of a pool. Used and Free are nil if the user may not read who holds them.
type count struct {
	Shares int  `json:"shares"`
	Used   *int `json:"used,omitempty"`
	Free   *int `json:"free,omitempty"`
}

type statusOptions struct{ filtered }

// NewCmdStatus returns "kubectl rdma status".
func NewCmdStatus(f cmdutil.Factory, streams genericiooptions.IOStreams) *cobra.Command {
	o := &statusOptions{}
	o.IOStreams = streams
	command := &cobra.Command{
		Use:     "status [POOL...]",
		Short:   "Show each pool's shares, used and free, in all and by node",
		Example: "  kubectl rdma status\n  kubectl rdma status rdma/ib --node gpu-1 -o wide",
		RunE:    run(f, o),
	}
	o.addFlags(f, command)
	command.Flags().BoolP("all-namespaces", "A", false, "Changes nothing: a pool is shared by all namespaces")
	return command
}

func (o *statusOptions) Run(ctx context.Context) error {
	view, err := o.client.Read(ctx, cluster.Scope{Named: o.args})
	if err != nil {
		return err
	}
	if !view.SeesNodes && !view.SeesSlices {
		return errors.New(`you may list neither ResourceSlices nor Nodes, so no pool can be seen; "kubectl rdma pods" shows what your own pods hold`)
	}
	if err := o.checkNames(view); err != nil {
		return err
	}
	rows := slices.DeleteFunc(poolsOnNodes(view), func(row poolOnNode) bool { return !o.shows(row.Name, row.Node) })
	// A pool that is missing from a table is easily overlooked.
	nowhere := slices.DeleteFunc(view.Pools(), func(pool string) bool {
		return !o.shows(pool, "") || slices.ContainsFunc(rows, func(row poolOnNode) bool { return row.Name == pool })
	})
	if len(nowhere) > 0 && view.SeesNodes && view.SeesSlices {
		o.warn(`no node offers %s. If one should, "kubectl rdma inspect NODE" says why it does not.`, wording.List(nowhere))
	}
	cordons := notedCordons(view, rows)
	switch {
	case o.forPrograms():
		return printObject(&o.common, statusResult{Pools: rows, Cordons: cordons, Lacking: o.client.Lacking()})
	case len(rows) == 0:
		fmt.Fprintln(o.ErrOut, "No pools found.")
		return nil
	}
	if err := o.printTable(tableByPool(rows)); err != nil {
		return err
	}
	for _, table := range [][][]string{tableByNode(rows, o.output == "wide"), tableOfCordons(cordons), tableOfChecks(rows)} {
		if len(table) == 1 {
			continue
		}
		fmt.Fprintln(o.Out)
		if err := o.printTable(table); err != nil {
			return err
		}
	}
	return nil
}

// tableOfChecks has the nodes that have not passed the scheduled check.
func tableOfChecks(rows []poolOnNode) [][]string {
	table := [][]string{{"NODE", "FABRIC READY", "CHECKED", "MESSAGE"}}
	listed := sets.New[string]()
	for _, row := range rows {
		if row.Fabric != nil && row.Fabric.Ready != corev1.ConditionTrue && !listed.Has(row.Node) {
			listed.Insert(row.Node)
			table = append(table, []string{row.Node, string(row.Fabric.Ready), row.Fabric.Checked.Format(time.RFC3339), row.Fabric.Message})
		}
	}
	return table
}

// notedCordons returns the entries that say why and when, of the nodes in rows.
func notedCordons(view *cluster.View, rows []poolOnNode) (cordons []cordonOnNode) {
	nodes := sets.New[string]()
	for _, row := range rows {
		nodes.Insert(row.Node)
	}
	for _, node := range sets.List(nodes) {
		for _, entry := range view.Cordons[node] {
			if entry.Name != "" {
				cordons = append(cordons, cordonOnNode{node, entry})
			}
		}
	}
	return cordons
}

func tableOfCordons(cordons []cordonOnNode) [][]string {
	table := [][]string{{"NODE", "CORDONED", "STORED AS", "SINCE", "REASON"}}
	for _, c := range cordons {
		table = append(table, []string{c.Node, c.Name, c.HCA, c.Since.Format(time.RFC3339), c.Reason})
	}
	return table
}

func poolsOnNodes(view *cluster.View) []poolOnNode {
	rows := []poolOnNode{}
	// The offers of one pool on one node follow each other.
	for _, offer := range view.Offers {
		if len(rows) == 0 || rows[len(rows)-1].Name != offer.Pool || rows[len(rows)-1].Node != offer.Node {
			rows = append(rows, poolOnNode{Name: offer.Pool, Node: offer.Node, count: noShares(), Healthy: true, Cordon: view.Cordon(offer.Node), ByPlugin: map[string]count{}})
		}
		row := &rows[len(rows)-1]
		if condition := fabricready.Of(view.Nodes[offer.Node]); condition != nil {
			row.Fabric = &fabricCheck{condition.Status, condition.LastHeartbeatTime.UTC(), condition.Message}
		}
		own := count{Shares: offer.Shares()}
		if view.SeesHolders[offer.Plugin] {
			own.Used = &offer.Used
			own.Free = new(offer.Free())
		}
		row.ByPlugin[offer.Plugin] = own
		row.count = row.plus(own)
		row.Healthy = row.Healthy && offer.Healthy()
		switch {
		case row.Healthy:
			row.State = "healthy"
		case row.Shares == 0:
			row.State = "empty"
		default:
			row.State = "unhealthy"
		}
	}
	return rows
}

func noShares() count { return count{Used: new(0), Free: new(0)} }

func (c count) plus(other count) count {
	sum := count{Shares: c.Shares + other.Shares}
	if c.Used != nil && other.Used != nil {
		sum.Used = new(*c.Used + *other.Used)
		sum.Free = new(*c.Free + *other.Free)
	}
	return sum
}

func (c count) cells() []string {
	if c.Used == nil {
		return []string{strconv.Itoa(c.Shares), "<unknown>", "<unknown>"}
	}
	return []string{strconv.Itoa(c.Shares), strconv.Itoa(*c.Used), strconv.Itoa(*c.Free)}
}

func tableByPool(rows []poolOnNode) [][]string {
	table := [][]string{{"POOL", "NODES", "SHARES", "USED", "FREE", "NOT HEALTHY"}}
	for len(rows) > 0 {
		total := noShares()
		nodes := 0
		var unhealthy []string
		for ; nodes < len(rows) && rows[nodes].Name == rows[0].Name; nodes++ {
			total = total.plus(rows[nodes].count)
			if !rows[nodes].Healthy {
				unhealthy = append(unhealthy, rows[nodes].Node)
			}
		}
		listed := ""
		if len(unhealthy) > 0 {
			listed = wording.List(unhealthy)
		}
		table = append(table, slices.Concat([]string{rows[0].Name, strconv.Itoa(nodes)}, total.cells(), []string{listed}))
		rows = rows[nodes:]
	}
	return table
}

func tableByNode(rows []poolOnNode, wide bool) [][]string {
	table := [][]string{{"POOL", "NODE", "SHARES", "USED", "FREE", "STATE", "CORDON"}}
	isChecked := slices.ContainsFunc(rows, func(row poolOnNode) bool { return row.Fabric != nil })
	if isChecked {
		table[0] = append(table[0], "FABRIC READY")
	}
	if wide {
		table[0] = append(table[0], "DRA", "LEGACY")
	}
	for _, row := range rows {
		cells := slices.Concat([]string{row.Name, row.Node}, row.cells(), []string{row.State, strings.Join(row.Cordon, ",")})
		if isChecked {
			cells = append(cells, row.Fabric.cell())
		}
		if wide {
			cells = append(cells, row.usedOf(cluster.DRA), row.usedOf(cluster.Legacy))
		}
		table = append(table, cells)
	}
	return table
}

// usedOf returns the used and all shares of one plugin, as 3/63.
func (row poolOnNode) usedOf(plugin string) string {
	own, serves := row.ByPlugin[plugin]
	if !serves {
		return ""
	}
	cells := own.cells()
	return cells[1] + "/" + cells[0]
}

func (c *fabricCheck) cell() string {
	if c == nil {
		return ""
	}
	return fmt.Sprintf("%s (%s ago)", c.Ready, duration.HumanDuration(time.Since(c.Checked)))
}
