package diagnosis

import (
	"fmt"
	"maps"
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// disagreements has a problem for each pool that gives something else than an earlier pool of the node, where a
// container with a share of both can have only one.
func (n *node) disagreements() (problems []problem.Problem) {
	type choice struct{ pool, value string }
	first := map[string]choice{}
	for i := range n.Pools {
		p := &n.Pools[i]
		choices := choicesOf(p)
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
			problems = append(problems, poolProblem(p, problem.PoolsDisagree,
				"gives "+wording.List(conflicts)+", so a pod of both pools gets one or the other",
				"give both pools the same, unless no pod takes shares of both")...)
		}
	}
	return problems
}

// choicesOf returns what a share gives, by the thing of which a container has only one.
func choicesOf(p *pool.Pool) map[string]string {
	if p.Empty != "" {
		return nil
	}
	choices := map[string]string{}
	for name, value := range p.Variables() {
		choices[name] = fmt.Sprintf("%.80q", value)
	}
	for _, rail := range p.Rails() {
		// NCCL looks for one family on all rails.
		choices["addresses of"] = "IPv4"
		if rail.Range.IsIPv6() {
			choices["addresses of"] = "IPv6"
		}
		choices["on "+rail.Parent.Netdev] = fmt.Sprintf("one %s in %s", p.Network.Type, rail.Block())
	}
	return choices
}
