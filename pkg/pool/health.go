package pool

import (
	"cmp"
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
)

// Healthy reports whether all that the pool should offer is fit for use.
func (p *Pool) Healthy() bool {
	if p.PerHCA && slices.ContainsFunc(p.Parentless, p.IsUnhealthyAlone) {
		return false
	}
	if p.PerHCA && slices.ContainsFunc(p.HCAs, p.IsUnhealthyAlone) {
		return false
	}
	return p.Empty == "" && len(p.HCAs) > 0 && !p.Unhealthy()
}

// IsUnhealthyAlone judges one HCA of a perHCA pool.
func (p *Pool) IsUnhealthyAlone(hca *host.HCA) bool { return p.Only(hca).Unhealthy() }

// Unhealthy reports whether the pool fails its minActiveHCAs or its requireActive.
func (p *Pool) Unhealthy() bool {
	return p.IsParentlessPart() || p.Whole().HasTooFewActiveHCAs() || p.failsRequireActive()
}

// Whole returns the pool that Only has made this one from, or else this one.
func (p *Pool) Whole() *Pool { return cmp.Or(p.PartOf, p) }

// IsParentlessPart reports whether Only has made this pool for an HCA on which pods can get no interface.
func (p *Pool) IsParentlessPart() bool {
	return p.PartOf != nil && slices.Contains(p.PartOf.Parentless, p.HCAs[0])
}

// HasTooFewActiveHCAs reports whether the pool fails its minActiveHCAs.
func (p *Pool) HasTooFewActiveHCAs() bool {
	return p.MinActiveHCAs > 0 && p.ActiveHCAs() < p.MinActiveHCAs
}

// ActiveHCAs counts the members that have a port which counts as ACTIVE.
func (p *Pool) ActiveHCAs() (active int) {
	for _, hca := range p.HCAs {
		if slices.ContainsFunc(hca.Ports, func(port host.Port) bool { return p.Judge(hca, port) == PortActive }) {
			active++
		}
	}
	return active
}

func (p *Pool) failsRequireActive() bool {
	anyActive := false
	anyInactive := len(p.Lost) > 0
	for _, hca := range p.HCAs {
		for _, port := range hca.Ports {
			switch p.Judge(hca, port) {
			case PortActive:
				anyActive = true
			case PortUnreadable:
			default:
				anyInactive = true
			}
		}
	}
	switch p.RequireActive {
	case api.RequireNone:
		return false
	case api.RequireAny:
		return anyInactive && !anyActive
	default:
		return anyInactive
	}
}

// PortVerdict is what a port counts as in a pool.
type PortVerdict int

// The verdicts. A port whose state cannot be read counts neither for its pool nor against it.
const (
	PortActive PortVerdict = iota
	PortUnreadable
	PortFlapping
	PortNotActive
	PortSlow
	PortParentDown
)

// Judge returns the verdict on a member's port. Flaps come first, so that it stays the same while the port comes and goes.
func (p *Pool) Judge(hca *host.HCA, port host.Port) PortVerdict {
	rate := port.Gigabits()
	switch {
	case p.MaxFlaps != nil && port.Flaps > *p.MaxFlaps:
		return PortFlapping
	case port.State != "" && !port.Active():
		return PortNotActive
	case port.Active() && rate > 0 && rate < float64(p.MinRate):
		return PortSlow
	case p.DownParent(hca) != "":
		return PortParentDown
	case port.Active():
		return PortActive
	default:
		return PortUnreadable
	}
}
