package fabric

import (
	"fmt"
	"slices"
)

// ToCordon returns a result of each HCA that should be taken out of service, and says why it spares others that have
// failed. isCordoned tells the HCAs that are out of service already.
func ToCordon(results []Result, isCordoned func(node, hca string) bool) (chosen []Result, spared []string) {
	isFailed := func(r Result) bool { return r.Verdict == Failed }
	if failed := filter(results, isFailed); len(failed) > 1 && 10*len(failed) > len(results) {
		return nil, []string{fmt.Sprintf("nothing is cordoned: %d of %d ports have failed, and so many mostly have one cause outside the nodes.", len(failed), len(results))}
	}
	for _, ofNode := range groupBy(results, func(r Result) string { return r.Node }) {
		hcas := groupBy(ofNode, func(r Result) string { return r.HCA })
		var failed []Result
		out := 0
		for _, ports := range hcas {
			first := ports[0]
			switch {
			case isCordoned(first.Node, first.HCA):
				out++
			case len(filter(ports, isFailed)) == len(ports):
				failed = append(failed, first)
			case slices.ContainsFunc(ports, isFailed):
				spared = append(spared, fmt.Sprintf("%s of %s is not cordoned, since another of its ports has not failed.", first.HCA, first.Node))
			}
		}
		if len(failed) > 0 && len(hcas) > 1 && len(failed)+out == len(hcas) {
			spared = append(spared, fmt.Sprintf("no further HCA of %s is cordoned, since none would be left, and so the cause is likely the node's.", ofNode[0].Node))
			continue
		}
		chosen = append(chosen, failed...)
	}
	return chosen, spared
}
