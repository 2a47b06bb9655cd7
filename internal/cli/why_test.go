package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
)

type whyCase struct{ objects, cause, words string }

func testWhy(t *testing.T, options fakeapi.Options, cases map[string]whyCase) {
	options.Probe = answers(smallReport)
	for name, test := range cases {
		t.Run(name, func(t *testing.T) {
			prints(t, fakeapi.Start(t, test.objects, options), "why p -o json", `"cause": "`+test.cause+`"`, test.words)
		})
	}
}

func waiting(spec string) string {
	return pod("p", spec, "phase: Pending, conditions: [{type: PodScheduled, message: its own words}]")
}

func claiming(devices string) string {
	return join(waiting("resourceClaims: [{name: c, resourceClaimName: c}]"),
		"{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: c, namespace: default}, spec: {devices: {"+devices+"}}}")
}

func requesting(more string) string {
	return claiming("requests: [{exactly: {deviceClassName: ib.rdma, " + more + "}}]")
}

func TestWhyOfAClosedPool(t *testing.T) {
	const refusal = "denied request: the pool rdma/ib is closed to this namespace; an admin can add it"
	event := func(reason, object, message string) string {
		return fmt.Sprintf("{apiVersion: v1, kind: Event, metadata: {name: e, namespace: default}, type: Warning, reason: %s, involvedObject: {%s}, message: %q}", reason, object, message)
	}
	policy := func(allowed string) string {
		return fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy,
  metadata: {name: v, annotations: {shared.dra.rdma/closed-pool: rdma/ib}, `+chartLabels+`},
  spec: {matchConstraints: {namespaceSelector: {matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [%s]}]}}}}`, "policy", allowed)
	}
	withTemplate := waiting("resourceClaims: [{name: c, resourceClaimTemplateName: t}]")
	noTemplate := join(withTemplate, event("FailedResourceClaimCreation", "kind: Pod", `resourceclaimtemplate.resource.k8s.io "t" not found`))
	noClaim := waiting("resourceClaims: [{name: c, resourceClaimName: c}]")
	testWhy(t, fakeapi.Options{}, map[string]whyCase{
		"a controller":           {event("FailedCreate", "kind: Job, name: p", refusal), "notAllowed", "Job default/p cannot create a pod, because rdma/ib is closed"},
		"a template from before": {join(withTemplate, event("FailedResourceClaimCreation", "kind: Pod", refusal)), "notAllowed", "add default to the chart's allowedNamespaces"},
		"the scheduler":          {pod("p", "", `phase: Pending, conditions: [{type: PodScheduled, message: "`+refusal+`"}]`), "notAllowed", "rdma/ib is closed"},
		"a refused pod":          {policy("team-a"), "notAllowed", "There is no pod default/p. One that asks for rdma/ib is refused"},
		"a refused claim":        {join(policy("team-a"), noClaim), "notAllowed", "its ResourceClaim c does not exist"},
		"a refused template":     {join(policy("team-a"), noTemplate), "notAllowed", "its ResourceClaimTemplate t does not exist"},
		"an allowed namespace":   {join(policy("default"), noClaim), "other", "its ResourceClaim c does not exist"},
	})
	testWhy(t, fakeapi.Options{Forbidden: "validatingadmissionpolicies"}, map[string]whyCase{
		"a tenant": {join(policy("team-a"), noTemplate), "other", "allowedNamespaces, may have refused it"},
	})
}

func TestWhyOfLimits(t *testing.T) {
	// Two of its three shares are free.
	dra := join(node("node-1", ""), limitsClass("ib"), slice("node-1", "ib", device("a", 3)), held("x", "node-1", "ib", "a", 1))
	legacy := join(legacyNode("node-1", "rdma/ib: 3"), pod("x", "nodeName: node-1, "+limits("rdma/ib: 1"), ""))
	const sidecar = "{restartPolicy: Always, resources: {limits: {rdma/ib: 1}}}"
	bigInit := waiting("initContainers: [{resources: {limits: {rdma/ib: 40}}}], " + limits("rdma/ib: 1"))
	sidecars := waiting("initContainers: [" + sidecar + ", " + sidecar + "], " + limits("rdma/ib: 1"))
	huge := waiting(limits(`rdma/ib: "18446744073709551615"`))
	one := waiting(limits("rdma/ib: 1"))
	two := waiting(limits("rdma/ib: 2"))
	cordoned := `{apiVersion: v1, kind: Node, metadata: {name: node-1, annotations: {` + api.Cordon + `: ib2}}, status: {capacity: {rdma/none: 0, rdma/out: 0}}}`
	testWhy(t, fakeapi.Options{}, map[string]whyCase{
		"a large init container":         {join(dra, bigInit), "impossible", "the pod asks for 40"},
		"a large init container, legacy": {join(legacy, bigInit), "impossible", "the pod asks for 40"},
		"sidecars":                       {join(dra, sidecars), "full", "1 of its 3 shares are in use, and the pod needs 3"},
		"sidecars, legacy":               {join(legacy, sidecars), "full", "1 of its 3 shares are in use, and the pod needs 3"},
		"past int64":                     {join(dra, huge), "impossible", "asks for 18446744073709551615 shares of rdma/ib"},
		"past int64, legacy":             {join(legacy, huge), "impossible", "asks for 18446744073709551615 shares of rdma/ib"},
		"a class as the resource":        {join(dra, waiting(limits("deviceclass.resource.kubernetes.io/ib.rdma: 2"))), "impossible", "a count of at most 1"},
		"a device plugin that has gone":  {join(strings.Replace(dra, "{name: node-1}, ", "{name: node-1}, status: {capacity: {rdma/ib: 3}}", 1), one), "other", "are free on node-1"},
		"perHCA in mode both":            {join(node("node-1", ""), class("ib"), slice("node-1", "ib", device("pci-0", 3)), one), "notOffered", "never for a perHCA pool"},
		"anti-affinity":                  {join(legacy, legacyNode("node-2", "rdma/ib: 3"), waiting(limits("rdma/ib: 3"))), "other", "free on node-2, but the scheduler has not put it there"},
		"the scheduler's words":          {join(legacy, waiting(limits("rdma/ib: 3"))), "full", "The scheduler says: its own words"},
		"a limit that DRA admitted": {join(legacy, two, pod("old", "nodeName: node-1, "+limits("rdma/ib: 1"), "extendedResourceClaimStatus: {requestMappings: [{resourceName: rdma/ib}]}")),
			"full", "2 of its 3 shares are in use"},
		"the driver's reason":   {join(cordoned, driver("legacy"), waiting(limits("rdma/none: 1"))), "empty", "The driver on node-1 says: pool rdma/none is empty: ifNames wants ib9"},
		"a cordon of this pool": {join(cordoned, driver("legacy"), waiting(limits("rdma/out: 1"))), "cordoned", "the cordon has ib2"},
	})
}

func TestWhyOfClaims(t *testing.T) {
	with := func(devices ...string) string {
		return join(node("node-1", ""), class("ib"), slice("node-1", "ib", devices...))
	}
	ib := with(device("a", 1), device("b", 1))
	aTaken := join(ib, held("x", "node-1", "ib", "a", 1))
	down := with(device("a", 1, api.UnhealthyTaint))
	selecting := func(expression string) string {
		return requesting("selectors: [{cel: {expression: '" + expression + "'}}]")
	}
	const hca = `device.attributes["shared.dra.rdma"].rdmaDevice`
	gpuAt := func(root string) string {
		return join(`{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu}, spec: {selectors: [{cel: {expression: 'device.driver == "gpu"'}}]}}`,
			fmt.Sprintf(`{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: gpu}, spec: {driver: gpu, nodeName: node-1, pool: {name: node-1, resourceSliceCount: 1},
  devices: [{name: gpu, attributes: {resource.kubernetes.io/pcieRoot: {string: %s}}}]}}`, root),
			claiming("requests: [{exactly: {deviceClassName: gpu}}, {exactly: {deviceClassName: ib.rdma}}], constraints: [{matchAttribute: resource.kubernetes.io/pcieRoot}]"))
	}
	const gpuTaken = `{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: g, namespace: other},
  status: {allocation: {devices: {results: [{driver: gpu, pool: node-1, device: gpu}]}}}}`
	testWhy(t, fakeapi.Options{}, map[string]whyCase{
		"a misspelt capacity":          {join(ib, requesting("capacity: {requests: {share: 1}}")), "impossible", `has no capacity \"share\"`},
		"a capacity past int64":        {join(ib, requesting(`capacity: {requests: {shares: "18446744073709551615"}}`)), "impossible", "asks for 18446744073709551615"},
		"a capacity in slots":          {join(with(slots(2)...), requesting("capacity: {requests: {shares: 1}}")), "impossible", "the slots layout has none"},
		"a search that never ends":     {join(with(slots(30)...), requesting("count: 31")), "impossible", "a count of at most 30"},
		"more than a claim may have":   {join(with(slots(40)...), requesting("count: 33")), "impossible", "claim limit of 32"},
		"a toleration":                 {join(down, requesting("tolerations: [{operator: Exists, effect: NoSchedule}]")), "other", "are free"},
		"a toleration's wrong effect":  {join(down, requesting("tolerations: [{operator: Exists, effect: NoExecute}]")), "unhealthy", "rdma/ib is unhealthy"},
		"a DeviceTaintRule":            {join(ib, taintRule("{driver: shared.dra.rdma}", "NoSchedule"), requesting("")), "tainted", "kubectl get devicetaintrules"},
		"a rule for one of two":        {join(ib, taintRule("{device: a}", "NoSchedule"), requesting("")), "other", "are free"},
		"cordoned because it is down":  {join(with(device("a", 1, api.UnhealthyTaint, api.Cordon)), requesting("")), "cordoned", "kubectl rdma uncordon node-1"},
		"all devices":                  {join(aTaken, requesting("allocationMode: All")), "full", "the pod needs 2"},
		"a selector of a taken HCA":    {join(aTaken, selecting(hca+` == "a"`)), "full", "on devices that fit its requests"},
		"a selector of nothing":        {join(ib, selecting(hca+` == "z"`)), "impossible", "match the selectors"},
		"a selector that fails":        {join(ib, selecting(hca+`s == "a"`)), "impossible", "no such key: rdmaDevices"},
		"a GPU beside a free HCA":      {join(aTaken, gpuAt("b")), "other", "are free"},
		"a GPU beside a taken HCA":     {join(aTaken, gpuAt("a")), "full", "rdma/ib is full"},
		"a GPU beside no HCA":          {join(ib, gpuAt("z")), "impossible", "constraints"},
		"a GPU that is taken":          {join(ib, gpuAt("a"), gpuTaken), "other", "something other than RDMA"},
		"a pool that is not published": {join(strings.Replace(ib, "resourceSliceCount: 1", "resourceSliceCount: 2", 1), requesting("")), "notOffered", "is not offered"},
		"the second of two pools": {join(aTaken, class("first"), slice("node-1", "first", device("a", 1)),
			claiming("requests: [{exactly: {deviceClassName: first.rdma}}, {exactly: {deviceClassName: ib.rdma, count: 2}}]")), "full", "rdma/ib is full"},
		"too small for two requests": {join(with(device("a", 1)), claiming("requests: [{exactly: {deviceClassName: ib.rdma}}, {exactly: {deviceClassName: ib.rdma}}]")),
			"impossible", "too small for all the pod's requests"},
	})
}

func TestWhyOfAPodOnANode(t *testing.T) {
	running := func(container string) string {
		return pod("p", "nodeName: node-1", "phase: Running, containerStatuses: [{name: main, "+container+"}]")
	}
	const unresolvable = "message: 'CDI device injection failed: unresolvable CDI devices "
	deleted := strings.Replace(pod("p", "nodeName: node-1, resourceClaims: [{name: c, resourceClaimName: c}]", "phase: Failed"),
		"metadata: {", `metadata: {deletionTimestamp: "2020-01-01T00:00:00Z", `, 1)
	terminating := join(deleted, held("c", "node-1", "ib", "a", 1))
	byLimit := strings.NewReplacer("resourceClaims: [{name: c, resourceClaimName: c}]", "", "phase: Failed", "extendedResourceClaimStatus: {resourceClaimName: c}").Replace(terminating)
	crashing := strings.Replace(driver("dra"), "phase: Running", "phase: Running, containerStatuses: [{name: main, state: {waiting: {}}}]", 1)
	testWhy(t, fakeapi.Options{}, map[string]whyCase{
		"it runs":               {running("state: {running: {}}"), "notWaiting", "it is Running on node-1"},
		"it crashes":            {running("state: {waiting: {reason: CrashLoopBackOff}}"), "other", "container main is in CrashLoopBackOff"},
		"a lost CDI name":       {running("state: {waiting: {reason: CreateContainerError, " + unresolvable + "shared.dra.rdma/dra=x'}}"), "driver", "delete the pod and create it again"},
		"one of the original's": {running("state: {waiting: {reason: CreateContainerError, " + unresolvable + "nvidia.com/net-rdma=x'}}"), "driver", "kubectl rdma inspect node-1"},
		"a GPU's CDI name":      {running("state: {waiting: {reason: CreateContainerError, " + unresolvable + "nvidia.com/gpu=x'}}"), "other", "nvidia.com/gpu"},
		"a hook that fails": {running("state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {reason: StartError, message: shared.dra.rdma-hooks is gone}}"),
			"driver", "hooks is gone"},
		"Terminating with no driver":         {join(terminating, driver("legacy")), "driver", "no DRA driver runs on node-1"},
		"Terminating with limits":            {byLimit, "driver", "kubectl delete pod --force"},
		"Terminating with a crashing driver": {join(terminating, crashing), "driver", "no DRA driver runs on node-1"},
		"Terminating with a driver":          {join(terminating, driver("dra")), "other", "it is being deleted"},
		"Terminating with no claim left":     {deleted, "other", "it is being deleted"},
	})
	testWhy(t, fakeapi.Options{Forbidden: asTenant}, map[string]whyCase{
		"Terminating, for a tenant": {terminating, "driver", "probably because no DRA driver runs"},
	})
}

func TestWhyOfAQuota(t *testing.T) {
	const event = `{apiVersion: v1, kind: Event, metadata: {name: e, namespace: default}, type: Warning, reason: FailedResourceClaimCreation, message: "exceeded quota: q"}`
	const quota = `{apiVersion: v1, kind: ResourceQuota, metadata: {name: q, namespace: default}, status: {hard: {requests.rdma/ib: 0}, used: {requests.rdma/ib: 0}}}`
	testWhy(t, fakeapi.Options{Forbidden: asTenant}, map[string]whyCase{
		"a claim from a template": {join(waiting("resourceClaims: [{name: c, resourceClaimTemplateName: c}]"), event), "quota", "exceeded quota: q"},
		"the claim of a limit":    {strings.Replace(waiting(""), "its own words", "exceeded quota", 1), "quota", "a quota refuses its claim"},
		"a pod that was refused":  {quota, "quota", "0 of 0 requests.rdma/ib are used"},
	})
}

func TestWhyTellsATenantWhatToAskAnAdminFor(t *testing.T) {
	refused := pod("p", "nodeName: node-1", "phase: Failed, reason: UnexpectedAdmissionError")
	down := join(node("node-1", ""), class("ib"), slice("node-1", "ib", device("a", 1, api.UnhealthyTaint)), requesting(""))
	for forbidden, advice := range map[string]string{"": `, run \"`, "/exec": `ask an admin to run \"`, asTenant: `ask an admin to run \"`} {
		testWhy(t, fakeapi.Options{Forbidden: forbidden}, map[string]whyCase{
			"a refused device": {join(refused, driver("dra")), "driver", advice + "kubectl rdma inspect node-1"},
		})
	}
	testWhy(t, fakeapi.Options{Forbidden: "/exec", Denied: []string{"patch nodes"}}, map[string]whyCase{
		"a port that is down": {join(down, driver("dra")), "unhealthy", `ask an admin to run \"kubectl rdma inspect node-1`},
		"a cordon":            {strings.Replace(down, api.UnhealthyTaint, api.Cordon, 1), "cordoned", `ask an admin to run \"kubectl rdma uncordon node-1`},
	})
}
