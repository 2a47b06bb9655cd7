package diagnosis

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
)

const uncordon = "take an HCA out of the Node's annotation " + api.Cordon

// WhyEmpty says why a pool of a host offers nothing, or returns "".
func WhyEmpty(h *host.Host, p *pool.Pool) string {
	switch p.Empty {
	case pool.RouteCovers:
		return fmt.Sprintf("a pod's route to %s over %s would cut it off from %s", p.Covered.Route, p.Covered.Rail.Parent.Netdev, p.Covered.Name)
	case pool.NeedsIPvlan:
		rails := p.RailsThatNeedIPvlan()
		links := wording.ListFunc(len(rails), func(i int) string { return fmt.Sprintf("%s on %s", rails[i].Parent.Prefix, rails[i].Parent.Netdev) })
		return fmt.Sprintf("a macvlan would get no traffic on a point-to-point rail (%s), where the switch sends only to the node's MAC address", links)
	case pool.NoParent:
		return wording.ListFunc(len(p.Parentless), func(i int) string { return withoutParent(p.Parentless[i]) })
	case pool.NoMember:
		return whyNoMember(h, p)
	default:
		return string(p.Empty)
	}
}

func (n *node) remedyForEmpty(p *pool.Pool) string {
	switch p.Empty {
	case pool.ExclusiveMode:
		return `set "options ib_core netns_mode=1" in /etc/modprobe.d, and reboot`
	case pool.NoShares:
		return "set it to the number of pods that may share the pool"
	case pool.RouteCovers:
		if p.Network.IsIPv6() {
			return narrowHosts
		}
		return chooseFreeRange
	case pool.NeedsIPvlan:
		return useIPvlan
	case pool.NoParent:
		return giveParent
	case pool.AllCordoned:
		return uncordon
	default:
		return n.remedyForNoMember(p)
	}
}

// WhySkipped says why a pool is not for the node.
func WhySkipped(state *pool.State, skipped pool.Skipped) string {
	if skipped.Optional != nil {
		return "it is optional, and " + whyNoMember(state.Host, skipped.Optional)
	}
	var misses []string
	for _, label := range skipped.MissingLabels {
		found := "no such label"
		if value, present := state.Node.Labels[label.Key]; present {
			found = strconv.Quote(value)
		}
		misses = append(misses, fmt.Sprintf("%s=%s (found %s)", label.Key, label.Value, found))
	}
	return "nodeSelector wants " + wording.List(misses)
}

// nearMiss is the HCAs that got furthest through a pool's checks, which tell most about why it has no member.
type nearMiss struct {
	check               api.Selector
	hcas, wanted, found []string
}

// nearMissOf is for a pool that has rejected an HCA.
func nearMissOf(p *pool.Pool) nearMiss {
	nearest := slices.MaxFunc(p.Rejected, func(a, b pool.Rejection) int { return a.Progress() - b.Progress() })
	miss := nearMiss{check: nearest.Selector, wanted: nearest.Wanted}
	for _, rejection := range p.Rejected {
		if rejection.Progress() == nearest.Progress() {
			miss.hcas = append(miss.hcas, rejection.HCA)
			miss.found = append(miss.found, rejection.Actual...)
		}
	}
	slices.Sort(miss.found)
	miss.found = slices.Compact(miss.found)
	return miss
}

func (m nearMiss) isExcluded() bool { return strings.HasPrefix(string(m.check), pool.ExcludePrefix) }

// nicsToBlame returns none if an HCA matches the selectors, since that tells more than a NIC that does. Beside
// adapters that are not served, a NIC is the node's ordinary one unless the pool asks for it.
func nicsToBlame(h *host.Host, p *pool.Pool) []host.NIC {
	if slices.ContainsFunc(p.Rejected, pool.Rejection.PassedSelectors) || h.Unserved != "" && !namesHardware(p) {
		return nil
	}
	return matchingNICs(h, p)
}

func whyNoMember(h *host.Host, p *pool.Pool) string {
	if nics := nicsToBlame(h, p); len(nics) > 0 {
		return describeNICs(nics)
	}
	if h.Unserved != "" {
		return "the host has no HCA, and its " + h.Unserved + " adapters are not served"
	}
	if len(p.Rejected) == 0 {
		return "the host has no HCA"
	}
	miss := nearMissOf(p)
	switch {
	case miss.check == pool.IsolatedCheck:
		return fmt.Sprintf("all that match reach no other host: %s (%s)", wording.List(miss.hcas), wording.List(miss.found))
	case miss.isExcluded():
		return "exclude leaves out all HCAs that match: " + wording.List(miss.hcas)
	default:
		return fmt.Sprintf("%s wants %s, found %s (on %s)", miss.check, wording.List(miss.wanted), wording.List(miss.found), wording.List(miss.hcas))
	}
}

func (n *node) remedyForNoMember(p *pool.Pool) string {
	if nics := nicsToBlame(n.Host, p); len(nics) > 0 {
		return remedyForNICs(nics)
	}
	if n.Host.Unserved != "" {
		return host.UnservedRemedy
	}
	if len(p.Rejected) == 0 {
		return "load the adapter's RDMA module or, if this node needs none, give the pool a nodeSelector or optional: true"
	}
	miss := nearMissOf(p)
	switch {
	case miss.check == pool.IsolatedCheck:
		return "check that the rails are there and have RoCE on; to share such a device all the same, name it in full in ifNames, rdmaDevices or pciAddresses"
	case miss.isExcluded():
		return "take a value out of exclude"
	default:
		return n.remedy(p, miss.check, miss.found)
	}
}

// remedy says what to do about the check that has rejected the nearest HCAs, which have the values in found.
func (n *node) remedy(p *pool.Pool, check api.Selector, found []string) string {
	hints := n.hints(p, check)
	withoutIPoIB := n.withoutIPoIB()
	switch {
	case check == pool.UverbsCheck:
		return `run "modprobe ib_uverbs"`
	case check == pool.FixedCheck:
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

func (n *node) withoutIPoIB() (hcas []string) {
	for _, hca := range n.Host.HCAs {
		if hasInfiniBand(&hca) && len(hca.Netdevs) == 0 && hca.Isolated == "" {
			hcas = append(hcas, hca.Name)
		}
	}
	return hcas
}
