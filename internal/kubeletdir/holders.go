package kubeletdir

import (
	"encoding/json"
	"os"
	"path/filepath"
)

// Device is one device of a device plugin.
type Device struct{ Resource, ID string }

// DeviceHolders returns the UID of the pod that has each device. The checkpoint's format is the kubelet's own
// affair, so one that cannot be read counts as empty.
func DeviceHolders(root string) map[Device]string {
	data, err := os.ReadFile(filepath.Join(DevicePlugins(root), "kubelet_internal_checkpoint"))
	if err != nil {
		return nil
	}
	var checkpoint struct {
		Data struct {
			PodDeviceEntries []struct {
				PodUID, ResourceName string
				// DeviceIDs are by NUMA node.
				DeviceIDs map[string][]string
			}
		}
	}
	if json.Unmarshal(data, &checkpoint) != nil {
		return nil
	}
	holders := map[Device]string{}
	for _, entry := range checkpoint.Data.PodDeviceEntries {
		for _, ids := range entry.DeviceIDs {
			for _, id := range ids {
				holders[Device{entry.ResourceName, id}] = entry.PodUID
			}
		}
	}
	return holders
}
