package cluster

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/component-helpers/resource"

	"github.com/rdma-shared/rdma-shared-driver/internal/allocation"
)

const (
	// MaxShares is more than any pool has. The API server takes limits that do not even fit in an int64.
	MaxShares = math.MaxInt32
	// claimsInAPage is more than of other objects, since claims are small and many.
	claimsInAPage = 5000
)

// Holder is a pod with shares of one pool. Its JSON is a stable format.
type Holder struct {
	Namespace string `json:"namespace"`
	// Pod is empty for a claim that is allocated, and that no pod has now.
	Pod    string `json:"pod"`
	Pool   string `json:"pool"`
	Node   string `json:"node"`
	Shares int    `json:"shares"`
	Plugin string `json:"through"`
	Claim  string `json:"claim,omitempty"`
	// HCAs is empty if their names are not known.
	HCAs []string `json:"hcas,omitempty"`

	// devices are those of the claim, as the slices name them.
	devices []string
}

// claim is what is kept of a ResourceClaim with shares of a pool.
type claim struct {
	namespace, name string
	requests        []resourceapi.DeviceRequest
	shares          []allocation.Share
	consumers       []resourceapi.ResourceClaimConsumerReference
}

func (c *Client) readClaims(ctx context.Context, v *View) (claims []claim, err error) {
	err = Each(ctx, c.ResourceV1().ResourceClaims(v.scope.Namespace).List, metav1.ListOptions{Limit: claimsInAPage}, func(object *resourceapi.ResourceClaim) {
		if shares := allocation.Of(object); len(shares) > 0 {
			claims = append(claims, claim{object.Namespace, object.Name, object.Spec.Devices.Requests, shares, object.Status.ReservedFor})
		}
		if v.scope.ForAllocator && object.Status.Allocation != nil {
			for _, result := range object.Status.Allocation.Devices.Results {
				v.Allocated[result.Pool] = append(v.Allocated[result.Pool], result)
			}
		}
	})
	v.SeesHolders[DRA], err = c.Allowed(ifServed(err), "list resourceclaims.resource.k8s.io"+In(v.scope.Namespace), "the shares that claims hold are not known")
	return claims, err
}

// listHolders finds the holders of both plugins, and counts their shares against the offers.
func (c *Client) listHolders(ctx context.Context, v *View, claims []claim) (err error) {
	for _, held := range claims {
		v.addClaim(held)
	}
	// A cluster's pods are many, so they are not read where it is known that the legacy plugin has no pool.
	if v.scope.EveryPod || !v.SeesNodes || slices.ContainsFunc(v.Offers, func(o *Offer) bool { return o.Plugin == Legacy }) {
		unfinished := metav1.ListOptions{FieldSelector: "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"}
		if v.scope.Node != "" {
			unfinished.FieldSelector += "," + fields.OneTermEqualSelector("spec.nodeName", v.scope.Node).String()
		}
		err = Each(ctx, c.CoreV1().Pods(v.scope.Namespace).List, unfinished, v.addPod)
	}
	v.SeesHolders[Legacy], err = c.Allowed(err, "list pods"+In(v.scope.Namespace), "the shares that pods hold of the legacy plugin are not known")
	slices.SortFunc(v.Holders, func(a, b Holder) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Pod, b.Pod), strings.Compare(a.Pool, b.Pool), strings.Compare(a.Claim, b.Claim))
	})
	return err
}

// addClaim counts a claim once, and adds a holder for each of its pools and each of its pods.
func (v *View) addClaim(c claim) {
	var pools []Holder
	for _, share := range c.shares {
		pool := v.poolWithID(share.PoolID, guessPools(c.requests)...)
		i := slices.IndexFunc(pools, func(h Holder) bool { return h.Pool == pool })
		if i < 0 {
			i = len(pools)
			pools = append(pools, Holder{Namespace: c.namespace, Claim: c.name, Plugin: DRA, Node: v.NodeOf(share), Pool: pool})
		}
		held := &pools[i]
		held.Shares += share.Count
		held.devices = append(held.devices, share.Device)
		offer := v.bySlicePool[share.Node+"/"+share.PoolID]
		if offer == nil {
			continue
		}
		offer.Used += share.Count
		if j := slices.IndexFunc(offer.Devices, func(d Device) bool { return d.Name == share.Device }); j >= 0 {
			device := &offer.Devices[j]
			device.Taken += share.Count
			if device.HCA != "" && !slices.Contains(held.HCAs, device.HCA) {
				held.HCAs = append(held.HCAs, device.HCA)
			}
		}
	}
	if len(c.consumers) == 0 {
		v.Holders = append(v.Holders, pools...)
	}
	for _, consumer := range c.consumers {
		for _, held := range pools {
			held.Pod = strings.TrimPrefix(consumer.Resource+"/"+consumer.Name, "pods/")
			v.Holders = append(v.Holders, held)
		}
	}
}

// guessPools returns the pools that the chart could have named these classes for. A tenant may see nothing but the claim.
func guessPools(requests []resourceapi.DeviceRequest) (pools []string) {
	for _, request := range requests {
		if request.Exactly != nil {
			name, prefix, _ := strings.Cut(request.Exactly.DeviceClassName, ".")
			pools = append(pools, prefix+"/"+name, prefix+"/"+strings.ReplaceAll(name, "-", "_"))
		}
	}
	return pools
}

// NodeOf returns the node of a share. The claim alone has only a shortened form of a very long name.
func (v *View) NodeOf(share allocation.Share) string {
	if offer := v.bySlicePool[share.Node+"/"+share.PoolID]; offer != nil {
		return offer.Node
	}
	return share.Node
}

func (v *View) addPod(pod *corev1.Pod) {
	for name, limit := range resource.PodLimits(pod, resource.PodResourcesOptions{}) {
		pool := string(name)
		if limit.IsZero() || limit.CmpInt64(MaxShares) > 0 || !v.MayBePool(pool) {
			continue
		}
		shares := int(limit.Value())
		offer := v.Offer(pool, pod.Spec.NodeName, Legacy)
		// The scheduler counts a limit against the Node's resource even if DRA has served it, before a change of mode.
		if offer != nil && len(offer.Devices) > 0 {
			offer.Devices[0].Taken += shares
		}
		status := pod.Status.ExtendedResourceClaimStatus
		if status != nil && slices.ContainsFunc(status.RequestMappings, func(m corev1.ContainerExtendedResourceRequest) bool { return m.ResourceName == pool }) {
			continue
		}
		v.Holders = append(v.Holders, Holder{Namespace: pod.Namespace, Pod: pod.Name, Pool: pool, Node: pod.Spec.NodeName, Shares: shares, Plugin: Legacy})
		if offer != nil {
			offer.Used += shares
		}
	}
}
