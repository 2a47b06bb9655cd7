package why

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/resource"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/cmd/kubectl-rdma/internal/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/brief"
	"github.com/rdma-shared/rdma-shared-driver/internal/spelling"
)

// ask is one way to get devices of a pool.
type ask struct {
	// pool is empty for a class that may select any.
	pool string
	// count is the number of devices, and shares how many of each. A count of 0 means all devices.
	count, shares int
	// byLimit is set for a name in "limits". The legacy plugin serves that with total shares of one device.
	byLimit bool
	total   int
	// tolerated has the keys of the taints that do not stop it. The empty key stands for all.
	tolerated []string
	// narrowed is set if selectors or constraints choose among the pool's devices. They are not evaluated.
	narrowed bool
}

// need is met by any one of its asks.
type need []ask

// needs returns what a pod still needs of the pools, or the answer if that is plain from its requests alone.
func (q *inquiry) needs(ctx context.Context, v *cluster.View) ([]need, *Answer, error) {
	needs, early := q.needsOfLimits(v)
	if early != nil {
		return nil, early, nil
	}
	for i := range q.pod.Spec.ResourceClaims {
		claim, early, err := q.claim(ctx, &q.pod.Spec.ResourceClaims[i])
		if early != nil || err != nil {
			return nil, early, err
		}
		if claim == nil {
			continue
		}
		more, early := q.needsOfClaim(v, claim)
		if early != nil {
			return nil, early, nil
		}
		needs = append(needs, more...)
	}
	return needs, nil, nil
}

func (q *inquiry) needsOfLimits(v *cluster.View) (needs []need, early *Answer) {
	limits := resource.PodLimits(q.pod, resource.PodResourcesOptions{})
	for _, name := range slices.Sorted(maps.Keys(limits)) {
		total := limits[name]
		if !strings.Contains(string(name), "/") || total.IsZero() {
			continue
		}
		// Kubernetes gives every DeviceClass a resource name.
		className, ofClass := strings.CutPrefix(string(name), resourceapi.ResourceDeviceClassPrefix)
		a := ask{pool: string(name), shares: 1, byLimit: true, total: int(total.Value())}
		switch {
		case ofClass && v.Classes[className].Ours:
			a = ask{pool: v.Classes[className].Pool, shares: 1}
		case v.IsPool(a.pool):
		case !v.SeesNodes:
			return nil, new(q.cannotTell("it is not known whether any node offers " + string(name)))
		case !offered(v, name) && resemblesPool(v, string(name)):
			return nil, q.unknown("pool", string(name), v.Pools())
		default:
			continue
		}
		// DRA makes a request for each container.
		for _, container := range q.pod.Spec.Containers {
			if count := container.Resources.Limits[name]; !count.IsZero() {
				a.count = int(count.Value())
				needs = append(needs, need{a})
				// The legacy plugin is asked once, for the whole pod.
				a.total = 0
			}
		}
		if a.count == 0 {
			a.count = int(total.Value())
			needs = append(needs, need{a})
		}
	}
	return needs, nil
}

// offered reports whether any node or class knows a resource.
func offered(v *cluster.View, name corev1.ResourceName) bool {
	for _, node := range v.Nodes {
		if _, listed := node.Status.Capacity[name]; listed {
			return true
		}
	}
	for _, class := range v.Classes {
		if class.Resource == string(name) {
			return true
		}
	}
	return false
}

// resemblesPool tells a typo from the resource of another driver that is missing, such as a GPU.
func resemblesPool(v *cluster.View, typed string) bool {
	prefix, name, _ := strings.Cut(typed, "/")
	return v.MayBePool(typed) || slices.ContainsFunc(v.Pools(), func(pool string) bool {
		poolPrefix, poolName, _ := strings.Cut(pool, "/")
		// A vendor's prefix, such as nvidia.com, may be that of GPUs too.
		ownPrefix := prefix == poolPrefix && !strings.Contains(prefix, ".")
		return ownPrefix || name == poolName || spelling.Close(spelling.Fold(typed), spelling.Fold(pool))
	})
}

// unknown is the answer for a pool or a class that does not exist.
func (q *inquiry) unknown(kind, typed string, known []string) *Answer {
	answer := &Answer{
		Cause:   UnknownPool,
		Summary: fmt.Sprintf("%s asks for the %s %s, which does not exist.", q.subject(), kind, typed),
		Remedy:  "ask an admin to install the driver, or to add the pool to its config.",
	}
	if len(known) > 0 {
		answer.Details = []string{"The driver has: " + brief.List(known)}
		answer.Remedy = fmt.Sprintf("if you mean %s, fix the name and create the pod again.", spelling.Nearest(typed, known))
	}
	return answer
}

// claim returns nil for one that the pod turns out not to need.
func (q *inquiry) claim(ctx context.Context, entry *corev1.PodResourceClaim) (*resourceapi.ResourceClaim, *Answer, error) {
	name, _, notMade := resourceclaim.Name(q.pod, entry)
	if notMade != nil {
		failure, err := q.latestWarning(ctx, func(e *corev1.Event) bool { return q.isAboutPod(e) && e.Reason == "FailedResourceClaimCreation" })
		switch {
		case err != nil:
			return nil, nil, err
		case failure == nil:
			return nil, new(q.notRDMA("its claim "+entry.Name+" has not been made yet", q.describe())), nil
		case isQuota(failure.Message):
			return nil, new(q.refusedByQuota("its claim "+entry.Name, failure.Message)), nil
		default:
			return nil, new(q.notRDMA("its claim cannot be made: "+failure.Message, "fix what that message names.")), nil
		}
	}
	if name == nil {
		return nil, nil, nil
	}
	claim, err := q.Client.ResourceV1().ResourceClaims(q.namespace).Get(ctx, *name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, new(q.notRDMA("its ResourceClaim "+*name+" does not exist", "create the claim in the pod's namespace. A quota may have refused it.")), nil
	}
	allowed, err := q.Allowed(err, cluster.Lack{Permission: "get resourceclaims.resource.k8s.io" + cluster.In(q.namespace), Effect: "it is not known what the pod asks for"})
	if !allowed && err == nil {
		return nil, new(q.cannotTell("you may not read its claim")), nil
	}
	return claim, nil, err
}

func (q *inquiry) needsOfClaim(v *cluster.View, claim *resourceapi.ResourceClaim) (needs []need, early *Answer) {
	if claim.Status.Allocation != nil {
		return nil, q.noteAllocated(v, claim)
	}
	if !v.SeesClasses {
		return nil, new(q.cannotTell("you may not read the class of its claim"))
	}
	for _, request := range claim.Spec.Devices.Requests {
		var asks need
		ways := waysOf(request)
		for _, way := range ways {
			class, exists := v.Classes[way.DeviceClassName]
			if !exists && resemblesClass(v, way.DeviceClassName) {
				return nil, q.unknown("DeviceClass", way.DeviceClassName, ourClasses(v))
			}
			if class.Ours {
				asks = append(asks, askOf(way, class, len(claim.Spec.Devices.Constraints) > 0))
			}
		}
		// A request that another driver could meet is not known to need a pool.
		if len(asks) > 0 && len(asks) == len(ways) {
			needs = append(needs, asks)
		}
	}
	return needs, nil
}

// waysOf returns a request's alternatives, or the request itself as the only one.
func waysOf(request resourceapi.DeviceRequest) []resourceapi.DeviceSubRequest {
	e := request.Exactly
	if e == nil {
		return request.FirstAvailable
	}
	return []resourceapi.DeviceSubRequest{{
		DeviceClassName: e.DeviceClassName,
		Selectors:       e.Selectors,
		AllocationMode:  e.AllocationMode,
		Count:           e.Count,
		Tolerations:     e.Tolerations,
		Capacity:        e.Capacity,
	}}
}

func askOf(way resourceapi.DeviceSubRequest, class cluster.Class, constrained bool) ask {
	a := ask{pool: class.Pool, count: max(int(way.Count), 1), shares: 1}
	a.narrowed = constrained || len(way.Selectors) > 0 || class.Pool == ""
	if way.AllocationMode == resourceapi.DeviceAllocationModeAll {
		a.count = 0
	}
	if way.Capacity != nil {
		for _, name := range []resourceapi.QualifiedName{api.CapacityShares, api.DriverName + "/" + api.CapacityShares} {
			if shares, asked := way.Capacity.Requests[name]; asked {
				a.shares = max(int(shares.Value()), 1)
			}
		}
	}
	for _, toleration := range way.Tolerations {
		a.tolerated = append(a.tolerated, toleration.Key)
	}
	return a
}

func ourClasses(v *cluster.View) (names []string) {
	for _, name := range slices.Sorted(maps.Keys(v.Classes)) {
		if v.Classes[name].Ours {
			names = append(names, name)
		}
	}
	return names
}

func resemblesClass(v *cluster.View, typed string) bool {
	_, prefix, _ := strings.Cut(typed, ".")
	return strings.Contains(typed, "rdma") || slices.ContainsFunc(ourClasses(v), func(class string) bool {
		name, classPrefix, _ := strings.Cut(class, ".")
		ownPrefix := prefix == classPrefix && !strings.Contains(prefix, ".")
		return ownPrefix || spelling.Fold(typed) == spelling.Fold(name) || spelling.Close(spelling.Fold(typed), spelling.Fold(class))
	})
}
