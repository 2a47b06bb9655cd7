package integration

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	drapb "k8s.io/kubelet/pkg/apis/dra/v1"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

// claimFor returns a claim that was allocated a device of the pool rail0, and one of another driver.
func (d *draNode) claimFor(device string, configs ...resourceapi.DeviceAllocationConfiguration) *resourceapi.ResourceClaim {
	return &resourceapi.ResourceClaim{Status: resourceapi.ResourceClaimStatus{Allocation: &resourceapi.AllocationResult{
		Devices: resourceapi.DeviceAllocationResult{Config: configs, Results: []resourceapi.DeviceRequestAllocationResult{
			{Request: "gpu", Driver: "gpu.example.com", Pool: "p", Device: "d"},
			{Request: "rdma/first", Driver: api.DriverName, Pool: "node-1/rail0-adfecfe9", Device: device},
		}}}}}
}

// prepare is prepareNow once the driver is ready.
func (d *draNode) prepare(claims ...*resourceapi.ResourceClaim) []string {
	d.t.Helper()
	d.WaitForStatus("/readyz", 200)
	return d.prepareNow(claims...)
}

// prepareNow prepares claims in one call, and returns each one's nodes or error.
func (d *draNode) prepareNow(claims ...*resourceapi.ResourceClaim) (results []string) {
	d.t.Helper()
	request := &drapb.NodePrepareResourcesRequest{}
	for i, claim := range claims {
		name := fmt.Sprint("claim-", i)
		claim.ObjectMeta = metav1.ObjectMeta{Name: name, Namespace: "default", UID: types.UID(name)}
		d.api.Put(claim)
		request.Claims = append(request.Claims, &drapb.Claim{Namespace: "default", Name: name, Uid: name})
	}
	client := drapb.NewDRAPluginClient(d.Kubelet.Plugin(api.DriverName).Conn)
	response, err := client.NodePrepareResources(d.t.Context(), request)
	h.Must(d.t, err)
	for _, claim := range request.GetClaims() {
		result := response.GetClaims()[claim.GetUid()]
		var names []string
		for _, device := range result.GetDevices() {
			names = append(names, device.GetCdiDeviceIds()...)
		}
		results = append(results, result.GetError()+injected(d.CDIDir, names...))
	}
	undone, err := client.NodeUnprepareResources(d.t.Context(), &drapb.NodeUnprepareResourcesRequest{Claims: request.GetClaims()})
	h.Must(d.t, err)
	h.Equal(d.t, "unprepared claims", len(claims), len(undone.GetClaims()))
	return results
}

func TestPrepare(t *testing.T) {
	t.Parallel()
	d := startDRA(t, fakehost.IB(t, 2), fakeapi.Options{}, "configList: [{resourceName: rail0, rdmaHcaMax: 5, devices: [ib1], access: mad}]")
	opaque := func(source resourceapi.AllocationConfigSource, parameters string, requests ...string) resourceapi.DeviceAllocationConfiguration {
		if !strings.Contains(parameters, "kind") {
			parameters = `"apiVersion": "shared.dra.rdma/v1alpha1", "kind": "RDMAConfig", ` + parameters
		}
		return resourceapi.DeviceAllocationConfiguration{Source: source, Requests: requests, DeviceConfiguration: resourceapi.DeviceConfiguration{
			Opaque: &resourceapi.OpaqueDeviceConfiguration{Driver: api.DriverName, Parameters: runtime.RawExtension{Raw: []byte("{" + parameters + "}")}}}}
	}
	const class, claim = resourceapi.AllocationConfigSourceClass, resourceapi.AllocationConfigSourceClaim
	const mad, verbs = "rdma_cm umad1 uverbs1", "rdma_cm uverbs1"
	unknownPool := d.claimFor("shared-0")
	unknownPool.Status.Allocation.Devices.Results[1].Pool = "node-1/gone"
	foreign := opaque(claim, `"kind": "GPUConfig"`)
	foreign.Opaque.Driver = "gpu.example.com"

	tests := []struct {
		claim *resourceapi.ResourceClaim
		want  string
	}{
		{d.claimFor("shared-0", foreign), mad},
		{d.claimFor("slot-100"), mad}, // of another layout, and a larger pool
		{d.claimFor("shared-0", opaque(claim, `"access": "full"`)), mad},
		{d.claimFor("shared-0", opaque(claim, `"access": "verbs"`, "rdma")), verbs},
		{d.claimFor("shared-0", opaque(claim, `"access": "verbs"`, "rdma/second", "gpu")), mad},
		{d.claimFor("shared-0", opaque(class, `"access": "verbs"`, "rdma/first"), opaque(claim, `"access": "mad"`)), verbs},
		{d.claimFor("shared-0", opaque(claim, `"Access": "verbs"`)), `request "rdma/first": bad parameters in the claim: unknown field "Access"; write`},
		{d.claimFor("shared-0", opaque(class, `"access": ""`)), `request "rdma/first": bad parameters in the class: unknown access ""`},
		{d.claimFor("shared-0", opaque(claim, `"kind": "Other"`)), `request "rdma/first": bad parameters in the claim: unknown apiVersion "" or kind "Other"`},
		{d.claimFor("pci-0000-11-00-0"), `request "rdma/first": pool rdma/rail0 has no device "pci-0000-11-00-0" on node node-1; delete the pod`},
		{unknownPool, `request "rdma/first": node node-1 has no pool "node-1/gone", only [rdma/rail0]; delete the pod`},
	}
	var claims []*resourceapi.ResourceClaim
	for _, test := range tests {
		claims = append(claims, test.claim)
	}
	for i, got := range d.prepare(claims...) {
		if !strings.HasPrefix(got, tests[i].want) {
			t.Errorf("claim %d: got %s\nwant %s", i, got, tests[i].want)
		}
	}
	h.Equal(t, "failed calls", "1", d.Metric(`call_errors_total{method="NodePrepareResources"}`))

	spec, err := inject(d.CDIDir, "shared.dra.rdma/dra=mad_rail0-adfecfe9")
	h.Must(t, err)
	root := new(uint32(0))
	h.Equal(t, "umad in a container of uid 1000",
		oci.LinuxDevice{Path: "/dev/infiniband/umad1", Type: "c", Major: 231, Minor: 1, FileMode: new(fs.FileMode(0o600)), UID: root, GID: root}, spec.Linux.Devices[1])
}

// The scheduler's own allocator works on the driver's real slices and the chart's real classes.
func TestAllocation(t *testing.T) {
	t.Parallel()
	const config = `configList:
- {resourceName: A_b.c, rdmaHcaMax: 3, devices: [ib0], access: verbs}
- {resourceName: A_b.c, resourcePrefix: other, rdmaHcaMax: 5, devices: [ib1], access: verbs, maxSharesPerRequest: 2}
- {resourceName: each, rdmaHcaMax: 2, perHCA: true, access: verbs}`
	classes := h.Classes(t, config)
	type request struct {
		class         string
		count, shares int64
		selector      string
	}
	for layout, tests := range map[string]map[request][]string{
		"capacity": {
			{"a-b-c.rdma", 1, 0, ""}:  {"uverbs0", "uverbs0", "uverbs0"},
			{"a-b-c.rdma", 1, 2, ""}:  {"uverbs0"},
			{"a-b-c.rdma", 2, 0, ""}:  nil,
			{"a-b-c.other", 2, 0, ""}: {"uverbs1", "uverbs1"},
			{"a-b-c.other", 1, 0, ""}: {"uverbs1", "uverbs1", "uverbs1", "uverbs1", "uverbs1"},
			{"each.rdma", 2, 0, ""}:   {"uverbs0 uverbs1", "uverbs0 uverbs1"},
			{"each.rdma", 1, 0, `device.attributes["shared.dra.rdma"].ifName == "ib1"`}:                   {"uverbs1", "uverbs1"},
			{"each.rdma", 1, 2, `device.attributes["resource.kubernetes.io"].pciBusID == "0000:10:00.0"`}: {"uverbs0"},
		},
		"slots": {
			{"a-b-c.rdma", 1, 0, ""}: {"uverbs0", "uverbs0", "uverbs0"},
			{"a-b-c.rdma", 2, 0, ""}: {"uverbs0"},
			{"each.rdma", 1, 0, ""}:  nil,
		},
	} {
		d := startDRA(t, fakehost.IB(t, 2), fakeapi.Options{}, config, "--layout", layout)
		h.Eventually(t, "slices", 3, func() int { return len(d.api.Slices()) })
		for r, want := range tests {
			devices := resourceapi.DeviceClaim{Requests: []resourceapi.DeviceRequest{h.Request("rdma", r.class, r.count, r.shares)}}
			if r.selector != "" {
				devices.Requests[0].Exactly.Selectors = []resourceapi.DeviceSelector{{CEL: &resourceapi.CELDeviceSelector{Expression: r.selector}}}
			}
			scheduler := h.NewScheduler(classes)
			var got []string
			for len(got) < 10 {
				claim, err := scheduler.Try(t.Context(), d.api.Slices(), devices)
				h.Must(t, err)
				if claim == nil {
					break
				}
				scheduler.Hold(claim)
				got = append(got, strings.TrimPrefix(d.prepare(claim)[0], "rdma_cm "))
			}
			h.Equal(t, fmt.Sprintf("%s: nodes of each claim %v, until one must wait", layout, r), want, got)
		}
	}
}
