package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rdma-shared/rdma-shared-driver/cmd/kubectl-rdma/internal/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/brief"
)

// count is the shares of a pool. Used and Free are nil if the user may not read who holds them.
type count struct {
	Shares int  `json:"shares"`
	Used   *int `json:"used,omitempty"`
	Free   *int `json:"free,omitempty"`
}

// poolOnNode is a row of status. Its JSON is a released format.
type poolOnNode struct {
	Name string `json:"name"`
	Node string `json:"node"`
	count
	Healthy bool `json:"healthy"`
	// State is healthy, unhealthy or empty.
	State string `json:"state"`
	// Cordon has the names in the Node's annotation, which need not be HCAs of this pool.
	Cordon []string `json:"cordon,omitempty"`
	// Through has the count of each plugin that serves the pool. In mode both, each has shares of its own.
	Through map[string]count `json:"through"`
}

type statusResult struct {
	Pools   []poolOnNode   `json:"pools"`
	Lacking []cluster.Lack `json:"lacking,omitempty"`
}

func (p *plugin) statusCommand() *cobra.Command {
	var node string
	command := &cobra.Command{
		Use:               "status [POOL...]",
		Short:             "Show each pool's shares, used and free, in all and by node",
		Example:           "  kubectl rdma status\n  kubectl rdma status rdma/ib --node gpu-1 -o wide",
		ValidArgsFunction: p.completion(p.poolNames),
		RunE: p.connected(func(ctx context.Context, pools []string) error {
			return p.status(ctx, filter{pools: pools, node: node})
		}),
	}
	p.addOutputFlag(command)
	p.addNodeFlag(command, &node)
	command.Flags().BoolP("all-namespaces", "A", false, "Changes nothing: a pool is shared by all namespaces")
	return command
}

func (p *plugin) status(ctx context.Context, only filter) error {
	view, use, err := p.reader.Survey(ctx, "", only.pools...)
	if err != nil {
		return err
	}
	if !view.SeesNodes && !view.SeesSlices {
		return fmt.Errorf(`%w; "kubectl rdma pods" shows what your own pods hold`, cluster.ErrBlind)
	}
	if err := only.check(view, use); err != nil {
		return err
	}
	rows := slices.DeleteFunc(rowsOf(view, use), func(row poolOnNode) bool { return !only.has(row.Name, row.Node) })
	warnOfPoolsNowhere(view, only)
	switch {
	case p.forPrograms():
		return printObject(p.output, statusResult{Pools: rows, Lacking: p.reader.Lacking()})
	case len(rows) == 0:
		fmt.Fprintln(os.Stderr, "No pools found.")
		return nil
	}
	if err := printTable(summary(rows)); err != nil {
		return err
	}
	fmt.Println()
	return printTable(byNode(rows, p.output == "wide"))
}

// warnOfPoolsNowhere names the pools that have no row, since one that is missing from a table is easily overlooked.
func warnOfPoolsNowhere(view *cluster.View, only filter) {
	if !view.SeesNodes || !view.SeesSlices || only.node != "" {
		return
	}
	var nowhere []string
	for _, pool := range view.Pools() {
		offered := slices.ContainsFunc(view.Offers, func(offer *cluster.Offer) bool { return offer.Pool == pool })
		if only.hasPool(pool) && !offered {
			nowhere = append(nowhere, pool)
		}
	}
	if len(nowhere) > 0 {
		warn(fmt.Sprintf(`no node offers %s. If one should, "kubectl rdma inspect NODE" says why it does not.`, brief.List(nowhere)))
	}
}

func (c count) plus(other count) count {
	sum := count{Shares: c.Shares + other.Shares}
	if c.Used != nil && other.Used != nil {
		sum.Used = new(*c.Used + *other.Used)
		sum.Free = new(*c.Free + *other.Free)
	}
	return sum
}

func none() count { return count{Used: new(0), Free: new(0)} }

func rowsOf(view *cluster.View, use *cluster.Use) []poolOnNode {
	rows := []poolOnNode{}
	// The offers of one pool on one node follow each other.
	for _, offer := range view.Offers {
		if len(rows) == 0 || rows[len(rows)-1].Name != offer.Pool || rows[len(rows)-1].Node != offer.Node {
			rows = append(rows, poolOnNode{Name: offer.Pool, Node: offer.Node, count: none(), Healthy: true, Cordon: view.Cordon(offer.Node), Through: map[string]count{}})
		}
		row := &rows[len(rows)-1]
		own := count{Shares: offer.Shares()}
		if use.Seen[offer.Through] {
			own.Used = &offer.Used
			own.Free = new(offer.Free())
		}
		row.Through[offer.Through] = own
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

func (c count) cells() []string {
	if c.Used == nil {
		return []string{strconv.Itoa(c.Shares), "<unknown>", "<unknown>"}
	}
	return []string{strconv.Itoa(c.Shares), strconv.Itoa(*c.Used), strconv.Itoa(*c.Free)}
}

func summary(rows []poolOnNode) [][]string {
	table := [][]string{{"POOL", "NODES", "SHARES", "USED", "FREE", "NOT HEALTHY"}}
	for len(rows) > 0 {
		name := rows[0].Name
		total := none()
		nodes := 0
		var unhealthy []string
		for ; nodes < len(rows) && rows[nodes].Name == name; nodes++ {
			total = total.plus(rows[nodes].count)
			if !rows[nodes].Healthy {
				unhealthy = append(unhealthy, rows[nodes].Node)
			}
		}
		listed := ""
		if len(unhealthy) > 0 {
			listed = brief.List(unhealthy)
		}
		table = append(table, slices.Concat([]string{name, strconv.Itoa(nodes)}, total.cells(), []string{listed}))
		rows = rows[nodes:]
	}
	return table
}

func byNode(rows []poolOnNode, wide bool) [][]string {
	table := [][]string{{"POOL", "NODE", "SHARES", "USED", "FREE", "STATE", "CORDON"}}
	if wide {
		table[0] = append(table[0], "DRA", "LEGACY")
	}
	for _, row := range rows {
		cells := slices.Concat([]string{row.Name, row.Node}, row.cells(), []string{row.State, strings.Join(row.Cordon, ",")})
		if wide {
			cells = append(cells, row.usedOf(cluster.DRA), row.usedOf(cluster.Legacy))
		}
		table = append(table, cells)
	}
	return table
}

// usedOf returns the used and all shares of one plugin, as 3/63.
func (row poolOnNode) usedOf(through string) string {
	own, serves := row.Through[through]
	if !serves {
		return ""
	}
	cells := own.cells()
	return cells[1] + "/" + cells[0]
}
