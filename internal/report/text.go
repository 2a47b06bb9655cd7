package report

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/rdma-shared/rdma-shared-driver/api"
)

// WriteText writes the report for people.
func (r *Report) WriteText(w io.Writer) error {
	// The buffer keeps the first error of a write, and Flush returns it.
	out := bufio.NewWriter(w)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "HCA\tTYPE\tPCI\tID\tDRIVER\tNETDEVS\tLINK\tRATE\tPORTS\tNUMA\tNODES")
	for i := range r.HCAs {
		fmt.Fprintln(table, strings.Join(row(&r.HCAs[i]), "\t"))
	}
	if err := table.Flush(); err != nil {
		return err
	}

	r.writeFacts(out)
	r.writeCordons(out)

	roots := map[string]string{}
	for _, hca := range r.HCAs {
		roots[hca.Name] = hca.PCIeRoot
		if hca.Isolated != "" {
			fmt.Fprintf(out, "%s is %s. It reaches no other host, so it joins only a pool that names it in full.\n", hca.Name, hca.Isolated)
		}
		for _, device := range hca.SubnetManagement {
			fmt.Fprintf(out, "%s is the subnet management device of %s, which has its nodes.\n", device, hca.Name)
		}
	}

	for _, p := range r.Pools {
		p.writeText(out, roots)
	}
	for _, skipped := range r.Skipped {
		fmt.Fprintf(out, "\nPool %s: not for this node: %s\n", skipped.Name, skipped.Why)
	}
	for _, name := range r.Undecided {
		fmt.Fprintf(out, "\nPool %s: depends on the node's labels\n", name)
	}

	if len(r.Problems) == 0 {
		fmt.Fprintln(out, "\nNo problems.")
	} else {
		fmt.Fprintln(out, "\nProblems:")
	}
	for _, p := range r.Problems {
		fmt.Fprintf(out, "  ! %s\n    %s\n", strings.ReplaceAll(p.Message, "\n", "\n  ! "), p.Remedy)
	}
	return out.Flush()
}

// writeText needs the PCIe root of each HCA, by its name.
func (p Pool) writeText(out io.Writer, roots map[string]string) {
	fmt.Fprintf(out, "\nPool %s: %s\n", p.Name, p.summary())
	if p.NodeSelector != "" {
		fmt.Fprintf(out, "  as defined for nodes with %s\n", p.NodeSelector)
	}
	for _, hca := range p.HCAs {
		switch {
		case !p.PerHCA:
			fmt.Fprintf(out, "  + %s\n", hca)
		case roots[hca] != "":
			fmt.Fprintf(out, "  + %s: pcieRoot %s\n", hca, roots[hca])
		default:
			fmt.Fprintf(out, "  + %s: no pcieRoot, since sysfs has it below no PCIe root; a claim that matches on that cannot get it\n", hca)
		}
	}
	if p.Network != nil {
		for _, rail := range p.Network.Rails {
			fmt.Fprintf(out, "  %s: pods get one %s each on %s (%s), with an address of %s\n", rail.HCA, p.Network.Type, rail.Parent, rail.Address, rail.Block)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Env)) {
		fmt.Fprintf(out, "  containers get %s=%q\n", name, p.Env[name])
	}
	for _, rejection := range p.Rejected {
		fmt.Fprintf(out, "  - %s\n", rejection)
	}
	for _, u := range p.Unmatched {
		fmt.Fprintf(out, "  ? %s: %q matches nothing on this node\n", u.Selector, u.Name)
	}
}

func (p Pool) summary() string {
	if p.Empty != "" {
		return "EMPTY"
	}
	if p.Shares == 0 {
		return "LEFT OUT"
	}
	shares := fmt.Sprintf("%d shares", p.Shares)
	if p.PerHCA {
		shares += " on each HCA"
	}
	health := "healthy"
	if !p.Healthy {
		health = "UNHEALTHY"
	}
	parts := []string{shares}
	for _, change := range api.DefaultSettings.ChangesTo(p.Settings) {
		// The words for the shares tell of that key.
		if change.Key != "perHCA" {
			parts = append(parts, change.Key+" "+change.To)
		}
	}
	if p.Network != nil && p.Network.NoGIDView {
		parts = append(parts, "gidView false")
	}
	return strings.Join(append(parts, health), ", ")
}

func row(hca *HCA) []string {
	var layers, rates, states []string
	for _, port := range hca.Ports {
		rate, _, _ := strings.Cut(port.Rate, " (")
		rates = append(rates, rate)
		layers = append(layers, port.LinkLayer)
		states = append(states, strconv.Itoa(port.Number)+":"+port.State)
	}
	var nodes []string
	for _, node := range hca.Nodes {
		nodes = append(nodes, strings.TrimPrefix(node.Path, "/dev/infiniband/"))
	}
	numa := ""
	if hca.NUMANode != nil {
		numa = strconv.Itoa(*hca.NUMANode)
	}
	cells := []string{
		hca.Name,
		hca.FunctionType,
		hca.PCIAddress,
		strings.Trim(hca.VendorID+":"+hca.DeviceID, ":"),
		hca.Driver,
		strings.Join(hca.netdevNames(), ","),
		strings.Join(slices.Compact(layers), ","),
		strings.Join(slices.Compact(rates), ","),
		strings.Join(states, ","),
		numa,
		strings.Join(nodes, ","),
	}
	for i, cell := range cells {
		cells[i] = cmp.Or(cell, "-")
	}
	return cells
}
