package why

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
)

// A ResourceQuota refuses an object when it is created. So a pod with a limit does not wait: it is never made. And a
// pod with a claim template waits for a claim that is never made.

func isQuota(message string) bool { return strings.Contains(message, "exceeded quota") }

func (q *question) quotaRemedy() string {
	return fmt.Sprintf(`end another pod of the namespace, ask for less, or have an admin raise the quota. "kubectl describe quota -n %s" shows its use.`, q.namespace)
}

// noSuchPod is for a name of which there is no trace. A pod that the user has tried to create leaves none.
func (q *question) noSuchPod(ctx context.Context) (*Answer, error) {
	spent, err := q.spentQuotas(ctx)
	if err != nil {
		return nil, err
	}
	closed, err := q.closedPools(ctx)
	if err != nil {
		return nil, err
	}
	if len(closed) > 0 {
		summary := fmt.Sprintf("There is no pod %s/%s. One that asks for %s is refused, since that is closed to the namespace.", q.namespace, q.name, wording.List(closed))
		return &Answer{Cause: NotAllowed, Summary: summary, Details: spent, Remedy: "check the pod's name. If it was refused, " + q.closedRemedy()}, nil
	}
	if len(spent) == 0 {
		return nil, fmt.Errorf("there is no pod %q in the namespace %s, and no controller of that name has a pod or has failed to create one; check the name and -n", q.name, q.namespace)
	}
	summary := fmt.Sprintf("There is no pod %s/%s. A quota refuses any new pod there that asks for what is used up:", q.namespace, q.name)
	return &Answer{Cause: Quota, Summary: summary, Details: spent, Remedy: q.quotaRemedy()}, nil
}

// spentQuotas words the quotas on pools that are used up.
func (q *question) spentQuotas(ctx context.Context) (spent []string, err error) {
	var quotas []*corev1.ResourceQuota
	err = cluster.Each(ctx, q.CoreV1().ResourceQuotas(q.namespace).List, metav1.ListOptions{}, func(quota *corev1.ResourceQuota) {
		quotas = append(quotas, quota)
	})
	_, err = q.Allowed(err, "list resourcequotas"+cluster.In(q.namespace), "it is not known whether a quota is used up")
	if err != nil || len(quotas) == 0 {
		return nil, err
	}
	view, err := q.Read(ctx, cluster.Scope{NoHolders: true})
	if err != nil {
		return nil, err
	}
	for _, quota := range quotas {
		for _, name := range slices.Sorted(maps.Keys(quota.Status.Hard)) {
			hard := quota.Status.Hard[name]
			used := quota.Status.Used[name]
			class := strings.TrimSuffix(string(name), corev1.ResourceClaimsPerClass)
			ours := view.MayBePool(strings.TrimPrefix(string(name), corev1.DefaultResourceRequestsPrefix)) || view.Classes[class].Ours
			if ours && used.Cmp(hard) >= 0 {
				spent = append(spent, fmt.Sprintf("quota %s: %s of %s %s are used", quota.Name, &used, &hard, name))
			}
		}
	}
	return spent, nil
}
