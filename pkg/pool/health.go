package pool

import (
	"fmt"
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
)

// Healthy reports whether all that the pool should offer is fit for use.
func (p *Pool) Healthy() bool {
	if p.PerHCA && slices.ContainsFunc(p.HCAs, func(hca *host.HCA) bool { return p.Only(hca).Unhealthy() != "" }) {
		return false
	}
	if p.PerHCA && len(p.Parentless) > 0 {
		return false
	}
	return p.Empty == "" && len(p.HCAs) > 0 && p.Unhealthy() == ""
}

// Unhealthy says why the pool fails its minActiveHCAs or its requireActive, or returns "".
func (p *Pool) Unhealthy() string {
	if why := p.shortfall(); why != "" {
		return why
	}
	active, inactive := p.ports()
	if len(inactive) == 0 || p.RequireActive == api.RequireNone || p.RequireActive == api.RequireAny && active > 0 {
		return ""
	}
	return fmt.Sprintf("requireActive is %s, and %s", p.RequireActive, wording.List(inactive))
}

// shortfall says why the pool fails its minActiveHCAs, or returns "".
func (p *Pool) shortfall() string {
	if p.MinActiveHCAs == 0 {
		return p.inheritedFault
	}
	active := 0
	for _, hca := range p.HCAs {
		if slices.ContainsFunc(hca.Ports, p.countsAsActive) && p.downParent(hca) == "" {
			active++
		}
	}
	if active >= p.MinActiveHCAs {
		return ""
	}
	_, causes := p.ports()
	for _, hca := range p.HCAs {
		if !slices.ContainsFunc(hca.Ports, func(port host.Port) bool { return port.State != "" }) {
			causes = append(causes, "the state of "+hca.Name+" cannot be read")
		}
	}
	for _, hca := range p.Cordoned {
		causes = append(causes, hca.Name+" is cordoned")
	}
	for _, hca := range p.Parentless {
		causes = append(causes, withoutParent(hca))
	}
	if matched := len(p.Matched()) + len(p.Lost); matched < p.MinActiveHCAs {
		causes = append(causes, fmt.Sprintf("the pool matches only %d", matched))
	}
	return fmt.Sprintf("minActiveHCAs is %d, and the HCAs with an ACTIVE port are %d: %s", p.MinActiveHCAs, active, wording.List(causes))
}

// ports counts the ports that count as ACTIVE, and describes the others. One whose state cannot be read is neither.
func (p *Pool) ports() (active int, inactive []string) {
	for _, id := range p.Lost {
		inactive = append(inactive, id+" is gone")
	}
	for _, hca := range p.HCAs {
		for _, port := range hca.Ports {
			if fault := p.portFault(port); fault != "" {
				inactive = append(inactive, fmt.Sprintf("%s port %d %s", hca.Name, port.Number, fault))
			} else if parent := p.downParent(hca); parent != "" {
				inactive = append(inactive, fmt.Sprintf("%s's parent %s is down", hca.Name, parent))
			} else if port.Active() {
				active++
			}
		}
	}
	return active, inactive
}

func (p *Pool) countsAsActive(port host.Port) bool { return port.Active() && p.portFault(port) == "" }

// portFault says why a port counts as not ACTIVE for the pool, or returns "". Flaps come first, so that the words
// stay the same while the port comes and goes.
func (p *Pool) portFault(port host.Port) string {
	rate := port.Gigabits()
	switch {
	case p.MaxFlaps != nil && port.Flaps > *p.MaxFlaps:
		return wentDownMoreThan(*p.MaxFlaps) + ", which is past maxFlaps"
	case port.State == "":
		return ""
	case !port.Active():
		return "is " + port.State
	case rate > 0 && rate < float64(p.MinRate):
		return fmt.Sprintf("runs at %g Gb/s, below minRate", rate)
	default:
		return ""
	}
}
