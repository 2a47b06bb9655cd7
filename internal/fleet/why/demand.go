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

	"github.com/rdma-shared/rdma-shared-driver/internal/allocation"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
)

const claimForEachPod = "give each pod a claim of its own, from a ResourceClaimTemplate."

// demand is what a pod still needs of the pools.
type demand struct {
	// limits has the shares that the whole pod asks for, by pool.
	limits map[string]int
	// claims are not allocated yet. They also have the requests for other drivers, which constraints can tie to ours.
	claims []*resourceapi.ResourceClaim
	// hasRequests is set if one of their requests is for a pool.
	hasRequests bool
	// allocatedClaim has its shares on node already, so all its pods have to run there.
	allocatedClaim, node string
}

// readClaims returns the pod's claims and those of more names, or the answer if one cannot be had.
func (q *question) readClaims(ctx context.Context, names ...string) (claims []*resourceapi.ResourceClaim, early *Answer, err error) {
	for _, entry := range q.pod.Spec.ResourceClaims {
		name, _, notMade := resourceclaim.Name(q.pod, &entry)
		if notMade != nil {
			early, err = q.explainClaimNotMade(ctx, entry)
			return nil, early, err
		}
		if name != nil {
			names = append(names, *name)
		}
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		claim, err := q.ResourceV1().ResourceClaims(q.namespace).Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) && q.pod.DeletionTimestamp != nil {
			continue
		}
		if apierrors.IsNotFound(err) {
			early, err = q.explainMissing(ctx, "ResourceClaim", name)
			return nil, early, err
		}
		if allowed, err := q.Allowed(err, "get resourceclaims.resource.k8s.io"+cluster.In(q.namespace), "it is not known what the pod asks for"); !allowed {
			return nil, q.cannotTell("you may not read its claim"), err
		}
		claims = append(claims, claim)
	}
	return claims, nil, nil
}

func (q *question) explainClaimNotMade(ctx context.Context, entry corev1.PodResourceClaim) (*Answer, error) {
	name := entry.Name
	failure, err := q.latestWarning(ctx, func(e *corev1.Event) bool {
		return e.InvolvedObject.UID == q.pod.UID && e.Reason == "FailedResourceClaimCreation"
	})
	switch {
	case failure == nil:
		return q.notRDMA("its claim "+name+" has not been made yet", q.seeDescribe()), err
	case isQuota(failure.Message):
		return q.answer(Quota, "waits, because a quota refuses its claim "+name, q.quotaRemedy(), failure.Message), err
	case closedPool(failure.Message) != "":
		return q.refusedAsClosed(failure.Message), err
	case entry.ResourceClaimTemplateName != nil && strings.HasSuffix(failure.Message, "not found"):
		return q.explainMissing(ctx, "ResourceClaimTemplate", *entry.ResourceClaimTemplateName)
	default:
		return q.notRDMA("its claim cannot be made: "+failure.Message, "fix what that message names."), err
	}
}

// addLimits returns the answer if that is plain from the limits alone.
func (q *question) addLimits(d *demand) *Answer {
	limits := resource.PodLimits(q.pod, resource.PodResourcesOptions{})
	for _, key := range slices.Sorted(maps.Keys(limits)) {
		name := string(key)
		limit := limits[key]
		ours := q.view.IsPool(name) || q.view.ClassOfLimit(name).Ours
		switch {
		case !strings.Contains(name, "/") || limit.IsZero():
		case ours && limit.CmpInt64(cluster.MaxShares) > 0:
			return q.answer(Impossible, fmt.Sprintf("asks for %s shares of %s, more than any pool can have", &limit, name), askForLess)
		case ours:
			d.limits[name] = int(limit.Value())
		case !q.view.SeesNodes:
			return q.cannotTell("it is not known whether any node offers " + name)
		case !q.isOffered(key) && (q.view.MayBePool(name) || resembles(name, q.view.Pools(), splitPool)):
			return q.unknown("pool", name, q.view.Pools())
		}
	}
	return nil
}

// addClaim returns the answer if that is plain from the claim alone.
func (q *question) addClaim(d *demand, claim *resourceapi.ResourceClaim) *Answer {
	if shares := allocation.Of(claim); len(shares) > 0 {
		d.allocatedClaim = claim.Name
		d.node = q.view.NodeOf(shares[0])
		if pods := len(claim.Status.ReservedFor); pods >= resourceapi.ResourceClaimReservedForMaxSize {
			return q.answer(Full, fmt.Sprintf("waits, because its claim %s has %d pods, the most that Kubernetes allows", claim.Name, pods), claimForEachPod)
		}
		if node := q.view.Nodes[d.node]; node != nil && !q.mayRunOn(node) {
			const summary = "waits for RDMA: its claim %s has its shares on %s, which does not fit the pod's nodeSelector, affinity and tolerations"
			return q.answer(NotOffered, fmt.Sprintf(summary, claim.Name, d.node), claimForEachPod)
		}
	}
	if claim.Status.Allocation != nil {
		return nil
	}
	if !q.view.SeesClasses {
		return q.cannotTell("you may not read the class of its claim")
	}
	d.claims = append(d.claims, claim)
	for _, request := range claim.Spec.Devices.Requests {
		d.hasRequests = d.hasRequests || isOurs(q.view, request)
		for _, way := range alternatives(request) {
			name := way.DeviceClassName
			if _, exists := q.view.Classes[name]; !exists && (strings.Contains(name, "rdma") || resembles(name, q.view.OurClasses(), splitClass)) {
				return q.unknown("DeviceClass", name, q.view.OurClasses())
			}
		}
	}
	return nil
}

// alternatives returns those of a request, or the request itself as the only one.
func alternatives(request resourceapi.DeviceRequest) []resourceapi.DeviceSubRequest {
	if e := request.Exactly; e != nil {
		return []resourceapi.DeviceSubRequest{{DeviceClassName: e.DeviceClassName, Selectors: e.Selectors, Count: e.Count, Capacity: e.Capacity}}
	}
	return request.FirstAvailable
}

// isOurs reports whether only a pool can meet a request.
func isOurs(v *cluster.View, request resourceapi.DeviceRequest) bool {
	ways := alternatives(request)
	return len(ways) > 0 && !slices.ContainsFunc(ways, func(way resourceapi.DeviceSubRequest) bool { return !v.Classes[way.DeviceClassName].Ours })
}

// requestsOfLimit returns the requests that the scheduler makes of a limit that DRA serves: one for each container
// that keeps running, and one for what the largest init container needs beyond those. total is the whole pod's limit.
func requestsOfLimit(pod *corev1.Pod, name, class string, total int) (requests []resourceapi.DeviceRequest) {
	add := func(count int64) {
		if count > 0 {
			exactly := &resourceapi.ExactDeviceRequest{DeviceClassName: class, AllocationMode: resourceapi.DeviceAllocationModeExactCount, Count: count}
			requests = append(requests, resourceapi.DeviceRequest{Name: fmt.Sprint(class, "-", len(requests)), Exactly: exactly})
			total -= int(count)
		}
	}
	for i, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		isSidecar := container.RestartPolicy != nil && *container.RestartPolicy == corev1.ContainerRestartPolicyAlways
		if limit := container.Resources.Limits[corev1.ResourceName(name)]; isSidecar || i >= len(pod.Spec.InitContainers) {
			add(limit.Value())
		}
	}
	add(int64(total))
	return requests
}

// isOffered reports whether any node or class knows a resource.
func (q *question) isOffered(name corev1.ResourceName) bool {
	for _, node := range q.view.Nodes {
		if _, listed := node.Status.Capacity[name]; listed {
			return true
		}
	}
	return q.view.ClassOfLimit(string(name)).DeviceClass != nil
}

func splitPool(pool string) (prefix, name string) {
	prefix, name, _ = strings.Cut(pool, "/")
	return prefix, name
}

func splitClass(class string) (prefix, name string) {
	name, prefix, _ = strings.Cut(class, ".")
	return prefix, name
}

// resembles tells a typo of one of our names from the name of another driver that is missing, such as that of a GPU.
func resembles(typed string, ours []string, split func(string) (prefix, name string)) bool {
	typedPrefix, typedName := split(typed)
	return slices.ContainsFunc(ours, func(our string) bool {
		prefix, name := split(our)
		// A vendor's prefix, such as nvidia.com, may be that of GPUs too.
		samePrefix := typedPrefix == prefix && !strings.Contains(prefix, ".")
		return samePrefix || wording.Fold(typedName) == wording.Fold(name) || wording.Close(wording.Fold(typed), wording.Fold(our))
	})
}

// unknown is the answer for a pool or a class that does not exist.
func (q *question) unknown(kind, typed string, known []string) *Answer {
	summary := fmt.Sprintf("asks for the %s %s, which does not exist", kind, typed)
	if len(known) == 0 {
		return q.answer(UnknownPool, summary, "ask an admin to install the driver, or to add the pool to its config.")
	}
	remedy := fmt.Sprintf("if you mean %s, fix the name and create the pod again.", wording.Nearest(typed, known))
	return q.answer(UnknownPool, summary, remedy, "The driver has: "+wording.List(known))
}
