//go:build lab

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/api"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
	"github.com/rdma-shared/rdma-shared-driver/test/lab"
)

// fleet is a lab of two nodes with the values of demo/fleet.
type fleet struct {
	cluster
	mode string
}

func (f fleet) step(name string, run func(fleet)) {
	f.cluster.step(name, func(c cluster) { run(fleet{c, f.mode}) })
}

func (f fleet) label(node, group string) {
	f.t.Helper()
	f.kubectl("label", "--overwrite", "node", node, "example.com/group="+group)
}

// get returns a route of the driver on a node. It needs no API server.
func (f fleet) get(node, route string) (string, error) {
	binary := map[string]string{"dra": "kubelet-plugin", "legacy": "legacy-plugin"}[f.mode]
	return f.OnNode(node, "root=/proc/$(pidof "+binary+")/root; $root/bin/rdma-probe --socket $root/run/rdma-shared-driver/probe.sock "+route+
		" | grep -v port_counter | tr -s ' \n' ' '; echo")
}

func (f fleet) waitForStatus(node, want string) {
	f.t.Helper()
	f.waitFor(want, func() (string, error) { return f.get(node, "/status") })
}

// offers waits until the scheduler can see a number of healthy shares of rdma/fabric on a node.
func (f fleet) offers(node, shares string) {
	f.t.Helper()
	if f.mode == "legacy" {
		f.waitForKubectl("<"+shares+">", "get", "node", node, "-o", "jsonpath=<{.status.allocatable.rdma/fabric}>")
		return
	}
	const template = `{{range .items}}{{range .spec.devices}}{{if eq .attributes.resourceName.string "fabric"}}` +
		`<{{if .taints}}0{{else}}{{.capacity.shares.value}}{{end}}>{{end}}{{end}}{{end}}`
	f.waitForKubectl("<"+shares+">", "get", "resourceslices", "--field-selector", "spec.nodeName="+node, "-o", "go-template="+template)
}

// run starts a pod with a share of rdma/fabric. It may go to any node, and prefers one.
func (f fleet) run(name, node string) {
	f.t.Helper()
	const preference = `affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100,
		preference: {matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%s]}]}}]}}`
	f.create(strings.Replace(limitsPod(name, "rdma/fabric: 1"), "spec: {", "spec: {hostNetwork: true, "+fmt.Sprintf(preference, node)+", ", 1))
	f.ready(name)
}

func (f fleet) driverPod(node string) string {
	f.t.Helper()
	return f.kubectl("get", "pods", "-n", lab.Namespace, "-l", "app", "--field-selector", "spec.nodeName="+node, "-o", "jsonpath={.items[0].metadata.name}")
}

func TestAMixedFleet(t *testing.T) {
	for _, mode := range []string{"dra", "legacy"} {
		t.Run(mode, func(t *testing.T) {
			f := fleet{startWith(t, lab.Options{TwoNodes: true}), mode}
			f.label("node-1", "rails")
			args := values("fleet", "mode="+mode, "cdi.enabled=true")
			if mode == "dra" {
				args = append(args, "--set", "config.configList[3].resourceName=rails,config.configList[3].rdmaHcaMax=4,config.configList[3].perHCA=true",
					"--set", `config.configList[3].devices={ib0,ib1},config.configList[3].nodeSelector.example\.com/group=rails`)
			}
			f.install(args...)
			f.step("a node that no pool is for", nodeWithoutAPool)
			f.step("one name for two groups", oneNameForTwoGroups)
			f.step("a cordon", cordonAndBack)
			f.step("a port that is down", oneRailDown)
			f.step("a changed label", changedLabel)
			f.step("a start without the API server", startWithoutTheAPIServer)
		})
	}
}

func nodeWithoutAPool(f fleet) {
	f.offers("node-1", "1k")
	h.Contains(f.t, f.must(f.get("node-2", "/status")), `"pools": []`, `"problems": []`)
	metrics := f.must(f.get("node-2", "/metrics"))
	h.Contains(f.t, metrics, "rdma_shared_config_rejected 0")
	h.Equal(f.t, "the other series of the alerts", false, strings.Contains(metrics, "rdma_shared_pool_") || strings.Contains(metrics, "rdma_shared_problems"))
	h.Equal(f.t, "Events", "", f.kubectl("get", "events", "-A", "--field-selector", "source="+api.DriverName, "-o", "name"))
	h.Equal(f.t, "slices", "", f.kubectl("get", "resourceslices", "--field-selector", "spec.nodeName=node-2", "-o", "name"))
	binary := map[string]string{"dra": "kubelet-plugin", "legacy": "legacy-plugin"}[f.mode]
	h.Contains(f.t, f.must(f.inDriver(f.driverPod("node-2"), binary, "inspect")), "Pool rdma/fabric: not for this node", "No problems.")
	// The test's pod may land on either node, and must find its labels.
	tested := f.must(f.Helm("test", lab.Release, "--logs"))
	h.Contains(f.t, tested, "Pool rdma/efa: not for this node")
	h.Equal(f.t, "an undecided pool", false, strings.Contains(tested, "depends on the node's labels"))
}

func oneNameForTwoGroups(f fleet) {
	f.label("node-2", "roce")
	f.offers("node-2", "63")
	f.run("one", "node-1")
	f.run("two", "node-2")
	f.has("one", defaultIn(f.mode), "rxe0", "rxe1")
	f.has("two", defaultIn(f.mode), "rxe0", "rxe2")
}

func cordonAndBack(f fleet) {
	// The other group has no minActiveHCAs, so it goes on taking pods with one HCA less.
	f.kubectl("annotate", "node", "node-2", api.Cordon+"=rxe0")
	f.waitForStatus("node-2", `"selector": "cordon"`)
	f.run("during", "node-2")
	f.has("during", defaultIn(f.mode), "rxe2")
	f.has("two", defaultIn(f.mode), "rxe0", "rxe2")
	h.Contains(f.t, f.must(f.WriteBandwidth("one", "two")), "BW average")

	if f.mode == "dra" {
		f.kubectl("annotate", "node", "node-1", api.Cordon+"=ib0")
		f.waitForKubectl(api.Cordon, "get", "resourceslices", "-o", "yaml")
		f.create(claimPod("rail", "rails.rdma", ""))
		f.ready("rail")
		f.has("rail", verbs, "rxe1")
	}

	f.kubectl("annotate", "nodes", "--all", api.Cordon+"-")
	f.waitForStatus("node-2", `"hcas": [ "rxe0", "rxe2" ]`)
	f.offers("node-1", "1k")
	f.run("after", "node-2")
	f.has("after", defaultIn(f.mode), "rxe0", "rxe2")
	f.deletePods("during", "after")
}

func oneRailDown(f fleet) {
	f.guest("ip link set ib1 down")
	f.offers("node-1", "0")
	const why = "minActiveHCAs is 2, and the HCAs with an ACTIVE port are 1: rxe1 port 1 is DOWN"
	f.waitForStatus("node-1", why)
	if f.mode == "dra" {
		f.waitForKubectl(why, "get", "events")
	}
	f.run("elsewhere", "node-1")
	h.Equal(f.t, "the node", "node-2", f.pod("elsewhere").Spec.NodeName)
	f.guest("ip link set ib1 up")
	f.offers("node-1", "1k")
}

func changedLabel(f fleet) {
	drivers := f.driverStatus("containerID")
	running := f.containers("one")
	f.label("node-1", "roce")
	f.offers("node-1", "63")
	f.run("moved", "node-1")
	h.Equal(f.t, "the node", "node-1", f.pod("moved").Spec.NodeName)
	f.has("moved", defaultIn(f.mode), "rxe0", "rxe2")
	f.has("one", defaultIn(f.mode), "rxe0", "rxe1")
	h.Equal(f.t, "the running container", running, f.containers("one"))
	h.Equal(f.t, "the drivers' containers", drivers, f.driverStatus("containerID"))
}

func startWithoutTheAPIServer(f fleet) {
	const sums = "md5sum /var/run/cdi/*"
	slices := func() string {
		return f.kubectl("get", "resourceslices", "-o", "jsonpath={.items[*].metadata.resourceVersion}")
	}
	slicesBefore := slices()
	sumsBefore := f.guest(sums)
	driver := f.kubectl("get", "pod", "-n", lab.Namespace, f.driverPod("node-1"), "-o", "jsonpath={.status.containerStatuses[0].containerID}")
	workload := f.containers("moved")[0]

	f.Kill("kube-apiserver")
	f.killContainer(driver)
	f.waitForStatus("node-1", `"undecided": [ "rdma/fabric"`)
	f.waitFor("rdma_shared_scans_total 1", func() (string, error) { return f.get("node-1", "/metrics") })
	h.Equal(f.t, "the CDI files", sumsBefore, f.guest(sums))
	f.killContainer(workload)
	f.waitFor("<2>", func() (string, error) {
		return f.Guest(`echo "<$(ctr -n k8s.io containers ls -q 'labels."io.kubernetes.pod.name"==moved,labels."io.cri-containerd.kind"==container' | wc -l)>"`)
	})

	h.Must(f.t, f.StartAPIServer())
	f.waitFor("ok", func() (string, error) { return f.get("node-1", "/readyz") })
	f.waitForKubectl("1 true", "get", "pod", "moved", "-o", "jsonpath={.status.containerStatuses[0].restartCount} {.status.containerStatuses[0].ready}")
	f.offers("node-1", "63")
	f.has("moved", defaultIn(f.mode), "rxe0", "rxe2")
	h.Equal(f.t, "the versions of the slices", slicesBefore, slices())
}

// The original's image has an entrypoint, so its DaemonSets may have args and no command.
func TestADaemonSetWithOnlyArgs(t *testing.T) {
	c := start(t)
	c.install(values("quickstart", "mode=legacy", "cdi.enabled=true")...)
	const container = "/spec/template/spec/containers/0"
	for _, patch := range []string{
		`[{"op": "remove", "path": "` + container + `/command"}]`,
		`[{"op": "add", "path": "` + container + `/args/0", "value": "/bin/k8s-rdma-shared-dp"}]`,
	} {
		c.kubectl("patch", "-n", lab.Namespace, legacySet, "--type=json", "-p", patch)
		h.Must(t, c.WaitForDriver())
		c.allocatable(hcaA, "1k")
	}
}
