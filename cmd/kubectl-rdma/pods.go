package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/rdma-shared/rdma-shared-driver/cmd/kubectl-rdma/internal/cluster"
)

const (
	// nodesAskedByDefault keeps the plain table quick. Each node costs an exec in its driver's pod.
	nodesAskedByDefault = 32
	nodesAskedAtOnce    = 16
)

type podsResult struct {
	Pods    []cluster.Holder `json:"pods"`
	Lacking []cluster.Lack   `json:"lacking,omitempty"`
}

type podsOptions struct {
	node          string
	allNamespaces bool
}

func (p *plugin) podsCommand() *cobra.Command {
	var options podsOptions
	command := &cobra.Command{
		Use:               "pods [POOL...]",
		Short:             "Show who holds which pool, how many shares, and on which HCAs",
		Example:           "  kubectl rdma pods -A\n  kubectl rdma pods rdma/ib -n team-a -o wide",
		ValidArgsFunction: p.completion(p.poolNames),
		RunE:              p.connected(func(ctx context.Context, pools []string) error { return p.pods(ctx, pools, options) }),
	}
	p.addOutputFlag(command)
	p.addNodeFlag(command, &options.node)
	command.Flags().BoolVarP(&options.allNamespaces, "all-namespaces", "A", false, "Show the pods of all namespaces")
	return command
}

func (p *plugin) pods(ctx context.Context, pools []string, options podsOptions) error {
	namespace := p.namespace
	where := " in " + namespace + " namespace"
	if options.allNamespaces {
		namespace = ""
		where = ""
	}
	view, use, err := p.reader.Survey(ctx, namespace, pools...)
	if err != nil {
		return err
	}
	if !use.Seen[cluster.DRA] && !use.Seen[cluster.Legacy] {
		return fmt.Errorf("you may list neither pods nor ResourceClaims with%s", cluster.In(namespace))
	}
	only := filter{pools: pools, node: options.node}
	if err := only.check(view, use); err != nil {
		return err
	}
	// This is not nil, so that JSON has an empty list where there is none.
	holders := []cluster.Holder{}
	for _, h := range use.Holders {
		if only.has(h.Pool, h.Node) {
			holders = append(holders, h)
		}
	}
	if err := p.nameHCAs(ctx, holders); err != nil {
		return err
	}
	switch {
	case p.forPrograms():
		return printObject(p.output, podsResult{Pods: holders, Lacking: p.reader.Lacking()})
	case len(holders) == 0:
		fmt.Fprintf(os.Stderr, "No pod holds a pool%s.\n", where)
		return nil
	default:
		return printTable(holderRows(holders, options.allNamespaces, p.output == "wide"))
	}
}

// nameHCAs asks the drivers for the HCAs of whole pools, which no object of the API server names.
func (p *plugin) nameHCAs(ctx context.Context, holders []cluster.Holder) error {
	needed := map[string]bool{}
	for _, h := range holders {
		if len(h.HCAs) == 0 {
			needed[h.Node] = true
		}
	}
	if len(needed) == 0 {
		return nil
	}
	if len(needed) > nodesAskedByDefault && p.output == "" {
		warn(fmt.Sprintf("the names of the HCAs would have to be asked on %d nodes; use -o wide to do so, or --node.", len(needed)))
		return nil
	}
	drivers, allowed, err := p.drivers(ctx, "")
	if !allowed {
		return err
	}
	reports := p.reports(ctx, slices.DeleteFunc(drivers, func(d driver) bool { return !needed[d.Spec.NodeName] }))
	for i := range holders {
		if h := &holders[i]; len(h.HCAs) == 0 {
			h.HCAs = reports[h.Node].Members(h.Pool)
		}
	}
	return nil
}

// reports returns the reports of the drivers that answer, by node. The drivers of one node have the same pools.
func (p *plugin) reports(ctx context.Context, drivers []driver) map[string]*cluster.Report {
	var mu sync.Mutex
	reports := map[string]*cluster.Report{}
	var group errgroup.Group
	group.SetLimit(nodesAskedAtOnce)
	for _, d := range drivers {
		group.Go(func() error {
			r, err := p.report(ctx, d)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				warn(err.Error())
			}
			if r != nil {
				reports[d.Spec.NodeName] = r
			}
			return nil
		})
	}
	_ = group.Wait() // No call returns an error.
	return reports
}

func holderRows(holders []cluster.Holder, withNamespace, wide bool) [][]string {
	rows := [][]string{{"NAMESPACE", "POD", "POOL", "SHARES", "NODE", "HCAS", "THROUGH", "CLAIM"}}
	for _, h := range holders {
		hcas := "<unknown>"
		if len(h.HCAs) > 0 {
			hcas = strings.Join(h.HCAs, ",")
		}
		rows = append(rows, []string{h.Namespace, h.Pod, h.Pool, strconv.Itoa(h.Shares), h.Node, hcas, h.Through, h.Claim})
	}
	for i, row := range rows {
		if !wide {
			row = row[:len(row)-2]
		}
		if !withNamespace {
			row = row[1:]
		}
		rows[i] = row
	}
	return rows
}
