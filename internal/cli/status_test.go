package cli

import (
	"strings"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
)

func TestStatusCounts(t *testing.T) {
	ib := join(node("node-1", ""), class("ib"), slice("node-1", "ib", device("a", 5), device("b", 5)), held("c", "node-1", "ib", "a", 2))
	legacy := legacyNode("node-1", "rdma/ib: 5")
	const servedByDRA = "extendedResourceClaimStatus: {resourceClaimName: c, requestMappings: [{resourceName: rdma/ib}]}"
	for name, test := range map[string]struct{ objects, row string }{
		"claims":                            {ib, "10 2 8 healthy"},
		"a claim of a device that has gone": {join(ib, held("old", "node-1", "ib", "gone", 1)), "10 3 8 healthy"},
		"a rule for one device":             {join(ib, taintRule("{device: b}", "NoExecute")), "10 2 3 unhealthy"},
		"a rule for all":                    {join(ib, taintRule("{}", "NoSchedule")), "10 2 0 unhealthy"},
		"a rule without effect":             {join(ib, taintRule("{}", "None")), "10 2 8 healthy"},
		"another driver's rule":             {join(ib, taintRule("{driver: gpu.example.com}", "NoSchedule")), "10 2 8 healthy"},
		"a cordon":                          {join(slice("node-1", "ib", device("a", 5), device("b", 5, api.Cordon, api.UnhealthyTaint))), "5 0 5 healthy"},
		"an old generation":                 {join(ib, strings.Replace(slice("node-1", "ib", device("a", 3)), "pool: {", "pool: {generation: 2, ", 1)), "3 2 1 healthy"},
		"a finished pod":                    {join(legacy, pod("p", "nodeName: node-1, "+limits("rdma/ib: 2"), "phase: Succeeded")), "5 0 5 healthy"},
		"a limit past int64":                {join(legacy, pod("p", "nodeName: node-1, "+limits(`rdma/ib: "18446744073709551615"`), "")), "5 0 5 healthy"},
		"a limit near int64":                {join(legacy, pod("p", "nodeName: node-1, "+limits(`rdma/ib: "9223372036854775807"`), "")), "5 0 5 healthy"},
		"a limit that DRA admitted, in mode both": {
			join(legacy, slice("node-1", "ib", device("a", 5)), held("c", "node-1", "ib", "a", 1), pod("c", "nodeName: node-1, "+limits("rdma/ib: 1"), servedByDRA)), "10 1 8 healthy"},
	} {
		t.Run(name, func(t *testing.T) {
			prints(t, fakeapi.Start(t, test.objects, fakeapi.Options{}), "status", "rdma/ib node-1 "+test.row, "!Warning")
		})
	}
}

func TestAListThatBreaksOffIsAnError(t *testing.T) {
	var objects []string
	for _, name := range []string{"a", "b", "c"} {
		objects = append(objects, legacyNode(name, "rdma/old: 1"), class(name), slice(name, name, device("a", 1)), held(name, name, name, "a", 1), pod(name, "nodeName: a", ""))
	}
	for _, resource := range []string{"nodes", "pods", "resourceslices", "resourceclaims", "deviceclasses"} {
		secondPage := resource + `\?continue`
		for _, options := range []fakeapi.Options{{Missing: secondPage}, {Forbidden: secondPage}} {
			prints(t, fakeapi.Start(t, join(objects...), options), "status", "error:", "the list broke off", "!POOL")
		}
	}
	prints(t, fakeapi.Start(t, join(objects...), fakeapi.Options{Missing: "resource.k8s.io"}), "status", "rdma/old 3 3 0 3", "!error")
	prints(t, fakeapi.Start(t, join(objects...), fakeapi.Options{Missing: "."}), "status", "error:")
}

func TestAWarningNamesOnlyPermissionsThatMatter(t *testing.T) {
	// asReader has the role in demo/tenants/reader.yaml too.
	const asReader = `/v1/(pods|configmaps|resourceclaims|devicetaintrules)\?|/system/`
	dra := join(driver("dra"), legacyNode("node-1", "example.com/gpu: 8"), class("ib"), slice("node-1", "ib", device("a", 5)), held("c", "node-1", "ib", "a", 1),
		pod("p", limits("rdma/ib: 1"), "phase: Pending"))
	for _, forbidden := range []string{asTenant, asReader} {
		server := fakeapi.Start(t, dra, fakeapi.Options{Forbidden: forbidden})
		for _, args := range []string{"status", "status -o json", "why p"} {
			prints(t, server, args, "!configmaps", "!devicetaintrules")
		}
		prints(t, server, "pods", "c rdma/ib 1 node-1", "!configmaps", "!devicetaintrules")
	}
	prints(t, fakeapi.Start(t, dra, fakeapi.Options{Forbidden: "devicetaintrules"}), "status", `you may not "list devicetaintrules.resource.k8s.io"`)

	legacy := fakeapi.Start(t, join(driver("legacy"), legacyNode("node-1", "vendor/ib: 3")), fakeapi.Options{Forbidden: asReader})
	prints(t, legacy, "status", "No pools found.", "is found only if you name it")
	prints(t, legacy, "status vendor/ib", "vendor/ib node-1 3 <unknown>", "!configmaps")
}

func TestPodsAsksOneDriverOfANodeForTheHCAs(t *testing.T) {
	objects := join(legacyNode("node-1", "rdma/ib: 5"), driver("legacy"), driver("dra"), pod("p", "nodeName: node-1, "+limits("rdma/ib: 2"), ""))
	server := fakeapi.Start(t, objects, fakeapi.Options{Probe: answers(smallReport)})
	prints(t, server, "pods -o json", `{ "pods": [ { "namespace": "default", "pod": "p", "pool": "rdma/ib", "node": "node-1", "shares": 2, "through": "legacy", "hcas": [ "mlx5_0", "mlx5_1" ] } ] }`)
	if execs := server.Requests("/exec"); len(execs) != 1 {
		t.Error(execs)
	}
	prints(t, server, "pods -n other -o json", `{ "pods": [] }`)
	prints(t, fakeapi.Start(t, objects, fakeapi.Options{Probe: answers("no JSON")}), "pods", "p rdma/ib 2 node-1 <unknown>", "Warning: read the report of system/dra")
}
