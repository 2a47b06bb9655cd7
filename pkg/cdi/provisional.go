package cdi

import (
	"path/filepath"
	"slices"
	"strings"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/rdma-shared/rdma-shared-driver/pkg/hooktask"
)

// Provisional returns the file to keep in dir while the Node is not known. f has all that any entry of the config could give.
//
// An earlier process knew the labels and the cordon, and containers that restart need its names. So each name stays as
// that process wrote it, with its hook and variables, but loses the nodes that no entry would give now. No name is added: the
// earlier process may have left it out because its HCAs are cordoned.
func (f *File) Provisional(dir string) *File {
	allowed := map[string][]*specs.DeviceNode{}
	for _, d := range f.parse(f.data).Devices {
		allowed[d.Name] = append(allowed[d.Name], d.ContainerEdits.DeviceNodes...)
	}
	// A file that cannot be read has no names to keep.
	written, _ := read(filepath.Join(dir, f.name))
	var devices []specs.Device
	pools := map[string]string{}
	tasks := map[string]hooktask.Task{}
	for _, d := range f.parse(written).Devices {
		narrowed, usable := narrow(d, allowed[d.Name])
		if _, twice := tasks[d.Name]; usable && !twice {
			devices = append(devices, narrowed)
			pools[d.Name] = f.pools[d.Name]
			tasks[d.Name] = writtenTask(d)
		}
	}
	file := newFile(f.name, f.kind, devices)
	file.pools = pools
	file.tasks = tasks
	return file
}

// narrow returns a device with those of the allowed nodes that old has, and whether an HCA is left among them.
func narrow(old specs.Device, allowed []*specs.DeviceNode) (narrowed specs.Device, usable bool) {
	narrowed.Name = old.Name
	narrowed.ContainerEdits.Env = old.ContainerEdits.Env
	for _, node := range old.ContainerEdits.DeviceNodes {
		i := slices.IndexFunc(allowed, func(a *specs.DeviceNode) bool { return node != nil && a.Path == node.Path })
		if i >= 0 {
			narrowed.ContainerEdits.DeviceNodes = append(narrowed.ContainerEdits.DeviceNodes, allowed[i])
			usable = usable || strings.HasPrefix(filepath.Base(node.Path), "uverbs")
		}
	}
	return narrowed, usable
}
