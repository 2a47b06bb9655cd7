package cli

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/fabric"
	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
)

// checkResult is a stable format.
type checkResult struct {
	Results []portResult         `json:"results"`
	Rails   []fabric.RailFault   `json:"rails,omitempty"`
	Seed    uint64               `json:"seed"`
	Lacking []cluster.Permission `json:"lacking,omitempty"`
}

type portResult struct {
	Pool string `json:"pool"`
	fabric.Result
}

func (o *checkOptions) printPorts(results []fabric.Result, faults []fabric.RailFault, took time.Duration) error {
	if o.forPrograms() {
		all := checkResult{Rails: faults, Seed: o.Seed, Lacking: o.client.Lacking()}
		for _, r := range results {
			all.Results = append(all.Results, portResult{o.Pool, r})
		}
		return printObject(&o.common, all)
	}
	o.warnOfPermissions()
	rows := [][]string{o.portRow("NODE", "HCA", "VERDICT", "SEND Gb/s", "RECEIVE Gb/s", "CAUSE")}
	rows = append(rows, o.faultRows(faults)...)
	rows = append(rows, o.portRows(results)...)
	if len(rows) > 1 {
		if err := o.printTable(rows); err != nil {
			return err
		}
	}
	var passed, ports int
	nodes := sets.New[string]()
	for _, r := range results {
		nodes.Insert(r.Node)
		if r.HCA != "" {
			ports++
		}
		if r.Verdict == fabric.OK {
			passed++
		}
	}
	onNodes := fmt.Sprint(nodes.Len(), " nodes")
	if nodes.Len() == 1 {
		onNodes = "1 node"
	}
	_, err := fmt.Fprintf(o.Out, "%d of %d ports passed, on %s, in %.0f s, with --seed %d.\n", passed, ports, onNodes, took.Seconds(), o.Seed)
	return err
}

// faultRows has one row for the same fault of the same nodes on several rails, as when one switch has all their ports.
func (o *checkOptions) faultRows(faults []fabric.RailFault) (rows [][]string) {
	for len(faults) > 0 {
		first := faults[0]
		nodes := sets.New(first.Nodes...)
		var hcas []string
		faults = slices.DeleteFunc(slices.Clone(faults), func(f fabric.RailFault) bool {
			isAlike := f.Cause == first.Cause && nodes.Equal(sets.New(f.Nodes...))
			if isAlike {
				hcas = append(hcas, f.HCA)
			}
			return isAlike
		})
		names := slices.SortedFunc(slices.Values(first.Nodes), wording.CompareNames)
		cause := fmt.Sprintf("%d of the %d ports of this rail: %s", len(names), first.Ports, first.Cause)
		if 2*len(names) <= first.Ports {
			cause += " (" + wording.List(names) + ")"
		}
		rows = append(rows, o.portRow(fmt.Sprint(len(names), " nodes"), strings.Join(hcas, ","), string(first.Verdict), "", "", cause))
	}
	return rows
}

func (o *checkOptions) portRow(node, hca, verdict, send, receive, cause string) []string {
	if o.Bandwidth {
		return []string{node, hca, verdict, send, receive, cause}
	}
	return []string{node, hca, verdict, cause}
}

// portRows has a row for each port of which there is something to say, and one for all that are untested for one cause.
// With -o wide, it has one for every port.
func (o *checkOptions) portRows(results []fabric.Result) (rows [][]string) {
	var causes []string
	untested := map[string][]fabric.Result{}
	for _, r := range results {
		switch {
		case o.output != "wide" && r.Verdict == fabric.Untested:
			if untested[r.Cause] == nil {
				causes = append(causes, r.Cause)
			}
			untested[r.Cause] = append(untested[r.Cause], r)
		case o.output == "wide", o.Bandwidth && r.SendGbps+r.ReceiveGbps > 0, r.Cause != "" && !r.WithRail:
			rows = append(rows, o.portRow(r.Node, portName(r), string(r.Verdict), rate(r.SendGbps), rate(r.ReceiveGbps), r.Cause))
		}
	}
	for _, cause := range causes {
		nodes := briefly(untested[cause], func(r fabric.Result) string { return r.Node })
		rows = append(rows, o.portRow(nodes, briefly(untested[cause], portName), string(fabric.Untested), "", "", cause))
	}
	return rows
}

// portName leaves out the number 1, since most HCAs have one port.
func portName(r fabric.Result) string {
	if r.Port > 1 {
		return fmt.Sprint(r.HCA, ":", r.Port)
	}
	return r.HCA
}

func rate(gbps float64) string {
	if gbps == 0 {
		return ""
	}
	return fmt.Sprintf("%.3g", gbps)
}

// briefly lists the different names of some results, so that they fit in a column.
func briefly(results []fabric.Result, nameOf func(fabric.Result) string) string {
	var names []string
	for _, r := range results {
		if name := nameOf(r); name != "" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	switch names = slices.Compact(names); len(names) {
	case 0:
		return ""
	case 1:
		return names[0]
	case 2:
		return names[0] + "," + names[1]
	default:
		return fmt.Sprintf("%s and %d more", names[0], len(names)-1)
	}
}
