package why

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/cmd/kubectl-rdma/internal/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/brief"
)

// nearestFirst orders the causes by how near a node is to taking the pod. The first that holds anywhere is the answer.
var nearestFirst = []Cause{Full, Cordoned, Unhealthy, Empty, Impossible, NotOffered}

// verdict is why one node does not take the pod. The zero value says that it has room.
type verdict struct {
	cause  Cause
	pool   string
	detail string
	// remedy is set where the cause alone does not tell it.
	remedy string
}

// judge tries the pod on each node that it may run on.
func (q *inquiry) judge(v *cluster.View, use *cluster.Use, needs []need) Answer {
	byLimits := !slices.ContainsFunc(needs, func(n need) bool { return !n[0].byLimit })
	if !v.SeesSlices && (!byLimits || !v.SeesNodes || v.ServesLimits(needs[0][0].pool)) {
		return q.cannotTell("you may not read what the nodes offer")
	}
	offers := map[string][]*cluster.Offer{}
	for _, offer := range v.Offers {
		offers[offer.Node] = append(offers[offer.Node], offer)
	}
	nodes := slices.Sorted(maps.Keys(offers))
	if v.SeesNodes {
		nodes = slices.DeleteFunc(slices.Sorted(maps.Keys(v.Nodes)), func(name string) bool { return !q.mayRunOn(v.Nodes[name]) })
		if len(nodes) == 0 {
			return q.leftToScheduler("no node fits its nodeSelector, affinity and tolerations")
		}
	}
	if q.tie != nil {
		nodes = []string{q.tie.node}
	}

	nodesOf := map[verdict][]string{}
	blind := false
	for _, node := range nodes {
		t := q.newTrial(v, node, offers[node])
		found := t.meet(needs)
		nodesOf[found] = append(nodesOf[found], node)
		blind = blind || found.cause == "" && slices.ContainsFunc(t.tried, func(through string) bool { return !use.Seen[through] })
	}
	switch {
	case blind:
		return q.cannotTell("the pool is healthy and large enough, so it may be full, but you may not read who holds it")
	case len(nodesOf[verdict{}]) > 0:
		return q.hasRoom(nodesOf, needs)
	case len(nodesOf) == 0:
		return q.blocked(map[verdict][]string{{cause: NotOffered, pool: needs[0][0].name()}: nil})
	default:
		return q.blocked(nodesOf)
	}
}

func (q *inquiry) mayRunOn(node *corev1.Node) bool {
	keepsOff := func(taint *corev1.Taint) bool { return taint.Effect != corev1.TaintEffectPreferNoSchedule }
	_, tainted := scheduling.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, q.pod.Spec.Tolerations, keepsOff, true)
	// The API server has checked the affinity, so it cannot be malformed.
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(q.pod).Match(node)
	return matches && !tainted
}

func (q *inquiry) hasRoom(nodesOf map[verdict][]string, needs []need) Answer {
	answer := q.leftToScheduler("the shares that it needs are free on " + brief.List(nodesOf[verdict{}]))
	delete(nodesOf, verdict{})
	answer.Details = append(details(nodesOf), answer.Details...)
	if slices.ContainsFunc(needs, func(n need) bool { return n[0].narrowed }) {
		answer.Cause = Unknown
		answer.Summary = q.subject() + " waits, though its pool has room. Its claim has selectors or constraints, which this command does not evaluate."
		answer.Remedy = `compare them with the attributes in "kubectl get resourceslices -o yaml", and read what the scheduler says.`
	}
	return answer
}

func sorted(nodesOf map[verdict][]string) []verdict {
	return slices.SortedFunc(maps.Keys(nodesOf), func(a, b verdict) int {
		return cmp.Or(slices.Index(nearestFirst, a.cause)-slices.Index(nearestFirst, b.cause), slices.Compare(nodesOf[a], nodesOf[b]))
	})
}

func details(nodesOf map[verdict][]string) (lines []string) {
	const most = 12
	verdicts := sorted(nodesOf)
	for _, found := range verdicts[:min(len(verdicts), most)] {
		if len(nodesOf[found]) > 0 {
			lines = append(lines, fmt.Sprintf("On %s: %s %s.", brief.List(nodesOf[found]), found.pool, found.detail))
		}
	}
	if len(verdicts) > most {
		lines = append(lines, `"kubectl rdma status" shows the other nodes.`)
	}
	return lines
}

func (q *inquiry) blocked(nodesOf map[verdict][]string) Answer {
	nearest := sorted(nodesOf)[0]
	node := "NODE"
	if len(nodesOf[nearest]) > 0 {
		node = nodesOf[nearest][0]
	}
	inspect := fmt.Sprintf(`run "kubectl rdma inspect %s", which`, node)
	wording := map[Cause]struct{ state, remedy string }{
		Full:       {"is full", fmt.Sprintf(`wait, end one of the pods in "kubectl rdma pods -A %s", or have an admin raise rdmaHcaMax.`, nearest.pool)},
		Cordoned:   {"is cordoned", fmt.Sprintf(`when the HCAs are fit again, run "kubectl rdma uncordon %s".`, node)},
		Unhealthy:  {"is unhealthy", inspect + " names the ports that are down."},
		Empty:      {"is empty", inspect + " says why no HCA is in the pool."},
		Impossible: {"can never give what it asks for", "ask for less, and create the pod again."},
		NotOffered: {"is on no node that it may run on", "check the pod's nodeSelector and tolerations, the pool's nodeSelector, and that the driver runs there. A new pool can take a minute to appear."},
	}[nearest.cause]
	answer := Answer{
		Cause:   nearest.cause,
		Summary: fmt.Sprintf("%s waits for RDMA: %s %s.", q.subject(), nearest.pool, wording.state),
		Details: details(nodesOf),
		Remedy:  cmp.Or(nearest.remedy, wording.remedy),
	}
	if nearest.cause != Empty && nearest.cause != Unhealthy {
		return answer
	}
	if fault, found := q.report(node).Fault(nearest.pool); found {
		answer.Details = append(answer.Details, fmt.Sprintf("The driver on %s says: %s.", node, fault.Message))
		answer.Remedy = fmt.Sprintf(`as an admin, %s. "kubectl rdma inspect %s" shows more.`, strings.TrimSuffix(fault.Remedy, "."), node)
	}
	return answer
}
