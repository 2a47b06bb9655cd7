package dra

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/dynamic-resource-allocation/deviceattribute"
	"k8s.io/dynamic-resource-allocation/resourceslice"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/naming"
	"github.com/rdma-shared/rdma-shared-driver/internal/problem"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
)

// Device names are a prefix and a number, or the ID of an HCA. Claims store them.
const (
	sharedPrefix = "shared-"
	slotPrefix   = "slot-"
)

// catalog turns pools into ResourceSlices for a cluster with certain features.
type catalog struct {
	node     string
	hostRoot string
	layout   Layout // never auto
	maxSlots int
	taints   bool
}

// device is one device of a ResourceSlice pool.
type device struct {
	name   string
	shares int        // 0 for a slot
	of     *pool.Pool // the HCAs behind it
}

// poolName returns the name of a pool's ResourceSlice pool, which must be unique among all nodes.
func poolName(node string, p *pool.Pool) string {
	if len(node)+1+len(p.ID()) > resourceapi.PoolNameMaxLength {
		node = naming.Unique(node, node)
	}
	return node + "/" + p.ID()
}

// devices returns as few devices as serve the pool. When a claim cannot be met, the scheduler tries every
// combination of identical devices, and its time-out fails the pod on all nodes.
func (c catalog) devices(p *pool.Pool) (devices []device, problems []problem.Problem) {
	warn := func(reason, message, remedy string) {
		problems = append(problems, problem.Problem{Reason: reason, Message: "pool " + p.Name() + " " + message, Remedy: remedy})
	}
	const useCapacity = "use the capacity layout, which needs the feature gate DRAConsumableCapacity (on from Kubernetes 1.36)"
	switch {
	case p.Empty != "":
	case len(p.ResourcePrefix) > resourceapi.DeviceAttributeMaxValueLength:
		warn(problem.PoolLeftOut, "is left out, because its prefix does not fit in a device attribute", "shorten resourcePrefix to 64 characters")
	case c.layout == Slots && p.PerHCA:
		warn(problem.PoolLeftOut, "is left out, because the slots layout cannot serve perHCA", useCapacity)
	case c.layout == Slots:
		if p.RdmaHcaMax > c.maxSlots {
			warn("RDMASlotsCapped", fmt.Sprintf("offers %d of its %d shares, the most that --max-slots allows", c.maxSlots, p.RdmaHcaMax),
				"raise --max-slots, or "+useCapacity)
		}
		for i := range min(p.RdmaHcaMax, c.maxSlots) {
			devices = append(devices, device{slotPrefix + strconv.Itoa(i), 0, p})
		}
	case p.PerHCA:
		for _, hca := range p.HCAs {
			devices = append(devices, device{hca.ID, p.RdmaHcaMax, p.Only(hca)})
		}
	default:
		// A request never gets a device twice, so a count of n needs n devices.
		n := min(p.MaxSharesPerRequest, p.RdmaHcaMax)
		for i := range n {
			devices = append(devices, device{sharedPrefix + strconv.Itoa(i), (p.RdmaHcaMax + n - 1 - i) / n, p})
		}
	}
	return devices, problems
}

func (c catalog) resources(state *pool.State) (*resourceslice.DriverResources, []problem.Problem) {
	resources := &resourceslice.DriverResources{Pools: map[string]resourceslice.Pool{}}
	var problems []problem.Problem
	for i := range state.Pools {
		p := &state.Pools[i]
		devices, warnings := c.devices(p)
		problems = append(problems, warnings...)

		var published []resourceapi.Device
		var template resourceapi.Device
		for j, d := range devices {
			if j == 0 || d.of != devices[j-1].of {
				template = c.describe(d.of)
			}
			if len(template.Taints) == 0 || c.taints { // Where taints are off, an unhealthy device is withdrawn.
				published = append(published, d.publish(template))
			}
		}
		var chunks []resourceslice.Slice
		for chunk := range slices.Chunk(published, resourceapi.ResourceSliceMaxDevicesWithAdvancedFeatures) {
			chunks = append(chunks, resourceslice.Slice{Devices: chunk})
		}
		if chunks == nil { // An empty slice shows that the driver is there and knows the pool.
			chunks = []resourceslice.Slice{{}}
		}
		resources.Pools[poolName(c.node, p)] = resourceslice.Pool{Slices: chunks}
	}
	return resources, problems
}

func (d device) publish(template resourceapi.Device) resourceapi.Device {
	template.Name = d.name
	if d.shares > 0 {
		one := resource.NewQuantity(1, resource.DecimalSI)
		template.AllowMultipleAllocations = new(true)
		template.Capacity = map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{api.CapacityShares: {
			Value:         *resource.NewQuantity(int64(d.shares), resource.DecimalSI),
			RequestPolicy: &resourceapi.CapacityRequestPolicy{Default: one, ValidRange: &resourceapi.CapacityRequestPolicyRange{Min: one}},
		}}
	}
	return template
}

// describe returns the attributes and taints of a device that gives all HCAs of p. Our own attributes are
// always there, because a CEL error on one node fails a pod on all of them.
func (c catalog) describe(p *pool.Pool) resourceapi.Device {
	common := func(get func(*host.HCA) string) resourceapi.DeviceAttribute {
		value := host.Common(p.HCAs, get)
		if len(value) > resourceapi.DeviceAttributeMaxValueLength {
			value = ""
		}
		return resourceapi.DeviceAttribute{StringValue: &value}
	}
	described := resourceapi.Device{Attributes: map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{
		api.AttributeResourcePrefix: {StringValue: &p.ResourcePrefix},
		api.AttributeResourceName:   {StringValue: &p.ResourceName},
		api.AttributeRdmaHcaMax:     {IntValue: new(int64(p.RdmaHcaMax))},
		api.AttributeHCACount:       {IntValue: new(int64(len(p.HCAs)))},
		api.AttributeVendorID:       common(func(h *host.HCA) string { return h.VendorID }),
		api.AttributeDeviceID:       common(func(h *host.HCA) string { return h.DeviceID }),
		api.AttributeKernelDriver:   common(func(h *host.HCA) string { return h.Driver }),
		api.AttributeRdmaDevice:     common(func(h *host.HCA) string { return h.Name }),
		api.AttributeIfName:         common((*host.HCA).FirstNetdev),
		api.AttributeLinkLayer: common(func(h *host.HCA) string {
			return host.Common(h.Ports, func(port host.Port) string { return port.LinkLayer })
		}),
	}}

	standard := func(attribute deviceattribute.DeviceAttribute, err error) {
		if err == nil {
			described.Attributes[attribute.Name] = attribute.Value
		}
	}
	sysfs := deviceattribute.WithFSFromRoot(filepath.Join(c.hostRoot, "sys"))
	if root := common(func(h *host.HCA) string {
		attribute, err := deviceattribute.GetPCIeRootAttributeByPCIBusID(h.PCIAddress, sysfs)
		if err != nil {
			return ""
		}
		return *attribute.Value.StringValue
	}); *root.StringValue != "" {
		described.Attributes[deviceattribute.StandardDeviceAttributePCIeRoot] = root
	}
	standard(deviceattribute.GetPCIBusIDAttribute(host.Common(p.HCAs, func(h *host.HCA) string { return h.PCIAddress })))
	if node := host.CommonNUMANode(p.HCAs, func(h *host.HCA) *int { return h.NUMANode }); node != nil {
		standard(deviceattribute.GetNUMANodeAttribute(*node, deviceattribute.ScalarAttribute))
	}

	if p.Unhealthy() != "" {
		described.Taints = []resourceapi.DeviceTaint{{Key: api.UnhealthyTaint, Effect: resourceapi.DeviceTaintEffectNoSchedule}}
	}
	return described
}
