// Package podresources asks the kubelet what it has given to pods. The kubelet answers from its memory.
//
// It lists no plain init container, and of a claim it lists all, also the requests that are for other containers.
package podresources

import (
	"path"
	"slices"

	kubeletapi "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
)

// Name is that of a pod, or of a claim.
type Name struct{ Namespace, Name string }

func (n Name) String() string { return n.Namespace + "/" + n.Name }

// Pod is what a pod has got.
type Pod struct {
	Name
	// Containers has the grants of each container, by its name.
	Containers map[string]Grants
	// Grants are those of all containers together.
	Grants
}

// Find returns the pod of a name, or nil.
func Find(pods []*Pod, name Name) *Pod {
	for _, pod := range pods {
		if pod.Name == name {
			return pod
		}
	}
	return nil
}

// Grants have each device once.
type Grants struct {
	// Devices has the IDs of device plugins' devices, by resource name.
	Devices map[string][]string
	// Claimed has the devices of this driver in claims.
	Claimed []Claimed
}

// Claimed is one of this driver's devices in a claim.
type Claimed struct {
	Claim          Name
	PoolID, Device string
	// ShareID is empty for a slot, and with a kubelet that does not tell it.
	ShareID string
}

// HCAsOf returns the HCAs of a pool that the grants give. It is empty if they have no share of the pool.
func (g Grants) HCAsOf(p *pool.Pool) []*host.HCA {
	if len(g.Devices[p.Name()]) > 0 {
		return p.Matched()
	}
	id := p.ID()
	return slices.DeleteFunc(p.Matched(), func(hca *host.HCA) bool {
		return !slices.ContainsFunc(g.Claimed, func(c Claimed) bool { return c.PoolID == id && (!p.PerHCA || c.Device == hca.ID) })
	})
}

func (g *Grants) add(container *kubeletapi.ContainerResources) {
	if g.Devices == nil {
		g.Devices = map[string][]string{}
	}
	// The kubelet may list one device at a time, so the IDs are gathered first, and repeats are dropped after.
	for _, devices := range container.GetDevices() {
		name := devices.GetResourceName()
		g.Devices[name] = append(g.Devices[name], devices.GetDeviceIds()...)
	}
	for name, ids := range g.Devices {
		slices.Sort(ids)
		g.Devices[name] = slices.Compact(ids)
	}
	for _, claim := range container.GetDynamicResources() {
		for _, device := range claim.GetClaimResources() {
			claimed := Claimed{
				Claim: Name{claim.GetClaimNamespace(), claim.GetClaimName()},
				// A ResourceSlice pool is named <node>/<ID>.
				PoolID:  path.Base(device.GetPoolName()),
				Device:  device.GetDeviceName(),
				ShareID: device.GetShareId(),
			}
			if device.GetDriverName() == api.DriverName && !slices.Contains(g.Claimed, claimed) {
				g.Claimed = append(g.Claimed, claimed)
			}
		}
	}
}

func podOf(listed *kubeletapi.PodResources) *Pod {
	pod := &Pod{Name: Name{listed.GetNamespace(), listed.GetName()}, Containers: map[string]Grants{}}
	for _, container := range listed.GetContainers() {
		var own Grants
		own.add(container)
		pod.Containers[container.GetName()] = own
		pod.add(container)
	}
	return pod
}
