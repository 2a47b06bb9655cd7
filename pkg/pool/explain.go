package pool

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
)

const uncordon = "take an HCA out of the Node's annotation " + api.Cordon

// whyEmpty returns why a pool offers nothing and what to do about it, or two empty strings.
func (r *resolver) whyEmpty(p *Pool) (reason, remedy string) {
	switch {
	case r.Host.Exclusive:
		return "the RDMA namespace mode is exclusive", `set "options ib_core netns_mode=1" in /etc/modprobe.d, and reboot`
	case p.RdmaHcaMax == 0:
		return "rdmaHcaMax is absent or 0", "set it to the number of pods that may share the pool"
	case p.harm != "":
		return p.harm, chooseFreeRange
	case len(p.HCAs) > 0:
		return "", ""
	case len(p.Cordoned) > 0 && p.PerHCA:
		// Its devices stay, with a taint.
		return "", ""
	case len(p.Parentless) > 0:
		return wording.ListFunc(len(p.Parentless), func(i int) string { return withoutParent(p.Parentless[i]) }), giveParent
	case len(p.Cordoned) > 0:
		return "all its HCAs are cordoned", uncordon
	default:
		return r.whyNoMember(p)
	}
}

// progress says how far an HCA got through the checks.
func progress(r Rejection) int {
	order := slices.Concat(checkOrder, []api.Selector{isolatedCheck, excludePrefix, uverbsCheck, fixedCheck})
	return slices.IndexFunc(order, func(check api.Selector) bool { return strings.HasPrefix(string(r.Selector), string(check)) })
}

// whyNoMember speaks of the HCAs that got furthest through the checks, since they tell most.
func (r *resolver) whyNoMember(p *Pool) (reason, remedy string) {
	// An HCA that matches the selectors tells more than a NIC that does.
	passedSelectors := func(rejection Rejection) bool { return progress(rejection) >= len(checkOrder) }
	if nics := r.matchingNICs(p); len(nics) > 0 && !slices.ContainsFunc(p.Rejected, passedSelectors) {
		return explainNICs(nics)
	}
	if len(p.Rejected) == 0 {
		return "the host has no HCA", "load the adapter's RDMA module or, if this node needs none, give the pool a nodeSelector or optional: true"
	}
	nearest := slices.MaxFunc(p.Rejected, func(a, b Rejection) int { return progress(a) - progress(b) })
	var hcas, found []string
	for _, rejection := range p.Rejected {
		if progress(rejection) == progress(nearest) {
			hcas = append(hcas, rejection.HCA)
			found = append(found, rejection.Actual...)
		}
	}
	slices.Sort(found)
	found = slices.Compact(found)

	switch {
	case nearest.Selector == isolatedCheck:
		return fmt.Sprintf("all that match reach no other host: %s (%s)", wording.List(hcas), wording.List(found)),
			"check that the rails are there and have RoCE on; to share such a device all the same, name it in full in ifNames, rdmaDevices or pciAddresses"
	case strings.HasPrefix(string(nearest.Selector), excludePrefix):
		return "exclude leaves out all HCAs that match: " + wording.List(hcas), "take a value out of exclude"
	default:
		reason = fmt.Sprintf("%s wants %s, found %s (on %s)", nearest.Selector, wording.List(nearest.Wanted), wording.List(found), wording.List(hcas))
		return reason, r.remedy(p, nearest.Selector, found)
	}
}

// remedy says what to do about the check that has rejected the nearest HCAs, which have the values in found.
func (r *resolver) remedy(p *Pool, check api.Selector, found []string) string {
	hints := r.hints(p, check)
	withoutIPoIB := r.withoutIPoIB()
	switch {
	case check == uverbsCheck:
		return `run "modprobe ib_uverbs"`
	case check == fixedCheck:
		return "periodicUpdateInterval is 0, which freezes the members: raise it, or restart the driver"
	case check == api.Drivers:
		return "name the driver of the PCI function, not the RDMA module"
	case check == api.FunctionTypes && len(p.Selectors[check]) == 0:
		return "subfunctions and virtual devices join only through ifNames, rdmaDevices or functionTypes: name them there"
	case check == api.FunctionTypes && slices.Contains(p.Selectors[check], "vf") && slices.Contains(found, "pf"):
		return "a function counts as pf unless sysfs has its physfn link, and a VF inside a VM has none: there, select it by deviceIDs, or add pf"
	case len(hints) > 0:
		return wording.List(hints)
	case check == api.IfNames && len(withoutIPoIB) > 0:
		return fmt.Sprintf("the InfiniBand HCAs (%s) have no netdev without IPoIB: select them with linkTypes: [infiniband] or rdmaDevices, or load ib_ipoib",
			wording.List(withoutIPoIB))
	case check == api.IfNames && len(found) == 0:
		return "these HCAs have no netdev: select them with rdmaDevices or vendors"
	default:
		return fmt.Sprintf("put one of the values found in %s", check)
	}
}

func (r *resolver) withoutIPoIB() (hcas []string) {
	for _, c := range r.candidates {
		if hasInfiniBand(c.HCA) && len(c.Netdevs) == 0 && c.Isolated == "" {
			hcas = append(hcas, c.Name)
		}
	}
	return hcas
}
