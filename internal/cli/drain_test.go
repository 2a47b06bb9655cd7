package cli

import (
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
)

// reportWith returns the report of a node with the HCAs a and b. rdma/ib has both, rdma/b one, and rdma/rails each alone.
func reportWith(aIsCordoned bool) string {
	members := `"hcas": ["a", "b"]`
	if aIsCordoned {
		members = `"hcas": ["b"], "rejected": [{"hca": "a", "selector": "cordon"}]`
	}
	return fmt.Sprintf(`{"hcas": [{"name": "a", "id": "pci-a", "pciAddress": "0000:0a:00.0"}, {"name": "b", "id": "pci-b"}, {"name": "idle", "id": "pci-c"}],
  "pools": [{"name": "rdma/ib", %s}, {"name": "rdma/rails", "perHCA": true, %[1]s}, {"name": "rdma/b", "hcas": ["b"]}]}`, members)
}

// cordonedAtTen has the HCA a cordoned since 10:00.
var cordonedAtTen = annotatedNode(api.Cordon+`: "0000:0a:00.0", `+api.CordonNotes+`: '[{"hca": "0000:0a:00.0", "name": "a", "since": "2026-03-01T10:00:00Z"}]'`, "")

// running is a pod of a Job on node-1. The times are those of its admission and of its container's start.
func running(name, spec, admitted, started string) string {
	status := fmt.Sprintf(`phase: Running, startTime: "2026-03-01T%s:00Z", containerStatuses: [{state: {running: {startedAt: "2026-03-01T%s:00Z"}}}]`, admitted, started)
	return strings.Replace(pod(name, "nodeName: node-1, "+spec, status), "metadata: {", "metadata: {ownerReferences: [{kind: Job, name: j, controller: true}], ", 1)
}

func runningWithClaim(name, pool, device, admitted, started string) string {
	return join(running(name, "", admitted, started), held(name, "node-1", pool, device, 1))
}

// watchingLegacy is a legacy plugin that reads its Node.
var watchingLegacy = strings.Replace(driver("legacy"), "{name: main}", "{name: main, args: [--node-name=node-1]}", 1)

var holdersAroundTen = join(class("ib"), class("rails"), class("b"), driver("dra"),
	runningWithClaim("early", "ib", "shared-0", "09:00", "09:00"),
	runningWithClaim("late", "ib", "shared-0", "11:00", "11:00"),
	runningWithClaim("restarted", "ib", "shared-0", "09:00", "11:00"),
	runningWithClaim("on-a", "rails", "pci-a", "09:00", "11:00"),
	runningWithClaim("on-b", "rails", "pci-b", "09:00", "09:00"),
	runningWithClaim("of-b", "b", "shared-0", "09:00", "09:00"),
	running("legacy-restarted", limits("rdma/ib: 1"), "09:00", "11:00"),
	running("legacy-late", limits("rdma/ib: 1"), "11:00", "11:00"),
)

func TestPodsOfAnHCA(t *testing.T) {
	const all = "early late legacy-late legacy-restarted on-a restarted"
	for name, test := range map[string]struct {
		objects  string
		cordoned bool
		want     string
	}{
		"no cordon":                   {annotatedNode("", ""), false, all},
		"a cordon":                    {join(cordonedAtTen, watchingLegacy), true, "early legacy-restarted on-a"},
		"a cordon not yet obeyed":     {cordonedAtTen, false, all},
		"a cordon of unknown age":     {annotatedNode(api.Cordon+": a", ""), true, all},
		"a plugin that reads no Node": {join(cordonedAtTen, driver("legacy")), true, "early legacy-late legacy-restarted on-a"},
	} {
		server := fakeapi.Start(t, join(holdersAroundTen, test.objects), fakeapi.Options{Probe: answers(reportWith(test.cordoned))})
		for _, hca := range []string{"a", "0A:00.0"} {
			out, err := rdma(t, server, "pods --hca "+hca)
			var got []string
			for _, line := range slices.Collect(strings.Lines(out))[1:] {
				got = append(got, strings.Fields(line)[0])
			}
			if err != nil || strings.Join(got, " ") != test.want {
				t.Errorf("%s: want %s, got:\n%s", name, test.want, out)
			}
		}
	}

	server := fakeapi.Start(t, join(holdersAroundTen, cordonedAtTen, running("orphan", limits("rdma/gone: 1"), "09:00", "09:00")), fakeapi.Options{Probe: answers(reportWith(true))})
	prints(t, server, "pods", "early rdma/ib 1 node-1 a,b", "late rdma/ib 1 node-1 b", "orphan rdma/gone 1 node-1 <unknown>")
	prints(t, server, "pods --hca idle", "!No pod holds", "it is not known which HCAs default/orphan has of rdma/gone", "error: more pods may hold idle")
	prints(t, server, "pods --hca c", `error: --hca: no node that was asked has an HCA "c", only a, b, idle`)
}

func TestPodsOfAnHCAOnANodeWhoseDriverDoesNotAnswer(t *testing.T) {
	objects := join(annotatedNode("", ""), class("ib"), driver("dra"))
	options := fakeapi.Options{Probe: answers(reportWith(false))}
	prints(t, fakeapi.Start(t, objects, options), "pods --hca a", "No pod holds a in default namespace.", "!error")
	objects = join(objects, node("node-2", ""), held("far", "node-2", "ib", "shared-0", 1))
	prints(t, fakeapi.Start(t, objects, options), "pods --hca a", "!No pod holds", "default/far has of rdma/ib on node-2", "error: more pods may hold a")
	options.Forbidden = "resourceclaims"
	prints(t, fakeapi.Start(t, objects, options), "pods --hca a", "!No pod holds", "error: more pods may hold a")
}

// startObeying returns a server whose driver takes the HCA a out once the Node has a cordon.
func startObeying(t *testing.T, objects ...string) *fakeapi.Server {
	var server atomic.Pointer[fakeapi.Server]
	server.Store(fakeapi.Start(t, join(objects...), fakeapi.Options{Probe: func(stdout io.Writer, route string) {
		answers(reportWith(getNode(t, server.Load()).Annotations[api.Cordon] != ""))(stdout, route)
	}}))
	return server.Load()
}

func wantEvicted(t *testing.T, server *fakeapi.Server, want string) {
	t.Helper()
	var got []string
	for _, url := range server.Requests("/eviction") {
		got = append(got, path.Base(path.Dir(url)))
	}
	if slices.Sort(got); strings.Join(got, " ") != want {
		t.Errorf("want %q evicted, got %q", want, got)
	}
}

func TestDrainEvictsTheHoldersAlone(t *testing.T) {
	t.Parallel()
	// kubectl drain would refuse each of these.
	bystanders := join(pod("bare", "nodeName: node-1, volumes: [{name: e, emptyDir: {}}]", ""),
		strings.Replace(running("daemon", limits("rdma/b: 1"), "09:00", "09:00"), "kind: Job", "apiVersion: apps/v1, kind: DaemonSet", 1))
	elsewhere := join(node("node-2", ""), pod("elsewhere", "nodeName: node-2, "+limits("rdma/ib: 1"), ""), held("far", "node-2", "ib", "shared-0", 1))
	server := startObeying(t, annotatedNode("", ""), holdersAroundTen, watchingLegacy, bystanders, elsewhere)
	prints(t, server, "drain node-1 a --dry-run=client", "would cordon: a (dry run)", "evicting pod default/early (dry run)", "!error")
	prints(t, server, "drain node-1 c", `error: node-1 has no HCA "c"`)
	prints(t, server, "drain node-2 a", "error: no driver runs on node-2")
	prints(t, server, "drain node-3 a", `error: there is no node "node-3"`)
	wantCordon(t, server, "")
	wantEvicted(t, server, "")

	prints(t, server, "drain node-1 a --reason=cable", "has cordoned: a", "pod default/early evicted", "node/node-1 has drained: a", "!Warning")
	wantCordon(t, server, "0000:0a:00.0")
	wantEvicted(t, server, "early late legacy-late legacy-restarted on-a restarted")
}

func TestDrainAfterACordon(t *testing.T) {
	t.Parallel()
	server := startObeying(t, cordonedAtTen, holdersAroundTen, watchingLegacy, pod("bare", "nodeName: node-1, "+limits("rdma/ib: 1"), ""))
	prints(t, server, "drain node-1 a", "error: no pod was evicted", "(use --force to override): default/bare")
	wantEvicted(t, server, "")
	prints(t, server, "drain node-1 a --force", "has drained")
	wantEvicted(t, server, "bare early legacy-restarted on-a")
}

func TestDrainNeedsToSeeAllHolders(t *testing.T) {
	server := fakeapi.Start(t, join(annotatedNode("", ""), holdersAroundTen), fakeapi.Options{Forbidden: "resourceclaims", Probe: answers(reportWith(false))})
	prints(t, server, "drain node-1 a", "error: your rights do not show who holds the HCAs", `you may not "list resourceclaims`)
	wantCordon(t, server, "")
}

func TestDrainFailsWhileAHolderMayRemain(t *testing.T) {
	t.Parallel()
	daemon := strings.Replace(running("daemon", limits("rdma/ib: 1"), "09:00", "09:00"), "kind: Job", "apiVersion: apps/v1, kind: DaemonSet", 1)
	for want, holder := range map[string]string{
		"default/orphan has unknown HCAs of rdma/gone": running("orphan", limits("rdma/gone: 1"), "09:00", "09:00"),
		"podgroups/group in default has the claim":     strings.Replace(held("group", "node-1", "ib", "shared-0", 1), "resource: pods", "resource: podgroups", 1),
		"default/daemon is a DaemonSet's":              join(daemon, "{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: j, namespace: default}}"),
	} {
		server := startObeying(t, cordonedAtTen, holdersAroundTen, watchingLegacy, holder)
		prints(t, server, "drain node-1 a --ignore-daemonsets --dry-run=client", "error: node/node-1 has not drained", want)
		prints(t, server, "drain node-1 a --ignore-daemonsets", "error: node/node-1 has not drained", want, "!has drained")
		wantEvicted(t, server, "early legacy-restarted on-a")
	}
}
