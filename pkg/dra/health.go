package dra

import (
	"cmp"
	"context"
	"time"

	"k8s.io/dynamic-resource-allocation/kubeletplugin"
)

// healthInterval is well within the 30 s after which the kubelet calls a device's health unknown.
const healthInterval = 10 * time.Second

// WatchHealthStatus also reports on devices that are withdrawn or gone, since running pods hold them.
func (p plugin) WatchHealthStatus(ctx context.Context, reports chan<- kubeletplugin.DeviceHealthReport) error {
	var faults map[string]map[string]string
	for {
		now := p.view.Load()
		faults = now.faults(faults)
		var report kubeletplugin.DeviceHealthReport
		for pool, devices := range faults {
			for device, fault := range devices {
				health := kubeletplugin.HealthStatusHealthy
				if fault != "" {
					health = kubeletplugin.HealthStatusUnhealthy
				}
				report.Devices = append(report.Devices, kubeletplugin.DeviceHealth{
					PoolName: pool, DeviceName: device, Health: health, Message: fault, LastUpdated: time.Now()})
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case reports <- report:
		}
		select {
		case <-ctx.Done():
			return nil
		case <-now.replaced:
		case <-time.After(healthInterval):
		}
	}
}

// faults returns what is wrong with each device of each ResourceSlice pool, or "". A device that was among
// the earlier faults stays if it is the HCAs that went, and not just the size of the pool that changed.
func (v *view) faults(earlier map[string]map[string]string) map[string]map[string]string {
	faults := map[string]map[string]string{}
	for i := range v.state.Pools {
		p := &v.state.Pools[i]
		name := poolName(v.catalog.node, p)
		faults[name] = map[string]string{}
		for device := range earlier[name] {
			if len(p.HCAs) == 0 || p.PerHCA && !wholePoolDevice.MatchString(device) {
				faults[name][device] = cmp.Or(p.Empty, "the HCA has left the pool")
			}
		}
		devices, _ := v.catalog.devices(p)
		for _, d := range devices {
			faults[name][d.name] = d.of.Unhealthy()
		}
	}
	return faults
}
