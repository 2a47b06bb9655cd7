package diagnosis

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// This file finds the members that do not belong in one share with the others, and the selector that parts them.

const takesAll = "and NCCL takes all that it finds"

// fabrics are the kinds of network that cannot talk to one another, and the selector that takes each alone.
// Where two weigh the same, the earlier one counts as the one that the pool is meant for.
var fabrics = []struct{ name, selector string }{
	{"EFA", "drivers: [efa]"},
	{"InfiniBand", "linkTypes: [infiniband]"},
	{"Ethernet", "linkTypes: [ether]"},
}

func mixedProblems(p *pool.Pool) []problem.Problem {
	problems, main := fabricProblems(p)
	// A claim on a perHCA pool gets one HCA, and can choose it by its attributes.
	if p.PerHCA {
		return problems
	}
	// Where rates tell the odd HCAs, their vendor would only name them a second time.
	odd := rateProblems(p, main)
	if len(odd) == 0 {
		odd = vendorProblems(p, main)
	}
	return slices.Concat(problems, odd, functionProblems(p))
}

func carriesTraffic(port host.Port) bool { return port.Active() && !port.NoGID }

// weight says how likely it is that some HCAs are those that a pool is meant for.
type weight struct {
	// gigabits and links count only what can carry traffic.
	gigabits    float64
	links, hcas int
}

// weigh counts a link once, however many VFs and subfunctions share it.
func weigh(hcas []*host.HCA) weight {
	links := map[portKey]float64{}
	for _, hca := range hcas {
		for _, port := range hca.Ports {
			if carriesTraffic(port) {
				links[portKey{cmp.Or(hca.PhysicalFunction, hca.PCIAddress, hca.Name), port.Number}] = port.Gigabits()
			}
		}
	}
	w := weight{links: len(links), hcas: len(hcas)}
	for _, gigabits := range links {
		w.gigabits += gigabits
	}
	return w
}

func (w weight) exceeds(other weight) bool {
	return cmp.Or(cmp.Compare(w.gigabits, other.gigabits), cmp.Compare(w.links, other.links), cmp.Compare(w.hcas, other.hcas)) > 0
}

func fabricOf(hca *host.HCA) string {
	if hca.Driver == "efa" {
		return "EFA"
	}
	return host.Common(hca.Ports, func(port host.Port) string { return port.LinkLayer })
}

// fabricProblems names the HCAs that are not on the fabric that can carry the most. It also returns those that are.
func fabricProblems(p *pool.Pool) ([]problem.Problem, []*host.HCA) {
	on := map[string][]*host.HCA{}
	for _, hca := range p.HCAs {
		on[fabricOf(hca)] = append(on[fabricOf(hca)], hca)
	}
	main := fabrics[0]
	for _, fabric := range fabrics {
		if weigh(on[fabric.name]).exceeds(weigh(on[main.name])) {
			main = fabric
		}
	}
	var odd []string
	for _, fabric := range fabrics {
		if fabric != main && len(on[fabric.name]) > 0 {
			odd = append(odd, fmt.Sprintf("%s (%s)", listHCAs(on[fabric.name]), fabric.name))
		}
	}
	if len(odd) == 0 {
		return nil, on[main.name]
	}
	return poolProblem(p, problem.MixedFabrics,
		fmt.Sprintf("mixes fabrics: beside its %s HCAs it has %s, %s", main.name, wording.List(odd), takesAll),
		addSelector(main.selector)), on[main.name]
}

// rateProblems names those of some HCAs whose model has another rate than the rails, such as a front-end NIC.
// An HCA counts with the best rate of its model, since one that is slower than that has a problem of its own.
func rateProblems(p *pool.Pool, hcas []*host.HCA) []problem.Problem {
	best := bestRates(p)
	at := map[float64][]*host.HCA{}
	for _, hca := range hcas {
		i := slices.IndexFunc(hca.Ports, carriesTraffic)
		if i < 0 || hca.DeviceID == "" {
			continue
		}
		if rate := best[modelOf(hca, hca.Ports[i])]; rate > 0 {
			at[rate] = append(at[rate], hca)
		}
	}
	if len(at) < 2 {
		return nil
	}
	rates := slices.Sorted(maps.Keys(at))
	main := rates[0]
	for _, rate := range rates {
		if weigh(at[rate]).gigabits >= weigh(at[main]).gigabits {
			main = rate
		}
	}
	var odd, ids []string
	for _, rate := range rates {
		if rate != main {
			odd = append(odd, fmt.Sprintf("%s (%g Gb/s)", listHCAs(at[rate]), rate))
		}
	}
	for _, hca := range at[main] {
		ids = append(ids, strconv.Quote(hca.DeviceID))
	}
	slices.Sort(ids)
	return poolProblem(p, problem.MixedRates,
		fmt.Sprintf("mixes rates: beside its HCAs of %g Gb/s it has %s, %s", main, wording.List(odd), takesAll),
		fmt.Sprintf("add deviceIDs: [%s] to its selectors, or put the odd ones under exclude", wording.List(slices.Compact(ids))))
}

// vendorProblems names those of some HCAs that are not of the rails' vendor. Vendors differ in their congestion control
// and in how they recover from loss, so such an HCA is nearly always on another network, whatever its rate.
func vendorProblems(p *pool.Pool, hcas []*host.HCA) []problem.Problem {
	of := map[string][]*host.HCA{}
	for _, hca := range hcas {
		if hca.VendorID != "" {
			of[hca.VendorID] = append(of[hca.VendorID], hca)
		}
	}
	if len(of) < 2 {
		return nil
	}
	// A rate that is not known would count as none, and so make the front-end NIC look like the rail.
	weighVendor := func(vendor string) weight {
		w := weigh(of[vendor])
		if slices.ContainsFunc(hcas, hasUnknownRate) {
			w.gigabits = 0
		}
		return w
	}
	vendors := slices.Sorted(maps.Keys(of))
	main := vendors[0]
	for _, vendor := range vendors {
		if weighVendor(vendor).exceeds(weighVendor(main)) {
			main = vendor
		}
	}
	describe := func(vendor string) string {
		return fmt.Sprintf("%s (%s)", listHCAs(of[vendor]), cmp.Or(of[vendor][0].Driver, "vendor "+vendor))
	}
	odd := slices.DeleteFunc(vendors, func(vendor string) bool { return vendor == main })
	message := fmt.Sprintf("mixes vendors, whose HCAs cannot serve one job together: beside %s it has %s, %s",
		describe(main), wording.ListFunc(len(odd), func(i int) string { return describe(odd[i]) }), takesAll)
	return poolProblem(p, problem.MixedVendors, message, fmt.Sprintf("add vendors: [%q] to its selectors, or put the odd ones under exclude", main))
}

func hasUnknownRate(hca *host.HCA) bool {
	return slices.ContainsFunc(hca.Ports, func(port host.Port) bool { return carriesTraffic(port) && port.Gigabits() == 0 })
}

// functionProblems names the VFs and subfunctions whose PF is a member too. They all share its link.
func functionProblems(p *pool.Pool) []problem.Problem {
	parts := map[string][]*host.HCA{}
	for _, hca := range p.HCAs {
		switch {
		case hca.PhysicalFunction != "":
			parts[hca.PhysicalFunction] = append(parts[hca.PhysicalFunction], hca)
		case hca.FunctionType == "sf" && hca.PCIAddress != "":
			parts[hca.PCIAddress] = append(parts[hca.PCIAddress], hca)
		}
	}
	var odd []string
	for _, hca := range p.HCAs {
		if own := parts[hca.PCIAddress]; hca.FunctionType == "pf" && len(own) > 0 {
			odd = append(odd, fmt.Sprintf("%s (of %s)", listHCAs(own), hca.Name))
		}
	}
	if len(odd) == 0 {
		return nil
	}
	return poolProblem(p, problem.MixedFunctions,
		fmt.Sprintf("has a PF together with its own VFs or subfunctions, which share its link: %s, %s", wording.List(odd), takesAll),
		addSelector("functionTypes: [pf]"))
}

func addSelector(selector string) string {
	return fmt.Sprintf("add %q to its selectors, or put the odd ones under exclude", selector)
}

func listHCAs(hcas []*host.HCA) string {
	return wording.ListFunc(len(hcas), func(i int) string { return hcas[i].Name })
}
