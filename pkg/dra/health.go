package dra

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/dynamic-resource-allocation/kubeletplugin"

	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
	"github.com/rdma-shared/rdma-shared-driver/pkg/diagnosis"
)

const (
	// healthInterval is well within the 30 s after which the kubelet calls a device's health unknown.
	healthInterval = 10 * time.Second
	// maxReportBytes leaves a margin below the 4 MiB that the kubelet's gRPC client accepts.
	maxReportBytes = 3500 << 10
	// deviceOverhead is more than the encoding adds to the texts of one device.
	deviceOverhead = 32
	shortFault     = "see inspect"
)

// faults has what is wrong with each device, or "", by ResourceSlice pool and device.
type faults map[string]map[string]string

// WatchHealthStatus also reports on devices that are withdrawn or gone, since running pods hold them.
func (p plugin) WatchHealthStatus(ctx context.Context, reports chan<- kubeletplugin.DeviceHealthReport) error {
	var known faults
	for {
		now, replaced := p.view.Follow()
		known = now.faults(known)
		for _, report := range fit(known.devices()) {
			select {
			case <-ctx.Done():
				return nil
			case reports <- report:
			}
		}
		if !watch.Either(ctx, replaced, time.After(healthInterval)) {
			return nil
		}
	}
}

// faults keeps a device of the earlier faults if it is the HCAs that went, and not just the size of the pool
// that changed.
func (v view) faults(earlier faults) faults {
	all := faults{}
	for i := range v.state.Pools {
		p := &v.state.Pools[i]
		name := poolName(v.catalog.node, p)
		all[name] = map[string]string{}
		for device := range earlier[name] {
			if len(p.HCAs) == 0 || p.PerHCA && !wholePoolDevice.MatchString(device) {
				all[name][device] = cmp.Or(diagnosis.WhyEmpty(v.state.Host, p), "the HCA has left the pool")
			}
		}
		for _, g := range v.catalog.groups(p) {
			fault := diagnosis.WhyUnhealthy(g.of)
			for _, d := range g.devices {
				all[name][d.name] = fault
			}
		}
	}
	return all
}

func (f faults) devices() (devices []kubeletplugin.DeviceHealth) {
	now := time.Now()
	for _, pool := range slices.Sorted(maps.Keys(f)) {
		for device, fault := range f[pool] {
			health := kubeletplugin.HealthStatusHealthy
			if fault != "" {
				health = kubeletplugin.HealthStatusUnhealthy
			}
			devices = append(devices, kubeletplugin.DeviceHealth{PoolName: pool, DeviceName: device, Health: health, Message: fault, LastUpdated: now})
		}
	}
	return devices
}

// fit makes reports that the kubelet accepts. If the devices do not fit in one, it first shortens their messages,
// and then splits them. The kubelet merges reports.
func fit(devices []kubeletplugin.DeviceHealth) []kubeletplugin.DeviceHealthReport {
	total := 0
	for _, d := range devices {
		total += encodedSize(d)
	}
	reports := make([]kubeletplugin.DeviceHealthReport, 1)
	used := 0
	for _, d := range devices {
		if total > maxReportBytes && d.Message != "" {
			d.Message = shortFault
		}
		if used+encodedSize(d) > maxReportBytes {
			reports = append(reports, kubeletplugin.DeviceHealthReport{})
			used = 0
		}
		used += encodedSize(d)
		last := &reports[len(reports)-1]
		last.Devices = append(last.Devices, d)
	}
	return reports
}

func encodedSize(d kubeletplugin.DeviceHealth) int {
	return len(d.PoolName) + len(d.DeviceName) + len(d.Message) + deviceOverhead
}
