package why

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
)

const (
	// timeForNodes bounds the answer's time where the search takes long on each of many nodes.
	timeForNodes = 20 * time.Second

	askForLess        = "ask for less, and create the pod again."
	compareAttributes = `compare the claim with the attributes in "kubectl get resourceslices -o yaml".`
)

// compareCauses orders verdicts by how near the node is to taking the pod. One with room comes first.
func compareCauses(a, b verdict) int {
	nearestFirst := []Cause{"", Unknown, Full, Cordoned, Unhealthy, Tainted, Empty, Impossible, NotOffered}
	return slices.Index(nearestFirst, a.cause) - slices.Index(nearestFirst, b.cause)
}

// explainUnscheduled is for a pod that has no node yet.
func (q *question) explainUnscheduled(ctx context.Context) (*Answer, error) {
	// The scheduler makes the claim for a limit itself.
	if says := q.schedulerSays(); isQuota(says) {
		return q.answer(Quota, "waits, because a quota refuses its claim", q.quotaRemedy(), says), nil
	}
	if closed := q.refusedAsClosed(q.schedulerSays()); closed != nil {
		return closed, nil
	}
	claims, early, err := q.readClaims(ctx)
	if early != nil || err != nil {
		return early, err
	}
	q.view, err = q.Read(ctx, cluster.Scope{ForAllocator: true})
	if err != nil {
		return nil, err
	}
	d := demand{limits: map[string]int{}}
	if early := q.addLimits(&d); early != nil {
		return early, nil
	}
	for _, claim := range claims {
		if early := q.addClaim(&d, claim); early != nil {
			return early, nil
		}
	}
	answer := q.tryNodes(ctx, d)
	// The scheduler's message does not name the claim that rules out the other nodes.
	if d.allocatedClaim != "" {
		detail := fmt.Sprintf("Its claim %s has its shares on %s, so it can run only there. To use other nodes, %s", d.allocatedClaim, d.node, claimForEachPod)
		answer.Details = append(answer.Details, detail)
	}
	return answer, ctx.Err()
}

func (q *question) tryNodes(ctx context.Context, d demand) *Answer {
	nodes := q.candidates(d)
	switch {
	case len(d.limits) == 0 && !d.hasRequests && d.allocatedClaim != "":
		return q.notRDMA("it has its shares", q.seeScheduler())
	case len(d.limits) == 0 && !d.hasRequests:
		return q.notRDMA("it needs no share of a pool", q.seeScheduler())
	case !q.view.SeesSlices && !q.view.SeesNodes:
		return q.cannotTell("you may not read what the nodes offer")
	case len(nodes) == 0 && q.view.SeesNodes:
		return q.notRDMA("no node fits its nodeSelector, affinity and tolerations", q.seeScheduler())
	case len(nodes) == 0:
		return q.answer(NotOffered, "waits for RDMA: no node offers a pool", "check that the driver runs.")
	}
	a := newAllocator(q.view)
	deadline := time.Now().Add(timeForNodes)
	nodesOf := map[verdict][]string{}
	for i, node := range nodes {
		found := q.tryNode(ctx, a, node, d)
		nodesOf[found] = append(nodesOf[found], node.Name)
		if untried := len(nodes) - i - 1; untried > 0 && time.Now().After(deadline) {
			answer := q.summarize(ctx, nodesOf)
			answer.Details = append(answer.Details, fmt.Sprintf("There was no time to try the other %d nodes.", untried))
			return answer
		}
	}
	return q.summarize(ctx, nodesOf)
}

// candidates returns the nodes that the pod may run on, by name. A user who may not list Nodes gets those with slices.
func (q *question) candidates(d demand) (nodes []*corev1.Node) {
	names := maps.Keys(q.view.Nodes)
	if !q.view.SeesNodes {
		names = maps.Keys(q.view.Slices)
	}
	for _, name := range slices.Sorted(names) {
		node := cmp.Or(q.view.Nodes[name], &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}})
		if name != "" && (d.node == "" || d.node == name) && (!q.view.SeesNodes || q.mayRunOn(node)) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

func (q *question) mayRunOn(node *corev1.Node) bool {
	keepsOff := func(taint *corev1.Taint) bool { return taint.Effect != corev1.TaintEffectPreferNoSchedule }
	_, tainted := scheduling.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, q.pod.Spec.Tolerations, keepsOff, true)
	// The API server has checked the affinity, so it cannot be malformed.
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(q.pod).Match(node)
	return matches && !tainted
}

// summarize answers with the cause on the node that is nearest to taking the pod.
func (q *question) summarize(ctx context.Context, nodesOf map[verdict][]string) *Answer {
	const mostLines = 12
	verdicts := slices.SortedFunc(maps.Keys(nodesOf), func(a, b verdict) int {
		return cmp.Or(compareCauses(a, b), slices.Compare(nodesOf[a], nodesOf[b]))
	})
	var details []string
	for _, found := range verdicts[:min(len(verdicts), mostLines)] {
		if found.cause != "" {
			details = append(details, fmt.Sprintf("On %s: %s %s.", wording.List(nodesOf[found]), found.pool, found.detail))
		}
	}
	if len(verdicts) > mostLines {
		details = append(details, `"kubectl rdma status" shows the other nodes.`)
	}

	nearest := verdicts[0]
	nodes := wording.List(nodesOf[nearest])
	switch {
	case nearest.cause == Unknown:
		return q.cannotTell(nearest.pool + " " + nearest.detail)
	case nearest.cause == "" && len(verdicts) == 1:
		return q.notRDMA("the shares that it needs are free on "+nodes, q.seeScheduler())
	case nearest.cause == "":
		// Either may be the one to mend: what keeps the pod off these nodes, or the pools of the others.
		return q.answer(Other, "waits: the shares that it needs are free on "+nodes+", but the scheduler has not put it there, and no other node can give them",
			"make room on another node, or "+q.seeScheduler(), details...)
	}
	node := nodesOf[nearest][0]
	state := map[Cause]string{
		Full:       "is full",
		Cordoned:   "is cordoned",
		Unhealthy:  "is unhealthy",
		Tainted:    "is tainted",
		Empty:      "is empty",
		Impossible: "can never give what it asks for",
		NotOffered: "is on no node that it may run on",
	}[nearest.cause]
	remedy := nearest.remedy
	if remedy == "" {
		remedy = q.remedyFor(ctx, nearest.cause, nearest.pool, node)
	}
	if nearest.remedy != "" && nearest.cause == NotOffered {
		state = nearest.detail
	}
	if nearest.remedy == "" && slices.Contains([]Cause{Empty, Unhealthy, NotOffered}, nearest.cause) && q.report(node) != nil {
		if fault, found := q.report(node).Fault(nearest.pool); found {
			details = append(details, fmt.Sprintf("The driver on %s says: %s.", node, fault.Message))
			remedy = fmt.Sprintf(`as an admin, %s. "kubectl rdma inspect %s" shows more.`, strings.TrimSuffix(fault.Remedy, "."), node)
		}
	}
	return q.answer(nearest.cause, "waits for RDMA: "+nearest.pool+" "+state, remedy, details...)
}
