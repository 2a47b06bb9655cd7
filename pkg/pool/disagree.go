package pool

import (
	"fmt"
	"maps"
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/internal/problem"
	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
)

// disagreements has a problem for each pool that gives something else than an earlier pool of the node, where a
// container with a share of both can have only one.
func (r *resolver) disagreements() (problems []problem.Problem) {
	type choice struct{ pool, value string }
	first := map[string]choice{}
	for i := range r.Pools {
		p := &r.Pools[i]
		choices := p.choices()
		var conflicts []string
		for _, subject := range slices.Sorted(maps.Keys(choices)) {
			earlier, taken := first[subject]
			if !taken {
				first[subject] = choice{p.Name(), choices[subject]}
			} else if earlier.value != choices[subject] {
				conflicts = append(conflicts, fmt.Sprintf("%s %s (%s gives %s)", subject, choices[subject], earlier.pool, earlier.value))
			}
		}
		if len(conflicts) > 0 {
			problems = append(problems, p.problem(problem.PoolsDisagree,
				"gives "+wording.List(conflicts)+", so a pod of both pools gets one or the other",
				"give both pools the same, unless no pod takes shares of both")...)
		}
	}
	return problems
}

// choices returns what a share gives, by the thing of which a container has only one.
func (p *Pool) choices() map[string]string {
	if p.Empty != "" {
		return nil
	}
	choices := map[string]string{}
	for name, value := range p.variables() {
		choices[name] = fmt.Sprintf("%.80q", value)
	}
	for _, rail := range p.Rails() {
		choices["on "+rail.Parent.Netdev] = fmt.Sprintf("one %s in %s", p.Network.Type, rail.block())
	}
	return choices
}
