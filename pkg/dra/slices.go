package dra

import (
	"path/filepath"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/dynamic-resource-allocation/deviceattribute"
	"k8s.io/dynamic-resource-allocation/resourceslice"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
)

type attributes = map[resourceapi.QualifiedName]resourceapi.DeviceAttribute

// resources returns the slices of all pools. Those that are blocked count as unhealthy.
func (c catalog) resources(state *pool.State, blocked map[string]bool) *resourceslice.DriverResources {
	resources := &resourceslice.DriverResources{Pools: map[string]resourceslice.Pool{}}
	for i := range state.Pools {
		p := &state.Pools[i]
		resources.Pools[poolName(c.node, p)] = resourceslice.Pool{Slices: chunk(c.published(p, blocked[p.Name()]))}
	}
	return resources
}

func (c catalog) published(p *pool.Pool, blocked bool) (published []resourceapi.Device) {
	for _, g := range c.groups(p) {
		template := resourceapi.Device{Attributes: c.describe(g.of)}
		if blocked || g.of.Unhealthy() {
			template.Taints = append(template.Taints, noSchedule(api.UnhealthyTaint))
		}
		if g.cordoned {
			template.Taints = append(template.Taints, noSchedule(api.Cordon))
		}
		// Where the cluster has no taints, the only way to keep new pods off is to withdraw the devices.
		if len(template.Taints) > 0 && !c.taints {
			continue
		}
		for _, d := range g.devices {
			published = append(published, d.publish(template, p.SharesMax))
		}
	}
	return published
}

func noSchedule(key string) resourceapi.DeviceTaint {
	return resourceapi.DeviceTaint{Key: key, Effect: resourceapi.DeviceTaintEffectNoSchedule}
}

func chunk(devices []resourceapi.Device) (chunks []resourceslice.Slice) {
	// An empty slice shows that the driver is there and knows the pool.
	if len(devices) == 0 {
		return []resourceslice.Slice{{}}
	}
	for part := range slices.Chunk(devices, resourceapi.ResourceSliceMaxDevicesWithAdvancedFeatures) {
		chunks = append(chunks, resourceslice.Slice{Devices: part})
	}
	return chunks
}

func (d device) publish(template resourceapi.Device, sharesMax int) resourceapi.Device {
	template.Name = d.name
	if d.shares > 0 {
		one := resource.NewQuantity(1, resource.DecimalSI)
		allowed := &resourceapi.CapacityRequestPolicyRange{Min: one}
		if sharesMax > 0 {
			// The API server refuses a maximum above the device's capacity.
			allowed.Max = resource.NewQuantity(int64(min(sharesMax, d.shares)), resource.DecimalSI)
		}
		template.AllowMultipleAllocations = new(true)
		template.Capacity = map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{api.CapacityShares: {
			Value:         *resource.NewQuantity(int64(d.shares), resource.DecimalSI),
			RequestPolicy: &resourceapi.CapacityRequestPolicy{Default: one, ValidRange: allowed},
		}}
	}
	return template
}

// describe returns the attributes of a device that gives all HCAs of p. Our own attributes are always there,
// because a CEL error on one node fails a pod on all of them.
func (c catalog) describe(p *pool.Pool) attributes {
	described := attributes{
		api.AttributeResourcePrefix: {StringValue: &p.ResourcePrefix},
		api.AttributeResourceName:   {StringValue: &p.ResourceName},
		api.AttributeRdmaHcaMax:     {IntValue: new(int64(p.RdmaHcaMax))},
		api.AttributeHCACount:       {IntValue: new(int64(len(p.HCAs)))},
		api.AttributeVendorID:       common(p.HCAs, func(h *host.HCA) string { return h.VendorID }),
		api.AttributeDeviceID:       common(p.HCAs, func(h *host.HCA) string { return h.DeviceID }),
		api.AttributeKernelDriver:   common(p.HCAs, func(h *host.HCA) string { return h.Driver }),
		api.AttributeRdmaDevice:     common(p.HCAs, func(h *host.HCA) string { return h.Name }),
		api.AttributeIfName:         common(p.HCAs, (*host.HCA).FirstNetdev),
		api.AttributeLinkLayer:      common(p.HCAs, linkLayer),
	}
	c.addTopology(described, p.HCAs)
	return described
}

// addTopology adds those of Kubernetes' standard attributes on which all HCAs agree. An empty one would match
// the empty one of any other device.
func (c catalog) addTopology(described attributes, hcas []*host.HCA) {
	root := common(hcas, c.pcieRoot)
	if *root.StringValue != "" {
		described[deviceattribute.StandardDeviceAttributePCIeRoot] = root
	}

	address := host.Common(hcas, func(h *host.HCA) string { return h.PCIAddress })
	if busID, err := deviceattribute.GetPCIBusIDAttribute(address); err == nil {
		described[busID.Name] = busID.Value
	}

	node := host.CommonNUMANode(hcas, func(h *host.HCA) *int { return h.NUMANode })
	if node == nil {
		return
	}
	if numa, err := deviceattribute.GetNUMANodeAttribute(*node, deviceattribute.ScalarAttribute); err == nil {
		described[numa.Name] = numa.Value
	}
}

// common returns the value on which all HCAs agree. It is empty if they do not, or if it is too long to publish.
func common(hcas []*host.HCA, get func(*host.HCA) string) resourceapi.DeviceAttribute {
	value := host.Common(hcas, get)
	if len(value) > resourceapi.DeviceAttributeMaxValueLength {
		value = ""
	}
	return resourceapi.DeviceAttribute{StringValue: &value}
}

func linkLayer(hca *host.HCA) string {
	return host.Common(hca.Ports, func(port host.Port) string { return port.LinkLayer })
}

func (c catalog) pcieRoot(hca *host.HCA) string {
	sysfs := deviceattribute.WithFSFromRoot(filepath.Join(c.hostRoot, "sys"))
	attribute, err := deviceattribute.GetPCIeRootAttributeByPCIBusID(hca.PCIAddress, sysfs)
	if err != nil {
		return ""
	}
	return *attribute.Value.StringValue
}
