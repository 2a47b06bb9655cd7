// Package cdi keeps the CDI spec through which a container runtime injects a pool's device nodes.
//
// There is one file for all pools. Runtimes parse every file again on each change and do not reload on a
// miss, so a file for each claim would be slow and racy.
package cdi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
)

// Kind is the kind of a spec. Each binary has its own, so that both can run on a node.
type Kind string

// The kinds of the two binaries.
const (
	DRA    Kind = api.DriverName + "/dra"
	Legacy Kind = api.DriverName + "/legacy"
)

// Name returns the qualified name of a pool's device, or of the device of one HCA of a perHCA pool.
// The kubelet checkpoints these names, so they must never change.
func (k Kind) Name(p *pool.Pool, hca *host.HCA, access api.Access) string {
	return string(k) + "=" + deviceName(p, hca, access)
}

// deviceName starts with a letter, as CDI before 0.5.0 demands.
func deviceName(p *pool.Pool, hca *host.HCA, access api.Access) string {
	name := string(access) + "_" + p.ID()
	if hca != nil {
		name += "_" + hca.ID
	}
	return name
}

// Write makes the kind's file in dir define the pools. The file outlives the process, for containers that restart.
func (k Kind) Write(dir string, pools []pool.Pool) error {
	var devices []specs.Device
	for i := range pools {
		p := &pools[i]
		if p.Empty != "" { // A device without nodes would spoil the whole spec.
			continue
		}
		// Levels above the pool's are defined too, clipped, so that containers restart after access is lowered.
		for _, access := range api.AccessLevels() {
			devices = append(devices, device(deviceName(p, nil, access), p.Nodes(access)))
			if p.PerHCA {
				for _, hca := range p.HCAs {
					devices = append(devices, device(deviceName(p, hca, access), p.Only(hca).Nodes(access)))
				}
			}
		}
	}
	return write(filepath.Join(dir, strings.ReplaceAll(string(k), "/", "-")+".json"), k, devices)
}

func device(name string, nodes []host.Node) specs.Device {
	device := specs.Device{Name: name}
	for _, node := range nodes {
		// Without an owner the runtime would give the node to the container's user, and so open umad to anyone.
		device.ContainerEdits.DeviceNodes = append(device.ContainerEdits.DeviceNodes, &specs.DeviceNode{
			Path: node.Path, Type: "c", Major: int64(node.Major), Minor: int64(node.Minor),
			FileMode: &node.Mode, UID: &node.UID, GID: &node.GID, Permissions: "rw",
		})
	}
	return device
}

// write replaces a spec file atomically, or removes it if there are no devices.
func write(path string, kind Kind, devices []specs.Device) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("write the CDI spec: %w; --cdi-dir must be writable", err)
		}
	}()
	if len(devices) == 0 {
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	spec := &specs.Spec{Kind: string(kind), Devices: devices}
	if spec.Version, err = specs.MinimumRequiredVersion(spec); err != nil {
		return err
	}
	data, err := json.Marshal(spec)
	if err != nil {
		return err
	}
	if old, _ := os.ReadFile(path); bytes.Equal(old, data) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	temp, err := os.CreateTemp(filepath.Dir(path), ".rdma-shared-*.tmp")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	_, err = temp.Write(data)
	if err := errors.Join(err, temp.Chmod(0o644), temp.Close()); err != nil {
		return err
	}
	return os.Rename(temp.Name(), path)
}
