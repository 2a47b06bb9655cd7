package cdi

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"go.yaml.in/yaml/v3"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/naming"
	"github.com/rdma-shared/rdma-shared-driver/pkg/hooktask"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
)

const (
	originalKind = "nvidia.com/net-rdma"
	// The original plugin deletes files whose names start with "nvidia.com", so this one's does not.
	originalFile = api.DriverName + "-original.json"
)

// OfOriginal returns the file that defines the names of k8s-rdma-shared-dev-plugin, which are PCI addresses.
// An HCA that is in several pools gets the widest access and the most generous memlock among them, and no interface or variable.
func OfOriginal(pools []pool.Pool) *File {
	widest := map[string][]host.Node{}
	tasks := map[string]hooktask.Task{}
	for i := range pools {
		for _, hca := range pools[i].Matched() {
			ownsAddress := hca.ID == naming.Label("pci-"+hca.PCIAddress)
			if pools[i].Empty != "" || !ownsAddress {
				continue
			}
			grant := pools[i].Only(hca).Grant(api.AccessFull)
			if len(grant.Nodes) > len(widest[hca.PCIAddress]) {
				widest[hca.PCIAddress] = grant.Nodes
			}
			memlock := max(tasks[hca.PCIAddress].Memlock, grant.Task.Memlock)
			tasks[hca.PCIAddress] = hooktask.Task{Memlock: memlock}
		}
	}
	var devices []specs.Device
	for _, address := range slices.Sorted(maps.Keys(widest)) {
		devices = append(devices, device(address, pool.Grant{Nodes: widest[address]}))
	}
	file := newFile(originalFile, originalKind, devices)
	file.tasks = tasks
	file.replacesOriginals = true
	return file
}

// removeOriginals removes the specs that the original plugin has left. They go stale, and a name that is
// defined twice resolves to nothing.
func removeOriginals(dir string) error {
	entries, _ := os.ReadDir(dir) // It is absent when nothing has written a spec.
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if entry.Name() != originalFile && isOriginal(path) {
			if err := os.Remove(path); err != nil {
				return err
			}
		}
	}
	return nil
}

func isOriginal(path string) bool {
	if ext := filepath.Ext(path); ext != ".json" && ext != ".yaml" {
		return false
	}
	data, err := read(path)
	// Most files are a GPU driver's, and large, so only likely ones are parsed.
	if err != nil || !bytes.Contains(data, []byte("net-rdma")) {
		return false
	}
	var spec struct{ Kind string }
	return yaml.Unmarshal(data, &spec) == nil && spec.Kind == originalKind
}
