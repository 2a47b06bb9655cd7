package why

import (
	"fmt"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/rdma-shared/rdma-shared-driver/cmd/kubectl-rdma/internal/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/allocation"
)

const claimForEachPod = "give each pod a claim of its own, from a ResourceClaimTemplate."

// tie is an allocated claim. Its shares are of one node, so all pods that name it have to run there.
type tie struct{ claim, node string }

// noteAllocated records the tie of a claim, and returns the answer if the claim can take no more pods.
func (q *inquiry) noteAllocated(v *cluster.View, claim *resourceapi.ResourceClaim) *Answer {
	shares := allocation.Of(claim)
	if len(shares) == 0 {
		return nil
	}
	q.tie = &tie{claim: claim.Name, node: v.NodeOf(shares[0])}
	pods := len(claim.Status.ReservedFor)
	if pods < resourceapi.ResourceClaimReservedForMaxSize {
		return nil
	}
	summary := fmt.Sprintf("%s waits, because its claim %s has %d pods, the most that Kubernetes allows.", q.subject(), claim.Name, pods)
	return &Answer{Cause: Full, Summary: summary, Remedy: claimForEachPod}
}

func (q *inquiry) tiedToWrongNode(v *cluster.View) bool {
	if q.tie == nil {
		return false
	}
	node := v.Nodes[q.tie.node]
	return node != nil && !q.mayRunOn(node)
}

func (q *inquiry) cannotReachClaim() Answer {
	summary := fmt.Sprintf("%s waits for RDMA: its claim %s has its shares on %s, which does not fit the pod's nodeSelector, affinity and tolerations.",
		q.subject(), q.tie.claim, q.tie.node)
	return Answer{Cause: NotOffered, Summary: summary, Remedy: claimForEachPod}
}

// withTie says why the other nodes do not count. The scheduler's message does not name the claim.
func (q *inquiry) withTie(answer Answer) Answer {
	if q.tie != nil {
		detail := fmt.Sprintf("Its claim %s has its shares on %s, so it can run only there. To use other nodes, %s", q.tie.claim, q.tie.node, claimForEachPod)
		answer.Details = append(answer.Details, detail)
	}
	return answer
}
