package dra

import (
	"fmt"
	"strings"
	"testing"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/rdma-shared/rdma-shared-driver/api"
)

func TestWhichAllocatedDevicesArePrepared(t *testing.T) {
	for _, test := range []struct{ keys, cordon, device, want string }{
		// A claim outlives a change of the layout or of the pool's size.
		{"rdmaHcaMax: 1", "", "shared-7", "dra=verbs_POOL"},
		{"rdmaHcaMax: 1", "", "slot-127", "dra=verbs_POOL"},
		{"rdmaHcaMax: 1", "", "shared-8", `has no device "shared-8"`},
		{"rdmaHcaMax: 1", "", "slot-01", `has no device "slot-01"`},
		{"rdmaHcaMax: 1", "", firstHCA, "has no device"},
		{"rdmaHcaMax: 1", "ib0,ib1", "shared-0", "pool rdma/a is empty"},
		{"rdmaHcaMax: 1, access: verbs", "", "shared-0", "dra=verbs_POOL"},
		{"rdmaHcaMax: 1, perHCA: true", "", secondHCA, "dra=verbs_POOL_" + secondHCA},
		{"rdmaHcaMax: 1, perHCA: true", "ib0", firstHCA, "dra=verbs_POOL_" + firstHCA},
		{"rdmaHcaMax: 1, perHCA: true, devices: [ib1]", "", firstHCA, "has no device"},
	} {
		state := stateOf(t, test.keys, test.cordon)
		p := &state.Pools[0]
		devices, err := prepare(state, "node-1", resourceapi.DeviceAllocationResult{Results: []resourceapi.DeviceRequestAllocationResult{
			{Driver: "gpu.example.com", Pool: "node-1", Device: "gpu-0"},
			{Driver: api.DriverName, Pool: poolName("node-1", p), Device: test.device},
		}})
		want := strings.ReplaceAll(test.want, "POOL", p.ID())
		switch {
		case err != nil && strings.Contains(err.Error(), want):
		case len(devices) == 1 && devices[0].CDIDeviceIDs[0] == api.DriverName+"/"+want:
		default:
			t.Errorf("%+v: %v, %v", test, devices, err)
		}
	}
}

func TestAClaimCanOnlyNarrowAccess(t *testing.T) {
	parameters := func(driver, field string, requests ...string) resourceapi.DeviceAllocationConfiguration {
		raw := fmt.Appendf(nil, `{"apiVersion": %q, "kind": %q, %s}`, api.RDMAConfigAPIVersion, api.RDMAConfigKind, field)
		opaque := &resourceapi.OpaqueDeviceConfiguration{Driver: driver, Parameters: runtime.RawExtension{Raw: raw}}
		return resourceapi.DeviceAllocationConfiguration{Requests: requests, DeviceConfiguration: resourceapi.DeviceConfiguration{Opaque: opaque}}
	}
	const verbs = `"access": "verbs"`
	for name, test := range map[string]struct {
		config resourceapi.DeviceAllocationConfiguration
		want   api.Access // empty for an error
	}{
		"narrower":             {parameters(api.DriverName, verbs), api.AccessVerbs},
		"wider":                {parameters(api.DriverName, `"access": "full"`), api.AccessMAD},
		"for the main request": {parameters(api.DriverName, verbs, "rdma"), api.AccessVerbs},
		"for another request":  {parameters(api.DriverName, verbs, "rdma/second"), api.AccessMAD},
		"for another driver":   {parameters("gpu.example.com", `"clock": 1`), api.AccessMAD},
		"an unknown level":     {parameters(api.DriverName, `"access": "all"`), ""},
		"an unknown field":     {parameters(api.DriverName, `"Access": "verbs"`), ""},
	} {
		got, err := narrowest(api.AccessMAD, []resourceapi.DeviceAllocationConfiguration{test.config}, "rdma/first")
		if got != test.want || (err != nil) != (test.want == "") {
			t.Errorf("%s: %q, %v; want %q", name, got, err, test.want)
		}
	}
}
