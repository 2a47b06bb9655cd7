package why

import (
	"context"
	"fmt"
	"regexp"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
)

// The chart's allowedNamespaces closes a pool with an admission policy. Where a controller or the scheduler was refused,
// its message tells. Where the user was, nothing is left but the policy.

// closedPoolAnnotation has the pool's name, on the policy.
const closedPoolAnnotation = api.DriverName + "/closed-pool"

var closedInMessage = regexp.MustCompile(`the pool (\S+) is closed to this namespace`)

// closedPool returns the pool that the policy's message names, or "" for any other message.
func closedPool(message string) string {
	if match := closedInMessage.FindStringSubmatch(message); match != nil {
		return match[1]
	}
	return ""
}

func (q *question) closedRemedy() string {
	return fmt.Sprintf("use another pool or namespace, or have an admin add %s to the chart's allowedNamespaces.", q.namespace)
}

// refusedAsClosed returns the answer if a message is the policy's, and otherwise nil.
func (q *question) refusedAsClosed(message string) *Answer {
	pool := closedPool(message)
	if pool == "" {
		return nil
	}
	return q.answer(NotAllowed, fmt.Sprintf("waits, because %s is closed to its namespace", pool), q.closedRemedy(), message)
}

// closedPools returns those that the namespace may not use. It returns none to a user who may not read the policies.
func (q *question) closedPools(ctx context.Context) (pools []string, err error) {
	namespace := labels.Set{corev1.LabelMetadataName: q.namespace}
	list := q.AdmissionregistrationV1().ValidatingAdmissionPolicies().List
	err = cluster.Each(ctx, list, metav1.ListOptions{LabelSelector: cluster.ChartLabel}, func(policy *admissionv1.ValidatingAdmissionPolicy) {
		pool := policy.Annotations[closedPoolAnnotation]
		if pool == "" || policy.Spec.MatchConstraints == nil {
			return
		}
		if refused, err := metav1.LabelSelectorAsSelector(policy.Spec.MatchConstraints.NamespaceSelector); err == nil && refused.Matches(namespace) {
			pools = append(pools, pool)
		}
	})
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		return nil, nil
	}
	return pools, err
}

// explainMissing is for a pod whose ResourceClaim or ResourceClaimTemplate does not exist.
func (q *question) explainMissing(ctx context.Context, kind, name string) (*Answer, error) {
	missing := fmt.Sprintf("its %s %s does not exist", kind, name)
	closed, err := q.closedPools(ctx)
	if len(closed) == 0 {
		return q.notRDMA(missing, "create it in the pod's namespace. A quota, or the chart's allowedNamespaces, may have refused it."), err
	}
	summary := fmt.Sprintf("waits, because %s. One that asks for %s is refused, since that is closed to its namespace", missing, wording.List(closed))
	return q.answer(NotAllowed, summary, "if it asks for something else, create it. Otherwise "+q.closedRemedy()), err
}
