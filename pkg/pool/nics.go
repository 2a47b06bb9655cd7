package pool

import (
	"fmt"
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/problem"
	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
)

// This file finds the NICs that a pool would take if they had an RDMA device. The selectors are right then.

// hardwareSelectors say which cards the admin means. The others also match NICs that nobody wants RDMA on.
var hardwareSelectors = []api.Selector{api.Vendors, api.DeviceIDs, api.Drivers, api.PCIAddresses}

func (r *resolver) matchingNICs(p *Pool) (nics []host.NIC) {
	for _, nic := range r.Host.NICs {
		asHCA := newCandidate(&host.HCA{Name: nic.LikelyName, Function: nic.Function, FunctionType: nic.FunctionType, Netdevs: nic.Netdevs})
		// That is the last check, so the NIC has passed all others.
		if rejection, _ := asHCA.check(p.Pool); rejection.Selector == uverbsCheck {
			nics = append(nics, nic)
		}
	}
	return nics
}

// explainNICs is for at least one NIC.
func explainNICs(nics []host.NIC) (reason, remedy string) {
	var remedies []string
	for _, nic := range nics {
		remedy := fmt.Sprintf(`run "modprobe %s"`, nic.Module)
		if nic.ModuleLoaded {
			remedy = fmt.Sprintf("%s is loaded, so turn RDMA on in the NIC's firmware or with devlink, and read the kernel's log", nic.Module)
		}
		if !slices.Contains(remedies, remedy) {
			remedies = append(remedies, remedy)
		}
	}
	listed := wording.ListFunc(len(nics), func(i int) string { return fmt.Sprintf("%s (%s)", nics[i].PCIAddress, nics[i].Driver) })
	return "a NIC that matches is there, but has no RDMA device: " + listed, wording.List(remedies)
}

// nicProblems is for a pool that has other members. It leaves out a NIC whose module is loaded, since somebody has
// probably turned RDMA off there.
func (r *resolver) nicProblems(p *Pool) []problem.Problem {
	if !slices.ContainsFunc(hardwareSelectors, func(s api.Selector) bool { return len(p.Selectors[s]) > 0 }) {
		return nil
	}
	nics := slices.DeleteFunc(r.matchingNICs(p), func(nic host.NIC) bool { return nic.ModuleLoaded })
	if len(nics) == 0 {
		return nil
	}
	reason, remedy := explainNICs(nics)
	return p.problem(problem.ModuleMissing, "may lack a member: "+reason, remedy+", or put the NIC under exclude")
}
