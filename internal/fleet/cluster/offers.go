package cluster

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/rdma-shared/rdma-shared-driver/api"
)

// The plugins that serve pools.
const (
	DRA    = "dra"
	Legacy = "legacy"
)

// Offer is a pool on one node, as one of the two plugins serves it.
type Offer struct {
	Pool, Node, Plugin string
	// Devices is empty for a pool that offers nothing. The legacy plugin's shares count as one device.
	Devices []Device
	// Used is what pods hold, also of devices that are no longer offered.
	Used int
	// MissingSlices is not 0 while the driver is publishing the pool. The scheduler does not use it meanwhile.
	MissingSlices int64

	generation int64
}

type offerKey struct{ pool, node, plugin string }

// Device is some shares that give the same HCAs.
type Device struct {
	Name string
	// HCA is the name of its HCA, if it has just one.
	HCA string
	// Shares is 1 for a slot. Taken is how many the scheduler counts as gone, and Most how many one request may ask for.
	Shares, Taken, Most int
	// Unhealthy is also set by the taint of a DeviceTaintRule.
	Unhealthy, Cordoned bool
}

// Offer returns nil if the plugin does not serve the pool on that node.
func (v *View) Offer(pool, node, plugin string) *Offer { return v.offers[offerKey{pool, node, plugin}] }

// OfferInSlices returns the offer with the name of a ResourceSlice pool, or nil.
func (v *View) OfferInSlices(name string) *Offer { return v.bySlicePool[name] }

// Shares returns what the pool offers, taken or not.
func (o *Offer) Shares() (shares int) {
	for _, d := range o.Devices {
		if !d.Cordoned {
			shares += d.Shares
		}
	}
	return shares
}

// Free returns the shares that a new pod could get.
func (o *Offer) Free() (free int) {
	for _, d := range o.Devices {
		if !d.Cordoned && !d.Unhealthy {
			free += max(d.Shares-d.Taken, 0)
		}
	}
	return free
}

// Healthy reports whether the pool offers shares, and none of them is unhealthy. A cordon is no fault.
func (o *Offer) Healthy() bool {
	return o.Shares() > 0 && !slices.ContainsFunc(o.Devices, func(d Device) bool { return d.Unhealthy && !d.Cordoned })
}

func (c *Client) readSlices(ctx context.Context, v *View) error {
	var rules []*resourceapi.DeviceTaintRule
	err := ifServed(Each(ctx, c.ResourceV1().DeviceTaintRules().List, metav1.ListOptions{}, func(rule *resourceapi.DeviceTaintRule) {
		rules = append(rules, rule)
	}))
	if err != nil && !apierrors.IsForbidden(err) {
		return err
	}
	v.seesTaintRules = err == nil

	var options metav1.ListOptions
	if !v.scope.ForAllocator {
		options.FieldSelector = resourceapi.ResourceSliceSelectorDriver + "=" + api.DriverName
	}
	err = Each(ctx, c.ResourceV1().ResourceSlices().List, options, func(slice *resourceapi.ResourceSlice) {
		addTaints(&slice.Spec, rules)
		node := ptr.Deref(slice.Spec.NodeName, "")
		if v.scope.ForAllocator {
			v.Slices[node] = append(v.Slices[node], slice)
		}
		if slice.Spec.Driver == api.DriverName && node != "" {
			v.addSlice(&slice.Spec)
		}
	})
	v.SeesSlices, err = c.Allowed(ifServed(err), "list resourceslices.resource.k8s.io", "the pools of DRA are not shown")
	return err
}

// addTaints does what the scheduler's slice tracker does. That needs informers, and so the right to watch.
func addTaints(slice *resourceapi.ResourceSliceSpec, rules []*resourceapi.DeviceTaintRule) {
	matches := func(wanted *string, name string) bool { return wanted == nil || *wanted == name }
	for _, rule := range rules {
		selector := rule.Spec.DeviceSelector
		if selector == nil || !matches(selector.Driver, slice.Driver) || !matches(selector.Pool, slice.Pool.Name) {
			continue
		}
		for i := range slice.Devices {
			if device := &slice.Devices[i]; matches(selector.Device, device.Name) {
				device.Taints = append(device.Taints, rule.Spec.Taint)
			}
		}
	}
}

// addSlice keeps only the newest generation of a pool, as the scheduler does.
func (v *View) addSlice(slice *resourceapi.ResourceSliceSpec) {
	offer := v.bySlicePool[slice.Pool.Name]
	if offer == nil || offer.generation < slice.Pool.Generation {
		offer = &Offer{Node: *slice.NodeName, Plugin: DRA, MissingSlices: slice.Pool.ResourceSliceCount, generation: slice.Pool.Generation}
		v.bySlicePool[slice.Pool.Name] = offer
	}
	if offer.generation > slice.Pool.Generation {
		return
	}
	offer.MissingSlices--
	for i := range slice.Devices {
		device := &slice.Devices[i]
		offer.Pool = attribute(device, api.AttributeResourcePrefix) + "/" + attribute(device, api.AttributeResourceName)
		offer.Devices = append(offer.Devices, deviceOf(device))
	}
}

func attribute(device *resourceapi.Device, name resourceapi.QualifiedName) string {
	return ptr.Deref(device.Attributes[name].StringValue, "")
}

func deviceOf(published *resourceapi.Device) Device {
	d := Device{Name: published.Name, HCA: attribute(published, api.AttributeRdmaDevice), Shares: 1, Most: 1}
	if capacity, has := published.Capacity[api.CapacityShares]; has {
		d.Shares = int(capacity.Value.Value())
		d.Most = d.Shares
		if policy := capacity.RequestPolicy; policy != nil && policy.ValidRange != nil && policy.ValidRange.Max != nil {
			d.Most = int(policy.ValidRange.Max.Value())
		}
	}
	for _, taint := range published.Taints {
		if taint.Key == api.Cordon {
			d.Cordoned = true
		} else if taint.Effect != resourceapi.DeviceTaintEffectNone {
			d.Unhealthy = true
		}
	}
	return d
}

// listOffers names the offers of DRA, and finds those of the legacy plugin in the resources of the Nodes.
func (v *View) listOffers(configured []string) {
	for _, pool := range configured {
		v.addPool(pool)
	}
	for _, class := range v.Classes {
		v.addPool(class.Pool)
	}
	for _, offer := range v.bySlicePool {
		v.addPool(offer.Pool)
	}
	for name, offer := range v.bySlicePool {
		// A slice without devices has only the pool's ID.
		if offer.Pool == "" {
			offer.Pool = v.poolWithID(path.Base(name))
		}
		v.addOffer(offer)
	}
	for _, node := range v.Nodes {
		for name, capacity := range node.Status.Capacity {
			pool := string(name)
			// A Node lists a resource for good. Where DRA has taken over, the 0 says nothing.
			if !v.MayBePool(pool) || capacity.IsZero() && (v.Offer(pool, node.Name, DRA) != nil || v.ClassOfLimit(pool).Ours) {
				continue
			}
			offer := &Offer{Pool: pool, Node: node.Name, Plugin: Legacy}
			if shares := int(capacity.Value()); shares > 0 {
				// The plugin marks all shares of a pool as unhealthy, or none.
				allocatable := node.Status.Allocatable[name]
				offer.Devices = []Device{{Shares: shares, Most: shares, Unhealthy: allocatable.IsZero()}}
			}
			v.addOffer(offer)
		}
	}
	slices.SortFunc(v.Offers, func(a, b *Offer) int {
		return cmp.Or(strings.Compare(a.Pool, b.Pool), strings.Compare(a.Node, b.Node), strings.Compare(a.Plugin, b.Plugin))
	})
}

func (v *View) addOffer(offer *Offer) {
	if strings.Contains(offer.Pool, "/") {
		v.addPool(offer.Pool)
	}
	v.offers[offerKey{offer.Pool, offer.Node, offer.Plugin}] = offer
	v.Offers = append(v.Offers, offer)
}
