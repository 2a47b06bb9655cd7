package diagnosis

import (
	"fmt"
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// WhyUnhealthy says why a pool fails its minActiveHCAs or its requireActive, or returns "".
func WhyUnhealthy(p *pool.Pool) string {
	switch {
	case !p.Unhealthy():
		return ""
	case p.IsParentlessPart():
		return withoutParent(p.HCAs[0])
	case p.Whole().HasTooFewActiveHCAs():
		return whyTooFewActive(p.Whole())
	default:
		return fmt.Sprintf("requireActive is %s, and %s", p.RequireActive, wording.List(inactivePorts(p)))
	}
}

func whyTooFewActive(p *pool.Pool) string {
	causes := inactivePorts(p)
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
	return fmt.Sprintf("minActiveHCAs is %d, and the HCAs with an ACTIVE port are %d: %s", p.MinActiveHCAs, p.ActiveHCAs(), wording.List(causes))
}

// inactivePorts describes each port that counts against a pool.
func inactivePorts(p *pool.Pool) (inactive []string) {
	for _, id := range p.Lost {
		inactive = append(inactive, id+" is gone")
	}
	for _, hca := range p.HCAs {
		for _, port := range hca.Ports {
			name := fmt.Sprintf("%s port %d", hca.Name, port.Number)
			switch p.Judge(hca, port) {
			case pool.PortFlapping:
				inactive = append(inactive, name+" "+wentDownMoreThan(*p.MaxFlaps)+", which is past maxFlaps")
			case pool.PortNotActive:
				inactive = append(inactive, name+" is "+port.State)
			case pool.PortSlow:
				inactive = append(inactive, fmt.Sprintf("%s runs at %g Gb/s, below minRate", name, port.Gigabits()))
			case pool.PortParentDown:
				inactive = append(inactive, fmt.Sprintf("%s's parent %s is down", hca.Name, p.DownParent(hca)))
			}
		}
	}
	return inactive
}

func healthProblems(p *pool.Pool) (problems []problem.Problem) {
	if p.HasTooFewActiveHCAs() {
		return poolProblem(p, problem.PoolUnhealthy, "is unhealthy: "+whyTooFewActive(p), "bring the HCAs back, or lower minActiveHCAs")
	}
	fixPorts := "bring the ports up, or lower requireActive"
	if p.MinRate > 0 || p.MaxFlaps != nil {
		fixPorts = "repair the ports, or ask less with requireActive, minRate or maxFlaps"
	}
	if !p.PerHCA {
		if why := WhyUnhealthy(p); why != "" {
			return poolProblem(p, problem.PoolUnhealthy, "is unhealthy: "+why, fixPorts)
		}
		return nil
	}
	if len(p.HCAs) == 0 {
		return poolProblem(p, problem.PoolUnhealthy, "is unhealthy: all its HCAs are cordoned", uncordon)
	}
	for _, hca := range p.HCAs {
		if why := WhyUnhealthy(p.Only(hca)); why != "" {
			problems = append(problems, poolProblem(p, problem.PoolUnhealthy, "has an unhealthy HCA: "+why, fixPorts)...)
		}
	}
	return problems
}
