package diagnosis

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// This file finds what is wrong with the members' ports and links, also with those that are ACTIVE.

// toleratedFlaps is how often a link may go down within an hour before that is a problem. To change a cable takes one or two.
const toleratedFlaps = 2

// portKey names a port, by anything that tells its HCA from the others.
type portKey struct {
	hca    string
	number int
}

// portProblems names each fault once, however many pools have the HCA.
func (n *node) portProblems() (problems []problem.Problem) {
	slow := map[portKey]problem.Problem{}
	tolerated := map[*host.HCA]int{}
	for i := range n.Pools {
		p := &n.Pools[i]
		findSlowPorts(p, slow)
		for _, hca := range p.HCAs {
			if least, known := tolerated[hca]; !known || flapsToleratedBy(p) < least {
				tolerated[hca] = flapsToleratedBy(p)
			}
		}
	}
	for _, hca := range n.Members() {
		for _, port := range hca.Ports {
			if !port.Active() && port.State != "" {
				problems = append(problems, portProblem(problem.PortDown, hca, port, "is "+port.State, n.downRemedy(hca, port)))
			}
			if port.NoGID {
				problems = append(problems, noGIDProblem(hca, port))
			}
			if found, isSlow := slow[portKey{hca.ID, port.Number}]; isSlow {
				problems = append(problems, found)
			}
			if port.Flaps > tolerated[hca] {
				problems = append(problems, portProblem(problem.PortFlapping, hca, port, wentDownMoreThan(tolerated[hca]),
					"check the cable, the transceiver and the switch port; each flap counts for an hour"))
			}
		}
		problems = slices.Concat(problems, bondProblems(hca), pcieProblems(hca))
	}
	return problems
}

// portProblem returns a problem whose message goes on from the port's name.
func portProblem(reason string, hca *host.HCA, port host.Port, message, remedy string) problem.Problem {
	return problem.Problem{
		Reason:  reason,
		HCA:     hca.Name,
		Port:    port.Number,
		Message: fmt.Sprintf("port %d of %s %s", port.Number, hca.Name, message),
		Remedy:  remedy,
	}
}

func flapsToleratedBy(p *pool.Pool) int {
	if p.MaxFlaps == nil {
		return toleratedFlaps
	}
	return min(*p.MaxFlaps, toleratedFlaps)
}

// wentDownMoreThan has the bound and not the count, since a problem whose words change is logged and raised again.
func wentDownMoreThan(flaps int) string {
	switch flaps {
	case 0:
		return "went down within the last hour"
	case 1:
		return "went down more than once within the last hour"
	default:
		return fmt.Sprintf("went down more than %d times within the last hour", flaps)
	}
}

func (n *node) downRemedy(hca *host.HCA, port host.Port) string {
	pf, pfPort := n.portUnder(hca, port)
	switch {
	case pfPort.Active() && port.LinkLayer == "Ethernet":
		return fmt.Sprintf("it is a VF, and its PF %s is ACTIVE: set the VF's netdev up, and its representor if it has one, "+
			"and its link state with %s", pf.Name, linkStateCommand(pf))
	case pfPort.Active():
		return fmt.Sprintf("it is a VF, and its PF %s is ACTIVE: set the VF's link state with %s, give it a node and a port GUID "+
			"if they are not set, and check that the subnet manager has virtualization on", pf.Name, linkStateCommand(pf))
	case pfPort.State != "":
		return fmt.Sprintf("it is a VF, and its PF %s is %s too, so start there: %s", pf.Name, pfPort.State, physicalRemedy(pfPort))
	case hca.FunctionType == "vf":
		return "it is a VF, so check its link state and, on InfiniBand, its GUIDs; if its PF is down too, " + physicalRemedy(port)
	default:
		return physicalRemedy(port)
	}
}

func physicalRemedy(port host.Port) string {
	switch {
	case port.LinkLayer == "Ethernet":
		return "set its netdev up, and check the cable and the switch port"
	case port.State == "DOWN":
		return "check the cable and the switch port"
	default: // INIT or ARMED
		return "the link is up, so check that a subnet manager runs on the fabric"
	}
}

func linkStateCommand(pf *host.HCA) string {
	return fmt.Sprintf(`"ip link set %s vf N state auto"`, cmp.Or(pf.FirstNetdev(), "PF"))
}

// portUnder returns a VF's PF, and its port of the same number. The port is zero if either is not known.
func (n *node) portUnder(vf *host.HCA, port host.Port) (*host.HCA, host.Port) {
	if vf.PhysicalFunction == "" {
		return nil, host.Port{}
	}
	for _, pf := range n.Host.HCAs {
		i := slices.IndexFunc(pf.Ports, func(p host.Port) bool { return p.Number == port.Number })
		if pf.FunctionType == "pf" && pf.PCIAddress == vf.PhysicalFunction && i >= 0 {
			return &pf, pf.Ports[i]
		}
	}
	return nil, host.Port{}
}

func noGIDProblem(hca *host.HCA, port host.Port) problem.Problem {
	const noTraffic = "so it cannot carry RoCE traffic"
	if hca.FirstNetdev() == "" {
		return portProblem(problem.NoGID, hca, port, "is ACTIVE, but has no netdev and its GIDs are all zero, "+noTraffic,
			fmt.Sprintf("bring its netdev back from the pod or the namespace that has it, or put %s in exclude.rdmaDevices", hca.Name))
	}
	return portProblem(problem.NoGID, hca, port, "is ACTIVE, but its GIDs are all zero, "+noTraffic,
		fmt.Sprintf("give %s an address, or put %s in exclude.rdmaDevices; a standby member of a bond has no GIDs", hca.FirstNetdev(), hca.Name))
}

// model is what two ports must have in common for their rates to be compared. One card can be a rail on InfiniBand,
// and a slower storage link on Ethernet.
type model struct{ vendorID, deviceID, linkLayer string }

func modelOf(hca *host.HCA, port host.Port) model {
	return model{hca.VendorID, hca.DeviceID, port.LinkLayer}
}

// bestRates returns the highest rate of each model among the members. A port that is not ACTIVE reports a rate that
// means nothing.
func bestRates(p *pool.Pool) map[model]float64 {
	best := map[model]float64{}
	for _, hca := range p.HCAs {
		for _, port := range hca.Ports {
			if port.Active() {
				best[modelOf(hca, port)] = max(best[modelOf(hca, port)], port.Gigabits())
			}
		}
	}
	return best
}

// findSlowPorts adds a problem for each slow port of the pool that slow lacks.
func findSlowPorts(p *pool.Pool, slow map[portKey]problem.Problem) {
	const checkLink = "check the cable, the transceiver and the speed of the switch port"
	best := bestRates(p)
	for _, hca := range p.HCAs {
		for _, port := range hca.Ports {
			key := portKey{hca.ID, port.Number}
			rate := port.Gigabits()
			if _, known := slow[key]; known || !port.Active() || rate == 0 {
				continue
			}
			if others := best[modelOf(hca, port)]; rate < others && hca.DeviceID != "" {
				slow[key] = portProblem(problem.PortSlow, hca, port,
					fmt.Sprintf("runs at %g Gb/s, and another of the same device ID in pool %s at %g", rate, p.Name(), others),
					fmt.Sprintf(`%s; if it is not meant to be a rail, add "exclude: {rdmaDevices: [%s]}" to the pool`, checkLink, hca.Name))
			} else if rate < float64(p.MinRate) {
				slow[key] = portProblem(problem.PortSlow, hca, port,
					fmt.Sprintf("runs at %g Gb/s, and the minRate of pool %s is %d", rate, p.Name(), p.MinRate), checkLink+", or lower minRate")
			}
		}
	}
}

// bondProblems has none for an HCA with no ACTIVE port, since that is a problem already.
func bondProblems(hca *host.HCA) (problems []problem.Problem) {
	if !slices.ContainsFunc(hca.Ports, host.Port.Active) {
		return nil
	}
	for _, down := range hca.DownBondLinks {
		problems = append(problems, problem.Problem{
			Reason:  problem.BondLinkDown,
			HCA:     hca.Name,
			Message: fmt.Sprintf("%s is ACTIVE, but the link %s of its bond %s is down, so it has less bandwidth or no spare", hca.Name, down.Link, down.Bond),
			Remedy:  fmt.Sprintf("set %s up, and check its cable and its switch port", down.Link),
		})
	}
	return problems
}

func pcieProblems(hca *host.HCA) (problems []problem.Problem) {
	for _, link := range hca.PCIe {
		if !link.Degraded() {
			continue
		}
		subject := "the PCIe link of " + hca.Name
		if link.Device != hca.PCIAddress {
			subject = fmt.Sprintf("the PCIe link of the switch %s, above %s,", link.Device, hca.Name)
		}
		problems = append(problems, problem.Problem{
			Reason: problem.PCIeDegraded,
			HCA:    hca.Name,
			Message: fmt.Sprintf("%s runs at %g GT/s x%d, and both of its ends can do %g GT/s x%d",
				subject, link.Speed, link.Width, max(link.MaxSpeed, link.Speed), max(link.MaxWidth, link.Width)),
			Remedy: "seat the card and its riser again, and check the slot's settings in the BIOS",
		})
	}
	return problems
}
