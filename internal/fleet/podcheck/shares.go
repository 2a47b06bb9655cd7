package podcheck

import (
	"context"
	"net/netip"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"github.com/rdma-shared/rdma-shared-driver/internal/allocation"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/naming"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
)

// Shares is what a container should have, as far as the user's rights show it.
type Shares struct {
	// None is set if it is certain that the container has no share.
	None bool
	// HCAs are those that its shares give now, and Withheld the other members of its pools, which it may have from
	// before a cordon. They are nil without the driver's report.
	HCAs, Withheld []string
	// Count is how many HCAs its shares give, if they are all of perHCA pools. That takes no report.
	Count int
	// NodeAddresses are the node's IPv4 addresses, by HCA. With the report, none of the lists is nil.
	NodeAddresses map[string][]netip.Addr
}

// SharesOf reads a container's claims. r is the report of the pod's node, or nil.
func SharesOf(ctx context.Context, client *cluster.Client, pod *corev1.Pod, container *corev1.Container, r *report.Report) Shares {
	claimed, err := claimedBy(ctx, client, pod, container)
	if err != nil {
		return Shares{}
	}
	// These are the extended resources that a device plugin serves. Without the report, any of them may be a pool.
	var limits []string
	for name, amount := range container.Resources.Limits {
		if strings.Contains(string(name), "/") && !amount.IsZero() && !isServedByDRA(pod, string(name)) {
			limits = append(limits, string(name))
		}
	}
	if r != nil {
		return sharesIn(r, claimed, limits)
	}
	shares := Shares{None: len(claimed)+len(limits) == 0}
	givesWholePool := func(share allocation.Share) bool {
		return strings.HasPrefix(share.Device, allocation.SlotPrefix) || strings.HasPrefix(share.Device, "shared-")
	}
	// A job that claims the HCA beside its GPU may ask for that GPU in its limits, as nvidia.com/gpu or amd.com/gpu.
	mayBePool := func(name string) bool { return path.Base(name) != "gpu" }
	if !slices.ContainsFunc(claimed, givesWholePool) && !slices.ContainsFunc(limits, mayBePool) {
		shares.Count = len(claimed)
	}
	return shares
}

func sharesIn(r *report.Report, claimed []allocation.Share, limits []string) Shares {
	shares := Shares{None: len(claimed) == 0, NodeAddresses: map[string][]netip.Addr{}}
	for _, hca := range r.HCAs {
		addresses := []netip.Addr{}
		for _, address := range hca.Addresses {
			addresses = append(addresses, address.Prefix.Addr())
		}
		shares.NodeAddresses[hca.Name] = addresses
	}
	for _, pool := range r.Pools {
		id := naming.Unique(path.Base(pool.Name), pool.Name)
		for _, hca := range r.HCAs {
			gives := func(share allocation.Share) bool {
				return share.PoolID == id && (!pool.PerHCA || share.Device == hca.ID)
			}
			if !slices.Contains(limits, pool.Name) && !slices.ContainsFunc(claimed, gives) {
				continue
			}
			shares.None = false
			if slices.Contains(pool.HCAs, hca.Name) {
				shares.HCAs = append(shares.HCAs, hca.Name)
			} else if _, withheld := cluster.Withheld(pool, hca.Name); withheld {
				shares.Withheld = append(shares.Withheld, hca.Name)
			}
		}
	}
	return shares
}

func isServedByDRA(pod *corev1.Pod, name string) bool {
	status := pod.Status.ExtendedResourceClaimStatus
	return status != nil && slices.ContainsFunc(status.RequestMappings, func(m corev1.ContainerExtendedResourceRequest) bool { return m.ResourceName == name })
}

// claimedBy returns the shares of the requests that a container names, and of those that DRA has made for its limits.
func claimedBy(ctx context.Context, client *cluster.Client, pod *corev1.Pod, container *corev1.Container) (shares []allocation.Share, err error) {
	// The names here are those of ResourceClaims.
	var used []corev1.ResourceClaim
	for _, use := range container.Resources.Claims {
		for i := range pod.Spec.ResourceClaims {
			if name, _, _ := resourceclaim.Name(pod, &pod.Spec.ResourceClaims[i]); name != nil && pod.Spec.ResourceClaims[i].Name == use.Name {
				used = append(used, corev1.ResourceClaim{Name: *name, Request: use.Request})
			}
		}
	}
	if status := pod.Status.ExtendedResourceClaimStatus; status != nil {
		for _, mapping := range status.RequestMappings {
			if mapping.ContainerName == container.Name {
				used = append(used, corev1.ResourceClaim{Name: status.ResourceClaimName, Request: mapping.RequestName})
			}
		}
	}
	for _, use := range used {
		claim, err := client.ResourceV1().ResourceClaims(pod.Namespace).Get(ctx, use.Name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		for _, share := range allocation.Of(claim) {
			if use.Request == "" || use.Request == resourceclaim.BaseRequestRef(share.Request) {
				shares = append(shares, share)
			}
		}
	}
	return shares, nil
}
