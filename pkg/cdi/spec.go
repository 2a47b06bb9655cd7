// Package cdi makes the CDI spec files through which a runtime gives a container its share, and keeps them right.
//
// There is one file for all pools. Runtimes parse every file again on each change and do not reload on a
// miss, so a file for each claim would be slow and racy.
package cdi

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/pkg/hooktask"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
)

// File is a spec file as it should be. Nothing changes it once it is made.
type File struct {
	name string
	kind string
	// data is nil if the file should not exist, because a spec without devices is not valid.
	data []byte
	err  error
	// pools has the name of the pool of each device, by the device's name. The original's devices have none.
	pools map[string]string
	// tasks has what the hook is to do for each device, by the device's name. Only WithHook puts that into data.
	tasks map[string]hooktask.Task
	// withheld has the names of the devices that WithHook has left out of data.
	withheld map[string]bool
	// replacesOriginals is set if the original plugin's specs must go, because this file defines their names.
	replacesOriginals bool
}

// OfPools returns the file of a kind that defines the pools.
func OfPools(kind Kind, pools []pool.Pool) *File {
	var devices []specs.Device
	owners := map[string]string{}
	tasks := map[string]hooktask.Task{}
	for i := range pools {
		p := &pools[i]
		parts := partsOf(p)
		// Levels above the pool's are defined too, clipped, so that containers restart after access is lowered.
		for _, access := range api.AccessLevels() {
			for _, part := range parts {
				name := deviceName(p, part.hca, access)
				grant := part.gives.Grant(access)
				devices = append(devices, device(name, grant))
				owners[name] = p.Name()
				tasks[name] = grant.Task
			}
		}
	}
	file := newFile(strings.ReplaceAll(string(kind), "/", "-")+".json", string(kind), devices)
	file.pools = owners
	file.tasks = tasks
	return file
}

// part is what one name gives at each level of access: a whole pool, or one HCA of it.
type part struct {
	hca   *host.HCA // nil for the whole pool
	gives *pool.Pool
}

func partsOf(p *pool.Pool) (parts []part) {
	// A device without nodes would make the runtime refuse the whole file, so an empty pool has none.
	if p.Empty != "" {
		return nil
	}
	if len(p.HCAs) > 0 {
		parts = append(parts, part{gives: p})
	}
	// A cordoned HCA keeps its name, so that the containers that hold it can restart.
	for _, hca := range p.Matched() {
		if p.PerHCA && !p.LacksParent(hca) {
			parts = append(parts, part{hca: hca, gives: p.Only(hca)})
		}
	}
	return parts
}

// device leaves the grant's task to WithHook.
func device(name string, grant pool.Grant) specs.Device {
	device := specs.Device{Name: name}
	for _, variable := range slices.Sorted(maps.Keys(grant.Env)) {
		device.ContainerEdits.Env = append(device.ContainerEdits.Env, variable+"="+grant.Env[variable])
	}
	for _, node := range grant.Nodes {
		device.ContainerEdits.DeviceNodes = append(device.ContainerEdits.DeviceNodes, &specs.DeviceNode{
			Path:        node.Path,
			Type:        "c",
			Major:       int64(node.Major),
			Minor:       int64(node.Minor),
			FileMode:    &node.Mode,
			Permissions: "rw",
			// Without an owner the runtime would give the node to the container's user, and so open umad to anyone.
			UID: &node.UID,
			GID: &node.GID,
		})
	}
	return device
}

func newFile(name, kind string, devices []specs.Device) *File {
	file := &File{name: name, kind: kind}
	file.define(devices)
	return file
}

func (f *File) define(devices []specs.Device) {
	f.data = nil
	if len(devices) > 0 {
		f.data, f.err = encode(&specs.Spec{Kind: f.kind, Devices: devices})
	}
}

func encode(spec *specs.Spec) ([]byte, error) {
	version, err := specs.MinimumRequiredVersion(spec)
	if err != nil {
		return nil, err
	}
	spec.Version = version
	return json.Marshal(spec)
}
