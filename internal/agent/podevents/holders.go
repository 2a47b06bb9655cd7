package podevents

import (
	"reflect"
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/internal/agent/podresources"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
)

// holders knows which HCAs each pod has. The kubelet tells only a pod's pools, and a pod keeps the HCAs that they
// had when it started: it has one that was cordoned later, and lacks one that was cordoned before.
// So holders must be updated at each change of a pool's members.
type holders struct {
	// pods is nil before the first update.
	pods map[podresources.Name]holder
}

type holder struct {
	pod    *podresources.Pod
	hcaIDs []string
}

// update takes the pods that run. Those that are new have started under the state before.
func (h *holders) update(running []*podresources.Pod, before *pool.State) {
	// The pods of the first update can be older than this process, and so older than any cordon.
	mayBeOld := h.pods == nil
	pods := map[podresources.Name]holder{}
	for _, pod := range running {
		// A pod that is made again has the same name, but as a rule other device IDs or another claim.
		known, isKnown := h.pods[pod.Name]
		if !isKnown || !reflect.DeepEqual(known.pod.Grants, pod.Grants) {
			known = holder{pod: pod, hcaIDs: hcasOf(pod, before, mayBeOld)}
		}
		pods[pod.Name] = known
	}
	h.pods = pods
}

func hcasOf(pod *podresources.Pod, state *pool.State, mayBeOld bool) (ids []string) {
	for i := range state.Pools {
		p := &state.Pools[i]
		for _, hca := range pod.HCAsOf(p) {
			// A claim on a perHCA pool names its HCA, so there is no doubt.
			if mayBeOld || p.PerHCA || slices.Contains(p.HCAs, hca) {
				ids = append(ids, hca.ID)
			}
		}
	}
	return ids
}

func (h *holders) of(hcaID string) (pods []*podresources.Pod) {
	for _, known := range h.pods {
		if slices.Contains(known.hcaIDs, hcaID) {
			pods = append(pods, known.pod)
		}
	}
	return pods
}
