package pool

import (
	"path"
	"slices"
	"strings"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
)

// The checks that can reject an HCA besides the selectors.
const (
	UverbsCheck   api.Selector = "uverbs"
	FixedCheck    api.Selector = "periodicUpdateInterval"
	IsolatedCheck              = report.IsolatedCheck
	CordonCheck                = report.CordonCheck
	// ExcludePrefix comes before the key of a selector under exclude.
	ExcludePrefix = report.ExcludePrefix
)

// Progress says how far a rejected HCA got through the checks. Only the order of two such numbers means something.
func (r Rejection) Progress() int {
	order := slices.Concat(checkOrder, []api.Selector{IsolatedCheck, ExcludePrefix, UverbsCheck, FixedCheck})
	return slices.IndexFunc(order, func(check api.Selector) bool { return strings.HasPrefix(string(r.Selector), string(check)) })
}

// PassedSelectors reports whether the HCA matches the selectors, and has failed a later check.
func (r Rejection) PassedSelectors() bool { return r.Progress() >= len(checkOrder) }

// WouldMatch reports whether a NIC would be a member, if it had an RDMA device.
func (p *Pool) WouldMatch(nic host.NIC) bool {
	asHCA := newCandidate(&host.HCA{Name: nic.LikelyName, Function: nic.Function, FunctionType: nic.FunctionType, Netdevs: nic.Netdevs})
	rejection, _ := asHCA.check(p.Pool)
	// That is the last check, so the NIC has passed all others.
	return rejection.Selector == UverbsCheck
}

// namingSelectors are those whose values are the names of single devices.
var namingSelectors = []api.Selector{api.IfNames, api.RdmaDevices, api.PCIAddresses}

// checkOrder has the selectors that name devices first, as they make the most telling rejections.
var checkOrder = []api.Selector{api.IfNames, api.RdmaDevices, api.PCIAddresses,
	api.Vendors, api.DeviceIDs, api.Drivers, api.LinkTypes, api.FunctionTypes}

// candidate is an HCA with the values that each selector is compared with.
type candidate struct {
	*host.HCA
	values map[api.Selector][]string
}

func newCandidate(hca *host.HCA) candidate {
	var linkTypes []string
	for _, netdev := range hca.Netdevs {
		linkTypes = append(linkTypes, netdev.LinkType)
	}
	for _, port := range hca.Ports {
		linkTypes = append(linkTypes, map[string]string{"InfiniBand": "infiniband", "Ethernet": "ether"}[port.LinkLayer])
	}
	slices.Sort(linkTypes)
	known := func(values ...string) []string {
		return slices.DeleteFunc(values, func(v string) bool { return v == "" })
	}
	return candidate{hca, map[api.Selector][]string{
		api.IfNames:       hca.NetdevNames(host.RoleOwn, host.RoleStacked),
		api.RdmaDevices:   {hca.Name},
		api.PCIAddresses:  known(hca.PCIAddress),
		api.Vendors:       known(hca.VendorID),
		api.DeviceIDs:     known(hca.DeviceID),
		api.Drivers:       known(hca.Driver),
		api.LinkTypes:     known(slices.Compact(linkTypes)...),
		api.FunctionTypes: {hca.FunctionType},
	}}
}

func (c candidate) check(spec api.Pool) (rejection Rejection, rejected bool) {
	selectors := spec.Selectors
	for _, selector := range checkOrder {
		wanted := selectors[selector]
		actual := c.values[selector]
		if len(wanted) > 0 && !slices.ContainsFunc(wanted, func(w string) bool { return matches(selector, w, actual) }) {
			return Rejection{c.Name, selector, wanted, actual}, true
		}
	}
	// The original plugin never shared subfunctions or virtual devices, and a subfunction is often one pod's own.
	implied := []string{"pf", "vf"}
	if len(selectors) == 0 {
		implied = append(implied, "virtual")
	}
	named := len(selectors[api.IfNames])+len(selectors[api.RdmaDevices])+len(selectors[api.FunctionTypes]) > 0
	if !named && !slices.Contains(implied, c.FunctionType) {
		return Rejection{c.Name, api.FunctionTypes, implied, c.values[api.FunctionTypes]}, true
	}
	if c.Isolated != "" && !c.isNamedInFull(selectors) {
		return Rejection{c.Name, IsolatedCheck, []string{"a device that reaches other hosts"}, []string{c.Isolated}}, true
	}
	for _, selector := range checkOrder {
		actual := c.values[selector]
		if i := slices.IndexFunc(spec.Exclude[selector], func(w string) bool { return matches(selector, w, actual) }); i >= 0 {
			return Rejection{c.Name, ExcludePrefix + selector, spec.Exclude[selector][i : i+1], actual}, true
		}
	}
	if len(c.Nodes) == 0 {
		return Rejection{c.Name, UverbsCheck, []string{"a node in /dev/infiniband"}, nil}, true
	}
	return Rejection{}, false
}

// isNamedInFull is false for a glob. One such as mlx5_* is meant for the rails, and matches the other devices too.
func (c candidate) isNamedInFull(selectors api.Selectors) bool {
	for _, selector := range namingSelectors {
		if slices.ContainsFunc(c.values[selector], func(name string) bool { return slices.Contains(selectors[selector], name) }) {
			return true
		}
	}
	return false
}

func matches(selector api.Selector, wanted string, actual []string) bool {
	return slices.ContainsFunc(actual, func(value string) bool {
		switch selector {
		case api.IfNames, api.RdmaDevices:
			matched, _ := path.Match(wanted, value) // A malformed glob can still be a name.
			return matched || wanted == value
		case api.Drivers: // As for modprobe, a dash is an underscore.
			return strings.EqualFold(strings.ReplaceAll(wanted, "-", "_"), strings.ReplaceAll(value, "-", "_"))
		default:
			return wanted == value
		}
	})
}
