package diagnosis

import (
	"fmt"
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// This file finds the NICs that a pool would take if they had an RDMA device. The selectors are right then.

// hardwareSelectors say which cards the admin means. The others also match NICs that nobody wants RDMA on.
var hardwareSelectors = []api.Selector{api.Vendors, api.DeviceIDs, api.Drivers, api.PCIAddresses}

func namesHardware(p *pool.Pool) bool {
	return slices.ContainsFunc(hardwareSelectors, func(s api.Selector) bool { return len(p.Selectors[s]) > 0 })
}

func matchingNICs(h *host.Host, p *pool.Pool) (nics []host.NIC) {
	for _, nic := range h.NICs {
		if p.WouldMatch(nic) {
			nics = append(nics, nic)
		}
	}
	return nics
}

func describeNICs(nics []host.NIC) string {
	listed := wording.ListFunc(len(nics), func(i int) string { return fmt.Sprintf("%s (%s)", nics[i].PCIAddress, nics[i].Driver) })
	return "a NIC that matches is there, but has no RDMA device: " + listed
}

func remedyForNICs(nics []host.NIC) string {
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
	return wording.List(remedies)
}

// nicProblems is for a pool that has other members. It leaves out a NIC whose module is loaded, since somebody has
// probably turned RDMA off there.
func (n *node) nicProblems(p *pool.Pool) []problem.Problem {
	if !namesHardware(p) {
		return nil
	}
	nics := slices.DeleteFunc(matchingNICs(n.Host, p), func(nic host.NIC) bool { return nic.ModuleLoaded })
	if len(nics) == 0 {
		return nil
	}
	return poolProblem(p, problem.ModuleMissing, "may lack a member: "+describeNICs(nics), remedyForNICs(nics)+", or put the NIC under exclude")
}
