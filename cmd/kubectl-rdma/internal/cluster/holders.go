package cluster

import (
	"cmp"
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/resource"

	"github.com/rdma-shared/rdma-shared-driver/internal/allocation"
)

// Holder is a pod with shares of one pool.
type Holder struct {
	Namespace string `json:"namespace"`
	// Pod is empty for a claim that is allocated, and that no pod has now.
	Pod     string `json:"pod"`
	Pool    string `json:"pool"`
	Node    string `json:"node"`
	Shares  int    `json:"shares"`
	Through string `json:"through"`
	Claim   string `json:"claim,omitempty"`
	// HCAs is empty if their names are not known.
	HCAs []string `json:"hcas,omitempty"`
}

// Use is who holds the pools.
type Use struct {
	// Holders are sorted by namespace, pod and pool.
	Holders []Holder
	// Seen says for DRA and for Legacy whether the user may read their holders.
	Seen map[string]bool
}

// claimsInAPage is more than of other objects, since claims are small and many.
const claimsInAPage = 5000

// Survey is Look and CountUse. It reads the claims, which take longest, beside the rest.
func (r *Reader) Survey(ctx context.Context, namespace string, more ...string) (v *View, use *Use, err error) {
	var claims claimList
	err = together(
		func() (err error) {
			v, err = r.Look(ctx, more...)
			return err
		},
		func() (err error) {
			claims, err = r.readClaims(ctx, namespace)
			return err
		},
	)
	if err != nil {
		return nil, nil, err
	}
	use, err = r.count(ctx, v, namespace, claims)
	return v, use, err
}

// CountUse reads the holders in a namespace, or in all if that is empty, and adds their shares to the view's offers.
// Call it once for a view.
func (r *Reader) CountUse(ctx context.Context, v *View, namespace string) (*Use, error) {
	claims, err := r.readClaims(ctx, namespace)
	if err != nil {
		return nil, err
	}
	return r.count(ctx, v, namespace, claims)
}

func (r *Reader) count(ctx context.Context, v *View, namespace string, claims claimList) (*Use, error) {
	holders, seesPods, err := r.readPods(ctx, v, namespace)
	for i := range claims.ours {
		holders = append(holders, v.takeClaim(&claims.ours[i])...)
	}
	use := &Use{Holders: holders, Seen: map[string]bool{DRA: claims.seen, Legacy: seesPods}}
	slices.SortFunc(use.Holders, func(a, b Holder) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Pod, b.Pod), strings.Compare(a.Pool, b.Pool), strings.Compare(a.Claim, b.Claim))
	})
	return use, err
}

// claim is what is kept of a ResourceClaim with shares of a pool.
type claim struct {
	namespace, name string
	requests        []resourceapi.DeviceRequest
	shares          []allocation.Share
	consumers       []resourceapi.ResourceClaimConsumerReference
}

type claimList struct {
	ours []claim
	// seen says whether the user may list them.
	seen bool
}

func (r *Reader) readClaims(ctx context.Context, namespace string) (list claimList, err error) {
	err = Pages(ctx, metav1.ListOptions{Limit: claimsInAPage}, r.Client.ResourceV1().ResourceClaims(namespace).List, func(page *resourceapi.ResourceClaimList) {
		for i := range page.Items {
			c := &page.Items[i]
			if shares := allocation.Of(c); len(shares) > 0 {
				list.ours = append(list.ours, claim{c.Namespace, c.Name, c.Spec.Devices.Requests, shares, c.Status.ReservedFor})
			}
		}
	})
	list.seen, err = r.Allowed(err, Lack{"list resourceclaims.resource.k8s.io" + In(namespace), "the shares that claims hold are not known"})
	return list, err
}

// takeClaim counts a claim once, and returns a holder for each of its pools and each of its pods.
func (v *View) takeClaim(c *claim) (holders []Holder) {
	var pools []Holder
	for _, share := range c.shares {
		held := Holder{Namespace: c.namespace, Claim: c.name, Through: DRA, Node: v.NodeOf(share), Pool: v.poolOf(c, share.PoolID)}
		hca := ""
		if offer := v.offerOf(share); offer != nil {
			hca = offer.take(share.Device, share.Count)
		}
		i := slices.IndexFunc(pools, func(other Holder) bool { return other.Pool == held.Pool })
		if i < 0 {
			i = len(pools)
			pools = append(pools, held)
		}
		pools[i].Shares += share.Count
		if hca != "" && !slices.Contains(pools[i].HCAs, hca) {
			pools[i].HCAs = append(pools[i].HCAs, hca)
		}
	}
	if len(c.consumers) == 0 {
		return pools
	}
	for _, consumer := range c.consumers {
		for _, held := range pools {
			held.Pod = consumer.Name
			if consumer.Resource != "pods" {
				held.Pod = consumer.Resource + "/" + consumer.Name
			}
			holders = append(holders, held)
		}
	}
	return holders
}

// offerOf returns nil if the share's pool is no longer published, or the user may not see it.
func (v *View) offerOf(share allocation.Share) *Offer {
	return v.byDRA[share.Node+"/"+share.PoolID]
}

// NodeOf returns the node of a share. The claim alone has only a shortened form of a very long name.
func (v *View) NodeOf(share allocation.Share) string {
	if offer := v.offerOf(share); offer != nil {
		return offer.Node
	}
	return share.Node
}

// take counts shares of a device as used, and returns the device's HCA if it has just one.
func (o *Offer) take(device string, shares int) (hca string) {
	o.Used += shares
	for i := range o.Devices {
		if o.Devices[i].Name == device {
			o.Devices[i].Used += shares
			return o.Devices[i].HCA
		}
	}
	return ""
}

// poolOf returns the name of the pool with an ID. A tenant may see nothing but the claim. The name of its class then
// gives guesses, and the hash in the ID tells the right one.
func (v *View) poolOf(c *claim, id string) string {
	if name := v.names[id]; name != "" {
		return name
	}
	for _, request := range c.requests {
		if request.Exactly == nil {
			continue
		}
		name, prefix, _ := strings.Cut(request.Exactly.DeviceClassName, ".")
		for _, guess := range []string{name, strings.ReplaceAll(name, "-", "_")} {
			if idOf(prefix+"/"+guess) == id {
				return prefix + "/" + guess
			}
		}
	}
	return id
}

// readPods finds the holders of the legacy plugin's pools. A cluster's pods are many, so they are not read where it
// is known that there is no such pool.
func (r *Reader) readPods(ctx context.Context, v *View, namespace string) (holders []Holder, seen bool, err error) {
	if v.SeesNodes && len(v.byPlugin) == 0 {
		return nil, true, nil
	}
	unfinished := metav1.ListOptions{FieldSelector: "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"}
	err = Pages(ctx, unfinished, r.Client.CoreV1().Pods(namespace).List, func(page *corev1.PodList) {
		for i := range page.Items {
			holders = append(holders, v.takePod(&page.Items[i])...)
		}
	})
	seen, err = r.Allowed(err, Lack{"list pods" + In(namespace), "the shares that pods hold of the legacy plugin are not known"})
	return holders, seen, err
}

func (v *View) takePod(pod *corev1.Pod) (holders []Holder) {
	if pod.Spec.NodeName == "" || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return nil
	}
	for name, amount := range resource.PodLimits(pod, resource.PodResourcesOptions{}) {
		pool := string(name)
		if amount.IsZero() || !v.MayBePool(pool) || servedByClaim(pod, pool) {
			continue
		}
		shares := int(amount.Value())
		holders = append(holders, Holder{Namespace: pod.Namespace, Pod: pod.Name, Pool: pool, Node: pod.Spec.NodeName, Shares: shares, Through: Legacy})
		if offer := v.byPlugin[[2]string{pool, pod.Spec.NodeName}]; offer != nil {
			offer.take("", shares)
		}
	}
	return holders
}

// servedByClaim reports whether the scheduler has made a claim for a pod's limit.
func servedByClaim(pod *corev1.Pod, pool string) bool {
	status := pod.Status.ExtendedResourceClaimStatus
	return status != nil && slices.ContainsFunc(status.RequestMappings, func(m corev1.ContainerExtendedResourceRequest) bool { return m.ResourceName == pool })
}
