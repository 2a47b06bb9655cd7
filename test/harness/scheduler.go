package harness

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"
)

// Scheduler allocates claims with kube-scheduler's own allocator, and remembers what it has handed out.
type Scheduler struct {
	classes classes
	state   structured.AllocatedState
	cel     *cel.Cache
	claims  int
}

type classes []*resourceapi.DeviceClass

func (c classes) List() ([]*resourceapi.DeviceClass, error) { return c, nil }

func (c classes) Get(name string) (*resourceapi.DeviceClass, error) {
	if i := slices.IndexFunc(c, func(class *resourceapi.DeviceClass) bool { return class.Name == name }); i >= 0 {
		return c[i], nil
	}
	return nil, fmt.Errorf("no DeviceClass %q", name)
}

// NewScheduler returns a scheduler that has allocated nothing.
func NewScheduler(deviceClasses []*resourceapi.DeviceClass) *Scheduler {
	return &Scheduler{classes: deviceClasses, cel: cel.NewCache(100, cel.Features{EnableConsumableCapacity: true}), state: structured.AllocatedState{
		AllocatedDevices: sets.New[structured.DeviceID](), AllocatedSharedDeviceIDs: sets.New[structured.SharedDeviceID](),
		AggregatedCapacity: structured.NewConsumedCapacityCollection()}}
}

// Request returns a request for count devices of a class, each with the given shares unless that is 0.
func Request(name, class string, count, shares int64) resourceapi.DeviceRequest {
	exactly := &resourceapi.ExactDeviceRequest{DeviceClassName: class, AllocationMode: resourceapi.DeviceAllocationModeExactCount, Count: count}
	if shares > 0 {
		exactly.Capacity = &resourceapi.CapacityRequirements{
			Requests: map[resourceapi.QualifiedName]resource.Quantity{"shares": *resource.NewQuantity(shares, resource.DecimalSI)}}
	}
	return resourceapi.DeviceRequest{Name: name, Exactly: exactly}
}

// Try returns an allocated claim without remembering it, or nil if the claim must wait.
func (s *Scheduler) Try(ctx context.Context, published []*resourceapi.ResourceSlice, devices resourceapi.DeviceClaim) (*resourceapi.ResourceClaim, error) {
	s.claims++
	name := "claim-" + strconv.Itoa(s.claims)
	claim := &resourceapi.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: "default", UID: types.UID(name)},
		Spec: resourceapi.ResourceClaimSpec{Devices: devices}}
	features := structured.Features{ConsumableCapacity: true, DeviceTaints: true, PrioritizedList: true}
	allocator, err := structured.NewAllocator(ctx, features, s.state, s.classes, published, s.cel)
	if err != nil {
		return nil, err
	}
	results, err := allocator.Allocate(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: NodeName}}, []*resourceapi.ResourceClaim{claim})
	if err != nil || len(results) == 0 {
		return nil, err
	}
	claim.Status.Allocation = &results[0]
	return claim, nil
}

// Hold counts a claim's devices as taken.
func (s *Scheduler) Hold(claim *resourceapi.ResourceClaim) {
	for _, result := range claim.Status.Allocation.Devices.Results {
		id := structured.MakeDeviceID(result.Driver, result.Pool, result.Device)
		if result.ShareID == nil {
			s.state.AllocatedDevices.Insert(id)
			continue
		}
		s.state.AllocatedSharedDeviceIDs.Insert(structured.MakeSharedDeviceID(id, result.ShareID))
		s.state.AggregatedCapacity.Insert(structured.NewDeviceConsumedCapacity(id, result.ConsumedCapacity))
	}
}
