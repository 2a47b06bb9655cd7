// Package diagnosis says what is wrong with a node's pools, why, and what to do about it. It does no I/O, and
// changes none of the decisions of package pool.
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

// node is a state under diagnosis.
type node struct {
	*pool.State
	names pool.Names
}

func newNode(state *pool.State) *node { return &node{State: state, names: pool.NamesOf(state.Host)} }

// Problems returns those of the host, of the Node's cordon, of each pool, and of the members' ports.
func Problems(state *pool.State) []problem.Problem {
	n := newNode(state)
	problems := slices.Concat(n.hostProblems(), n.cordonProblems())
	for i := range state.Pools {
		p := &state.Pools[i]
		if p.Empty != "" {
			problems = append(problems, poolProblem(p, problem.PoolEmpty, "is empty: "+WhyEmpty(state.Host, p), n.remedyForEmpty(p))...)
		} else {
			problems = append(problems, n.poolProblems(p)...)
		}
		problems = slices.Concat(problems, parentProblems(p), n.overlapProblems(p))
	}
	return slices.Concat(problems, n.disagreements(), n.undecidedProblems(), n.portProblems())
}

// poolProblems returns what is wrong with a pool that is not empty.
func (n *node) poolProblems(p *pool.Pool) []problem.Problem {
	problems := slices.Concat(healthProblems(p), madProblems(p), gidProblems(p), n.blockProblems(p), mixedProblems(p), n.nicProblems(p))
	problems = slices.Concat(problems, n.arpProblems(p), classProblems(p))
	for _, key := range []api.Selector{api.IfNames, api.RdmaDevices, pool.ExcludePrefix + api.IfNames, pool.ExcludePrefix + api.RdmaDevices} {
		if hints := n.hints(p, key); len(hints) > 0 {
			problems = append(problems, poolProblem(p, problem.LikelyTypo, fmt.Sprintf("has names in %s that match nothing", key), wording.List(hints))...)
		}
	}
	return problems
}

// poolProblem returns a list of one problem, whose message goes on from the pool's name.
func poolProblem(p *pool.Pool, reason, message, remedy string) []problem.Problem {
	return []problem.Problem{{Reason: reason, Pool: p.Name(), Message: "pool " + p.Name() + " " + message, Remedy: remedy}}
}

func madProblems(p *pool.Pool) []problem.Problem {
	isMAD := func(node host.Node) bool { return node.Access == api.AccessMAD }
	var without []string
	for _, hca := range p.HCAs {
		if hasInfiniBand(hca) && !slices.ContainsFunc(hca.Nodes, isMAD) {
			without = append(without, hca.Name)
		}
	}
	if len(without) == 0 || p.Access == api.AccessVerbs {
		return nil
	}
	return poolProblem(p, problem.ModuleMissing,
		fmt.Sprintf("has access %s, but there is no umad node for %s, so pods cannot query the fabric", p.Access, wording.List(without)),
		`run "modprobe ib_umad", or set access to verbs`)
}

func hasInfiniBand(hca *host.HCA) bool {
	return slices.ContainsFunc(hca.Ports, func(port host.Port) bool { return port.LinkLayer == "InfiniBand" })
}

// hostProblems leaves out what a node lacks, such as an HCA or a kernel module, if no pool is meant for it.
func (n *node) hostProblems() []problem.Problem {
	if len(n.Skipped) == 0 || len(n.Pools)+len(n.Undecided) > 0 {
		return n.Host.Problems
	}
	return slices.DeleteFunc(slices.Clone(n.Host.Problems), func(p problem.Problem) bool {
		return p.Reason != problem.NoSysfs && p.Reason != problem.ScanFailed
	})
}

func (n *node) undecidedProblems() []problem.Problem {
	if len(n.Undecided) == 0 {
		return nil
	}
	return []problem.Problem{{
		Reason:  problem.LabelsUnknown,
		Message: "the node's labels are not known, and they decide on " + wording.List(n.UndecidedNames()),
		Remedy:  "give inspect --node-labels; a running driver goes on as soon as it can read its Node",
	}}
}

func (n *node) cordonProblems() []problem.Problem {
	if len(n.UnmatchedCordons) == 0 {
		return nil
	}
	names := wording.ListFunc(len(n.UnmatchedCordons), func(i int) string { return fmt.Sprintf("%.80q", n.UnmatchedCordons[i]) })
	return []problem.Problem{{
		Reason:  problem.CordonUnmatched,
		Message: fmt.Sprintf("the Node's annotation %s names %s, which matches no HCA", api.Cordon, names),
		Remedy: "write RDMA devices, netdevs or PCI addresses in full, with no port and with commas between them; the RDMA devices here are " +
			wording.List(n.names[api.RdmaDevices]),
	}}
}
