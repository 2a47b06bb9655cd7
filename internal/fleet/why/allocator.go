package why

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"
	"k8s.io/utils/ptr"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
)

// searchTimeout ends a search among slots, where a claim that cannot be met makes the allocator try every combination.
// The scheduler gives up on such a claim too.
const searchTimeout = 2 * time.Second

var errNoFit = errors.New("the devices do not meet the requests")

// obstacle is something that the allocator can be asked to overlook. To overlook one is to overlook those before it too.
type obstacle int

const (
	noObstacle obstacle = iota
	otherClaims
	cordonTaint
	unhealthyTaint
	otherTaints
	// otherDrivers are the claims and taints on the devices of other drivers.
	otherDrivers
)

// allocator asks the scheduler's own allocator.
type allocator struct {
	view     *cluster.View
	programs *cel.Cache
}

func newAllocator(view *cluster.View) allocator {
	programs := cel.NewCache(100, cel.Features{EnableConsumableCapacity: true, EnableListTypeAttributes: true})
	// The first program also builds the compiler, which must not count against the time of a search.
	programs.GetOrCompile("true")
	return allocator{view, programs}
}

// Get and List make it a structured.DeviceClassLister.
func (a allocator) Get(name string) (*resourceapi.DeviceClass, error) {
	if class, exists := a.view.Classes[name]; exists {
		return class.DeviceClass, nil
	}
	return nil, fmt.Errorf("there is no DeviceClass %s", name)
}

func (a allocator) List() (classes []*resourceapi.DeviceClass, _ error) {
	for _, class := range a.view.Classes {
		classes = append(classes, class.DeviceClass)
	}
	return classes, nil
}

// findObstacle returns what keeps claims off a node, and the devices that they would get without it.
// It fails if they could never be met there.
func (a allocator) findObstacle(ctx context.Context, node *corev1.Node, claims []*resourceapi.ResourceClaim) (obstacle, []resourceapi.DeviceRequestAllocationResult, error) {
	if devices, err := a.allocate(ctx, node, claims, noObstacle); err == nil {
		return noObstacle, devices, nil
	}
	// This goes first because each search that fails can take long.
	devices, err := a.allocate(ctx, node, claims, otherDrivers)
	if err != nil {
		return noObstacle, nil, err
	}
	for overlooked := otherClaims; overlooked < otherDrivers; overlooked++ {
		if devices, err := a.allocate(ctx, node, claims, overlooked); err == nil {
			return overlooked, devices, nil
		}
	}
	return otherDrivers, devices, nil
}

// allocate returns the devices of this driver that claims would get.
func (a allocator) allocate(ctx context.Context, node *corev1.Node, claims []*resourceapi.ResourceClaim, overlooked obstacle) (ours []resourceapi.DeviceRequestAllocationResult, _ error) {
	var published []*resourceapi.ResourceSlice
	for _, slice := range slices.Concat(a.view.Slices[node.Name], a.view.Slices[""]) {
		published = append(published, withoutTaints(slice, overlooked))
	}
	// The API server drops the fields of a feature that is off, so it does no harm to have all on.
	features := structured.Features{
		AdminAccess: true, CompatibilityGroups: true, ConsumableCapacity: true, DerivedAttributes: true, DeviceBindingAndStatus: true, DeviceTaints: true,
		FractionalCapacityRange: true, ListTypeAttributes: true, OptionalNodeOperations: true, PartitionableDevices: true, PrioritizedList: true,
	}
	search, err := structured.NewAllocator(ctx, features, a.inUse(published, overlooked), a, published, a.programs)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, searchTimeout, errors.New("there are too many combinations of devices to try"))
	defer cancel()
	results, err := search.Allocate(ctx, node, claims)
	if err == nil && len(results) == 0 {
		return nil, errNoFit
	}
	for _, result := range results {
		ours = append(ours, result.Devices.Results...)
	}
	return slices.DeleteFunc(ours, func(r resourceapi.DeviceRequestAllocationResult) bool { return r.Driver != api.DriverName }), err
}

// inUse returns what claims hold of some slices.
func (a allocator) inUse(published []*resourceapi.ResourceSlice, overlooked obstacle) structured.AllocatedState {
	state := structured.AllocatedState{
		AllocatedDevices:         sets.New[structured.DeviceID](),
		AllocatedSharedDeviceIDs: sets.New[structured.SharedDeviceID](),
		AggregatedCapacity:       structured.NewConsumedCapacityCollection(),
	}
	pools := sets.New[string]()
	for _, slice := range published {
		pools.Insert(slice.Spec.Pool.Name)
	}
	for pool := range pools {
		for _, result := range a.view.Allocated[pool] {
			id := structured.MakeDeviceID(result.Driver, result.Pool, result.Device)
			switch {
			case ptr.Deref(result.AdminAccess, false), overlooked == otherDrivers, overlooked >= otherClaims && result.Driver == api.DriverName:
			case result.ShareID == nil:
				state.AllocatedDevices.Insert(id)
			default:
				state.AllocatedSharedDeviceIDs.Insert(structured.MakeSharedDeviceID(id, result.ShareID))
				state.AggregatedCapacity.Insert(structured.NewDeviceConsumedCapacity(id, result.ConsumedCapacity))
			}
		}
	}
	return state
}

func withoutTaints(slice *resourceapi.ResourceSlice, overlooked obstacle) *resourceapi.ResourceSlice {
	if overlooked < cordonTaint || overlooked < otherDrivers && slice.Spec.Driver != api.DriverName {
		return slice
	}
	copied := *slice
	copied.Spec.Devices = slices.Clone(slice.Spec.Devices)
	for i := range copied.Spec.Devices {
		device := &copied.Spec.Devices[i]
		// An HCA is often cordoned because it is unhealthy. The cordon then counts as the cause.
		cordoned := slices.ContainsFunc(device.Taints, func(taint resourceapi.DeviceTaint) bool { return taint.Key == api.Cordon })
		device.Taints = slices.DeleteFunc(slices.Clone(device.Taints), func(taint resourceapi.DeviceTaint) bool {
			return overlooked >= otherTaints || taint.Key == api.Cordon || taint.Key == api.UnhealthyTaint && (cordoned || overlooked >= unhealthyTaint)
		})
	}
	return &copied
}
