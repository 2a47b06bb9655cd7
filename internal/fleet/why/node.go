package why

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/allocation"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
)

// verdict is why one node does not take the pod. The zero value says that it has room.
type verdict struct {
	cause Cause
	pool  string
	// detail goes on from the pool's name.
	detail string
	// remedy is set where the cause alone does not tell it.
	remedy string
}

// tryNode returns the verdict that is hardest to mend, of all that the pod needs.
func (q *question) tryNode(ctx context.Context, a allocator, node *corev1.Node, d demand) verdict {
	var verdicts []verdict
	ofLimits := &resourceapi.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Name: "limits", Namespace: q.namespace}}
	for _, name := range slices.Sorted(maps.Keys(d.limits)) {
		// As in the scheduler, a device plugin goes before DRA where it has shares.
		allocatable := node.Status.Allocatable[corev1.ResourceName(name)]
		if class := q.view.ClassOfLimit(name); class.Ours && allocatable.IsZero() {
			ofLimits.Spec.Devices.Requests = append(ofLimits.Spec.Devices.Requests, requestsOfLimit(q.pod, name, class.Name, d.limits[name])...)
		} else {
			verdicts = append(verdicts, q.tryLegacy(node.Name, name, d.limits[name]))
		}
	}
	claims := append(slices.Clone(d.claims), ofLimits)

	// The requests of each class are tried alone first, which tells the pool at fault.
	byClass := map[string][]resourceapi.DeviceRequest{}
	total := 0
	for _, claim := range claims {
		for _, request := range claim.Spec.Devices.Requests {
			total++
			if isOurs(q.view, request) {
				byClass[firstClass(request)] = append(byClass[firstClass(request)], request)
			}
		}
	}
	tryAll := len(byClass) > 0
	for _, class := range slices.Sorted(maps.Keys(byClass)) {
		only := editClaims(claims, func(c *resourceapi.DeviceClaim) {
			c.Requests = slices.DeleteFunc(c.Requests, func(r resourceapi.DeviceRequest) bool { return !isOurs(q.view, r) || firstClass(r) != class })
		})
		found, err := q.tryClaims(ctx, a, node, only)
		if err != nil {
			found = q.whyNever(node.Name, byClass[class], err)
		}
		verdicts = append(verdicts, found)
		tryAll = tryAll && found == verdict{} && len(byClass[class]) < total
	}
	if tryAll {
		// If they can never be met together, the fault is with another driver's devices, and the scheduler's words tell it.
		found, _ := q.tryClaims(ctx, a, node, claims)
		verdicts = append(verdicts, found)
	}
	return slices.MaxFunc(verdicts, compareCauses)
}

func firstClass(request resourceapi.DeviceRequest) string {
	return alternatives(request)[0].DeviceClassName
}

func editClaims(claims []*resourceapi.ResourceClaim, edit func(*resourceapi.DeviceClaim)) (edited []*resourceapi.ResourceClaim) {
	for _, claim := range claims {
		claim = claim.DeepCopy()
		edit(&claim.Spec.Devices)
		edited = append(edited, claim)
	}
	return edited
}

// tryClaims words the allocator's answer. It fails if the requests could never be met, even without their constraints.
func (q *question) tryClaims(ctx context.Context, a allocator, node *corev1.Node, claims []*resourceapi.ResourceClaim) (verdict, error) {
	if !q.view.SeesSlices {
		return verdict{cause: Unknown, pool: "its pool", detail: "is served by DRA, and you may not read what the nodes offer"}, nil
	}
	found, devices, never := a.findObstacle(ctx, node, claims)
	if never != nil {
		if !slices.ContainsFunc(claims, func(c *resourceapi.ResourceClaim) bool { return len(c.Spec.Devices.Constraints) > 0 }) {
			return verdict{}, never
		}
		var err error
		devices, err = a.allocate(ctx, node, editClaims(claims, func(c *resourceapi.DeviceClaim) { c.Constraints = nil }), otherDrivers)
		if err != nil {
			return verdict{}, err
		}
	}
	// Slices in our driver's name that are of no node are not ours, and there is nothing to say of them.
	if len(devices) == 0 || q.view.OfferInSlices(devices[0].Pool) == nil {
		return verdict{}, never
	}
	offer := q.view.OfferInSlices(devices[0].Pool)
	switch {
	case never != nil:
		return verdict{Impossible, offer.Pool, "has no devices that meet the claim's constraints", compareAttributes}, nil
	case found == otherClaims:
		need := 0
		for _, device := range devices {
			if shares := device.ConsumedCapacity[api.CapacityShares]; device.Pool == devices[0].Pool {
				need += max(int(shares.Value()), 1)
			}
		}
		return full(offer, offer.Used, need), nil
	case found == cordonTaint:
		return verdict{cause: Cordoned, pool: offer.Pool, detail: "has too few HCAs in service, and " + q.cordonHas(offer)}, nil
	case found == unhealthyTaint:
		return q.unhealthy(offer), nil
	case found == otherTaints:
		return verdict{cause: Tainted, pool: offer.Pool, detail: "has a taint from a DeviceTaintRule, which the pod does not tolerate"}, nil
	default:
		return q.room(offer), nil
	}
}

func (q *question) tryLegacy(node, pool string, shares int) verdict {
	offer := q.view.Offer(pool, node, cluster.Legacy)
	inDRA := q.view.Offer(pool, node, cluster.DRA)
	switch {
	case !q.view.SeesNodes, offer == nil && inDRA != nil && !q.view.SeesClasses, offer == nil && !q.view.SeesSlices:
		return verdict{cause: Unknown, pool: pool, detail: "may or may not be offered: you may not read that"}
	case offer == nil && inDRA == nil:
		return verdict{cause: NotOffered, pool: pool, detail: "is not offered"}
	case offer == nil && len(inDRA.Devices) > 0:
		return verdict{NotOffered, pool, "is offered only to claims",
			`use a claim. DRA serves "limits" only in mode dra, from Kubernetes 1.36. The legacy plugin serves them where it runs, but never for a perHCA pool.`}
	case offer == nil || len(offer.Devices) == 0:
		return q.empty(cmp.Or(offer, inDRA))
	case shares > offer.Shares():
		return tooManyShares(offer, fmt.Sprint(shares))
	case !offer.Healthy():
		return q.unhealthy(offer)
	case shares > offer.Free():
		return full(offer, offer.Devices[0].Taken, shares)
	default:
		return q.room(offer)
	}
}

// whyNever looks for the reason why the allocator cannot meet some requests even in a pool that nobody uses.
func (q *question) whyNever(node string, requests []resourceapi.DeviceRequest, err error) verdict {
	var verdicts []verdict
	for _, request := range requests {
		var ways []verdict
		for _, way := range alternatives(request) {
			ways = append(ways, q.whyNeverAlone(node, way, requests))
		}
		verdicts = append(verdicts, slices.MinFunc(ways, compareCauses))
	}
	if found := slices.MaxFunc(verdicts, compareCauses); found.cause != "" {
		return found
	}
	way := alternatives(requests[0])[0]
	pool := cmp.Or(q.view.Classes[way.DeviceClassName].Pool, "the class "+way.DeviceClassName)
	switch {
	case !errors.Is(err, errNoFit):
		return verdict{Impossible, pool, "cannot be allocated: " + err.Error(), "fix the claim, and create the pod again."}
	case len(way.Selectors) > 0 || q.view.Classes[way.DeviceClassName].Pool == "":
		return verdict{Impossible, pool, "has too few devices that match the selectors", compareAttributes}
	default:
		return verdict{cause: Impossible, pool: pool, detail: "is too small for all the pod's requests together"}
	}
}

// whyNeverAlone returns the zero verdict if the size and the state of a request's pool do not explain a failure.
func (q *question) whyNeverAlone(node string, way resourceapi.DeviceSubRequest, all []resourceapi.DeviceRequest) verdict {
	pool := q.view.Classes[way.DeviceClassName].Pool
	offer := q.view.Offer(pool, node, cluster.DRA)
	switch {
	case pool == "":
		return verdict{}
	case offer == nil || offer.MissingSlices > 0:
		return verdict{cause: NotOffered, pool: pool, detail: "is not offered"}
	case len(offer.Devices) == 0:
		return q.empty(offer)
	}
	if way.Capacity != nil {
		for _, name := range slices.Sorted(maps.Keys(way.Capacity.Requests)) {
			if path.Base(string(name)) != api.CapacityShares || strings.HasPrefix(offer.Devices[0].Name, allocation.SlotPrefix) {
				return verdict{Impossible, pool, fmt.Sprintf("has no capacity %q", name), `the only capacity is "shares", and the slots layout has none. Fix the claim.`}
			}
			if shares := way.Capacity.Requests[name]; shares.CmpInt64(int64(largestDevice(offer).Most)) > 0 {
				return tooManyShares(offer, shares.String())
			}
		}
	}
	if way.Count <= int64(len(offer.Devices)) {
		return verdict{}
	}
	// The scheduler splits an init container's limit over several requests, and users know only the sum.
	var count int64
	for _, request := range all {
		count += alternatives(request)[0].Count
	}
	return verdict{Impossible, pool,
		fmt.Sprintf("can meet a count of at most %d, since a request never gets a device twice, and the pod asks for %d", len(offer.Devices), max(count, way.Count)),
		fmt.Sprintf("ask for at most %d. Unless the pool has perHCA, 1 gives all its HCAs; to take more shares, use a claim with capacity.requests.shares.", len(offer.Devices))}
}

func largestDevice(offer *cluster.Offer) cluster.Device {
	return slices.MaxFunc(offer.Devices, func(a, b cluster.Device) int { return a.Most - b.Most })
}

func tooManyShares(offer *cluster.Offer, asked string) verdict {
	d := largestDevice(offer)
	if d.Most < d.Shares {
		return verdict{Impossible, offer.Pool, fmt.Sprintf("has sharesMax %d, and the pod asks for %s shares", d.Most, asked),
			fmt.Sprintf("ask for at most %d shares, or have an admin raise the pool's sharesMax.", d.Most)}
	}
	return verdict{Impossible, offer.Pool, fmt.Sprintf("has at most %d shares for one request, and the pod asks for %s", d.Most, asked),
		"ask for 1, which gives the same devices, or have an admin raise rdmaHcaMax."}
}

func full(offer *cluster.Offer, used, need int) verdict {
	detail := fmt.Sprintf("is full: %d of its %d shares are in use, and the pod needs %d", used, offer.Shares(), need)
	if offer.Free() >= need {
		detail += " on devices that fit its requests"
	}
	return verdict{cause: Full, pool: offer.Pool, detail: detail}
}

func (q *question) room(offer *cluster.Offer) verdict {
	if !q.view.SeesHolders[offer.Plugin] {
		return verdict{cause: Unknown, pool: offer.Pool, detail: "is healthy and large enough, so it may be full, but you may not read who holds it"}
	}
	return verdict{}
}

func (q *question) empty(offer *cluster.Offer) verdict {
	if q.mayBeCordoned(offer) {
		return verdict{cause: Cordoned, pool: offer.Pool, detail: "has no HCA in service, and " + q.cordonHas(offer)}
	}
	return verdict{cause: Empty, pool: offer.Pool, detail: "offers no share"}
}

func (q *question) unhealthy(offer *cluster.Offer) verdict {
	found := verdict{cause: Unhealthy, pool: offer.Pool, detail: "is unhealthy"}
	if q.mayBeCordoned(offer) {
		found.detail += ", and " + q.cordonHas(offer) + ", which counts against minActiveHCAs"
	}
	return found
}

// mayBeCordoned asks the driver, since only that knows whether the node's cordon names an HCA of this pool.
func (q *question) mayBeCordoned(offer *cluster.Offer) bool {
	if len(q.view.Cordon(offer.Node)) == 0 {
		return false
	}
	r := q.report(offer.Node)
	return r == nil || r.Pool(offer.Pool).HasCordoned()
}

func (q *question) cordonHas(offer *cluster.Offer) string {
	return "the cordon has " + cmp.Or(strings.Join(q.view.Cordon(offer.Node), ", "), "the others")
}
