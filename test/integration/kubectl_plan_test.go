package integration

import (
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/internal/naming"
	"github.com/rdma-shared/rdma-shared-driver/test/checkout"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

const (
	plannedIB    = "{resourceName: ib, rdmaHcaMax: 8}"
	plannedRails = "{resourceName: rails, rdmaHcaMax: 2, perHCA: true}"
)

func planValues(more string, pools ...string) string {
	return "config: {configList: [" + strings.Join(pools, ", ") + "]}\n" + more
}

// plannedFleet is a cluster whose driver pods run the real binaries, on made-up hosts. gpu-1 and gpu-2 have the HCAs
// mlx5_0 and mlx5_1, and small-1 only the first. The pod "whole" has a claim of rdma/ib, "rail" one of mlx5_1, and
// "old" is the legacy plugin's.
type plannedFleet struct {
	t       *testing.T
	objects []string
	hosts   map[string]*fakehost.Host
	config  string
	// hookDir is the value cdi.hookDir of the running drivers.
	hookDir string
	// tooOld makes the drivers refuse the flags that one of commit 69bba5f lacks.
	tooOld bool
}

func newPlannedFleet(t *testing.T, plugins ...string) *plannedFleet {
	f := &plannedFleet{t: t, hosts: map[string]*fakehost.Host{"gpu-1": fakehost.IB(t, 2), "gpu-2": fakehost.IB(t, 2), "small-1": fakehost.IB(t, 1)}}
	f.config = writeFile(t, t.TempDir()+"/config.json", planValues("", plannedIB, plannedRails))
	f.hookDir = t.TempDir()
	for node, host := range f.hosts {
		host.ShowMounts()
		f.addNode(node, plugins...)
	}
	const claim = `{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: %s, namespace: team-a}, spec: {devices: {requests: [{exactly: {deviceClassName: %s.rdma}}]}},
  status: {reservedFor: [{resource: pods, name: %[1]s}], allocation: {devices: {results: [{driver: shared.dra.rdma, pool: %[3]s, device: %s}]}}}}`
	const daemonSet = `{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: rdma-rdma-shared-driver%s, namespace: system, annotations: {meta.helm.sh/release-name: rdma}},
  spec: {template: {spec: {volumes: [{name: k, hostPath: {path: /var/lib/kubelet/device-plugins}}]}}}}`
	if plugins[0] == "dra" {
		f.objects = append(f.objects,
			fmt.Sprintf(claim, "whole", "ib", "small-1/"+naming.Unique("ib", "rdma/ib"), "shared-0"),
			fmt.Sprintf(claim, "rail", "rails", "gpu-1/"+naming.Unique("rails", "rdma/rails"), "pci-0000-11-00-0"))
	}
	for _, plugin := range plugins {
		f.objects = append(f.objects, fmt.Sprintf(daemonSet, map[string]string{"dra": "-dra"}[plugin]))
	}
	f.objects = append(f.objects, `{apiVersion: v1, kind: Pod, metadata: {name: old, namespace: team-a}, spec: {nodeName: small-1, containers: [{resources: {limits: {rdma/ib: 1}}}]}}`)
	return f
}

func (f *plannedFleet) addNode(name string, plugins ...string) {
	group, _, _ := strings.Cut(name, "-")
	f.objects = append(f.objects, fmt.Sprintf("{apiVersion: v1, kind: Node, metadata: {name: %s, labels: {kubernetes.io/os: linux, group: %s}}}", name, group))
	for _, plugin := range plugins {
		f.objects = append(f.objects, fmt.Sprintf(`{apiVersion: v1, kind: Pod, status: {phase: Running}, metadata: {name: %s.%s, namespace: system,
  labels: {app.kubernetes.io/part-of: rdma-shared-driver, app.kubernetes.io/component: %[1]s, app.kubernetes.io/instance: rdma}},
  spec: {nodeName: %[2]s, hostNetwork: true, containers: [{name: main, args: [--use-cdi=true, "--hook-dir=%[3]s/%[1]s"]}], volumes: [{name: k, hostPath: {path: /plugins_registry}}]}}`, plugin, name, f.hookDir))
	}
}

// exec answers for /status with the report of the config in use, in which mlx5_1 has gone down twice.
func (f *plannedFleet) exec(pod string, command []string, stdin io.Reader, stdout, stderr io.Writer) int {
	plugin, node, _ := strings.Cut(pod, ".")
	isProbe := command[0] == "/bin/rdma-probe"
	switch {
	case f.hosts[node] == nil:
		fmt.Fprintln(stderr, "the driver does not answer")
		return 1
	case f.tooOld && strings.Contains(strings.Join(command, " "), "--services"):
		fmt.Fprintln(stderr, "flag provided but not defined: -services")
		return 1
	case isProbe:
		command = []string{map[string]string{"dra": draBinary, "legacy": legacyBinary}[plugin], "inspect", "-o=json", "--config-file=" + f.config, "--flaps=mlx5_1:1=2"}
	}
	cmd := exec.Command(filepath.Join(filepath.Dir(draBinary), filepath.Base(command[0])), append(command[1:], "--host-root="+f.hosts[node].Root)...)
	cmd.Env = []string{"GORACE=atexit_sleep_ms=0"}
	cmd.Stdin = stdin
	cmd.Stdout = stdout
	if err := cmd.Run(); err != nil && !isProbe {
		return cmd.ProcessState.ExitCode()
	}
	return 0
}

// plan returns the output and the exit status.
func (f *plannedFleet) plan(values string, args ...string) (string, int) {
	server := fakeapi.Start(f.t, strings.Join(f.objects, "\n---\n"), fakeapi.Options{Exec: f.exec})
	file := writeFile(f.t, f.t.TempDir()+"/values.yaml", values)
	stdout, stderr, status := run(f.t, kubectlBinary, append([]string{"plan", "-f", writeFile(f.t, file+".first", "cdi: {hookDir: "+f.hookDir+"}"), "-f", file, "--kubeconfig", server.Kubeconfig}, args...)...)
	return stdout + stderr, status
}

// foresees checks that a plan has some words, whatever the spaces between them, and none that follow a "!".
func (f *plannedFleet) foresees(values string, wantStatus int, words ...string) {
	f.t.Helper()
	out, status := f.plan(values)
	h.Equal(f.t, "the exit status for "+values+"\n"+out, wantStatus, status)
	for _, word := range words {
		word, unwanted := strings.CutPrefix(word, "!")
		if strings.Contains(strings.Join(strings.Fields(out), " "), word) == unwanted {
			f.t.Errorf("%s: %q is wanted: %t, in:\n%s", values, word, !unwanted, out)
		}
	}
}

func TestKubectlPlanOfPools(t *testing.T) {
	t.Parallel()
	f := newPlannedFleet(t, "dra")
	ibWith := func(keys string) string {
		return planValues("", "{resourceName: ib, rdmaHcaMax: 8, "+keys+"}", plannedRails)
	}
	f.foresees(planValues("", plannedIB, plannedRails), 0, "as they are: 3", "!POOL")
	f.foresees(ibWith("devices: [ib1]"), 2, "rdma/ib gpu-1, gpu-2 members loses mlx5_0", "rdma/ib small-1 empty ifNames wants ib1",
		"team-a/whole small-1 rdma/ib its pool has no HCA left", "!team-a/old", "!team-a/rail", "as they are: 0")
	f.foresees(ibWith("minActiveHCAs: 2"), 2, "rdma/ib small-1 unhealthy minActiveHCAs is 2", "!COULD NOT", "!gpu-2 unhealthy")
	f.foresees(ibWith("maxFlaps: 1, requireActive: all"), 2, "rdma/ib gpu-1, gpu-2 unhealthy", "past maxFlaps", "gpu-1, gpu-2, small-1 settings maxFlaps from none to 1")
	f.foresees(ibWith("nodeSelector: {group: gpu}"), 2, `rdma/ib small-1 goes nodeSelector wants group=gpu (found "small")`, "team-a/old small-1 rdma/ib its pool goes")
	f.foresees(ibWith("access: mad, perHCA: true"), 0, "settings access from verbs to mad: containers gain umad", "settings perHCA from false to true", "!COULD NOT")
	f.foresees(ibWith("dscp: 26, env: {A: b}"), 0, `settings dscp from none to 26; A from none to "b"; MC_IB_TC from none to "106"`)
	f.foresees(ibWith("devices: [ib0, ib1], colour: red"), 0, `warning configList[0]: the key "colour" is unknown`, "!/dev/stdin")
	f.foresees(ibWith("access: all, memlock: much"), 1, "Helm would refuse the values", "configList/0/access", "!goes", "as they are: 0")
	// The chart's schema does not look into a string.
	f.foresees("config: '{configList: [{resourceName: ib, access: all, memlock: much}]}'", 1,
		"the driver would refuse the config: configList[0].access", "configList[0].memlock", "!goes", "as they are: 0")
	f.foresees(planValues("", plannedIB, "{resourceName: rails, rdmaHcaMax: 2, perHCA: true, devices: [ib0]}"), 2, "team-a/rail gpu-1 rdma/rails its pool loses mlx5_1")
	f.foresees(planValues("", plannedIB, "{resourceName: rails, rdmaHcaMax: 2}"), 2, "team-a/rail gpu-1 rdma/rails it has claimed single HCAs")
	f.foresees(planValues("dra: {layout: slots}", plannedIB, plannedRails), 2, "rdma/rails gpu-1, gpu-2, small-1 empty is left out")
	f.foresees(planValues("nodeSelector: {group: gpu}", plannedIB, plannedRails), 2, "rdma/ib small-1 goes the driver leaves the node", "team-a/whole", "as they are: 2")
	f.foresees(planValues("allowedNamespaces: {rdma/ib: [b]}", plannedIB, plannedRails), 0, "allowedNamespaces lacks team-a")
	f.foresees(planValues("allowedNamespaces: {rdma/old: []}", plannedIB, plannedRails), 1, `Helm would refuse the values: allowedNamespaces: there is no pool "rdma/old"`)

	out, _ := f.plan(planValues("", "{resourceName: fabric, rdmaHcaMax: 8}", plannedRails))
	h.Contains(t, readFile(checkout.Path("docs/oncall.md")), "$ kubectl rdma plan -f values.yaml\n"+out+"```")
	out, _ = f.plan(planValues("", plannedIB, plannedRails), "-o", "json")
	h.Equal(t, "JSON", `{"oldMode":"dra","mode":"dra","errors":[],"changes":[],"stranded":[],"unknown":[],"unchanged":["gpu-1","gpu-2","small-1"]}`, strings.Join(strings.Fields(out), ""))
}

func TestKubectlPlanOfRanges(t *testing.T) {
	t.Parallel()
	values := func(hosts, pods, more string) string {
		return planValues("", "{resourceName: ib, rdmaHcaMax: 8, network: {addresses: [{hosts: "+hosts+", pods: "+pods+"}]"+more+"}}", plannedRails)
	}
	f := newPlannedFleet(t, "dra")
	f.hosts["small-1"] = hostWithParents(t)
	f.objects = append(f.objects, "{apiVersion: networking.k8s.io/v1, kind: ServiceCIDR, metadata: {name: kubernetes}, spec: {cidrs: [10.96.0.0/12]}}")
	for i, object := range f.objects {
		f.objects[i] = strings.Replace(object, "group: small}}", "group: small}}, spec: {podCIDRs: [10.244.0.0/24]}", 1)
	}
	writeFile(t, f.config, values("192.168.0.0/21", "198.18.0.0/18", ""))

	f.foresees(values("192.168.0.0/21", "198.18.0.0/18", ""), 0, "as they are: 3")
	f.foresees(values("192.168.0.0/21", "198.18.0.0/17", ""), 2, "rdma/ib small-1 remapped {hosts: 192.168.0.0/21, pods: 198.18.0.0/17}", "addresses of running ones")
	f.foresees(values("192.168.0.0/22", "198.18.0.0/18", ""), 2, "small-1 remapped")
	f.foresees(values("192.168.0.0/20", "198.18.0.0/17", ""), 0, "settings new pods get routes into other ranges", "!remapped")
	f.foresees(values("192.168.0.0/21", "198.19.0.0/17", ""), 0, "small-1 settings new pods get other addresses", "!remapped")
	f.foresees(values("192.168.0.0/21", "198.18.0.0/18", ", gidView: false"), 0, "network.gidView from true to false")
	f.foresees(values("192.168.0.0/16", "10.64.0.0/10", ""), 0, "warning pool rdma/ib has pods 10.64.0.0/10, which overlaps the cluster's Services 10.96.0.0/12")
	f.foresees(values("192.168.0.0/21", "10.96.0.0/17", ""), 2, "small-1 empty a pod's route to 10.96.0.0/20 over eth0 would cut it off from the cluster's Services")
	f.foresees(values("192.168.0.0/21", "10.244.0.0/17", ""), 2, "cut it off from the node's pod network 10.244.0.0/24")

	f.tooOld = true
	f.foresees(values("192.168.0.0/21", "10.96.0.0/17", ""), 1, "small-1 settings new pods get other addresses", "small-1 a range of a network overlaps", "as they are: 0")
}

func TestKubectlPlanOfModes(t *testing.T) {
	t.Parallel()
	same := func(more string) string { return planValues(more, plannedIB, plannedRails) }
	both := newPlannedFleet(t, "dra", "legacy")
	both.foresees(same("mode: both"), 0, "as they are: 3", "!mode changes")
	both.foresees(same("mode: dra"), 0, "The mode changes from both to dra.", "!COULD NOT", "!for claims",
		"rdma/ib gpu-1, gpu-2, small-1 settings access for limits from full to verbs: containers lose umad and issm")
	both.foresees(planValues("mode: dra", "{resourceName: ib, rdmaHcaMax: 8, access: full}", plannedRails), 0, "access for claims from verbs to full", "!for limits")
	both.foresees(same("mode: legacy"), 2, "rdma/rails gpu-1, gpu-2, small-1 empty", "team-a/whole small-1 rdma/ib the DRA driver goes", "team-a/rail", "!team-a/old")
	both.foresees(planValues("mode: both", "{resourceName: ib, rdmaHcaMax: 8, perHCA: true}", plannedRails), 2, "team-a/old small-1 rdma/ib the legacy plugin does not serve")

	legacy := newPlannedFleet(t, "legacy")
	legacy.foresees(same(""), 1, "Helm would refuse the values: this release runs a device plugin")
	legacy.foresees(same("mode: both"), 0, "The mode changes from legacy to both.", "rdma/rails gpu-1, gpu-2, small-1 settings shares from 0 to 2", "!access")
	const emptied = "{resourceName: ib, rdmaHcaMax: 8, devices: [ib1]}"
	legacy.foresees(planValues("mode: legacy", emptied), 2, "rdma/ib small-1 empty", "!COULD NOT")
	legacy.foresees(planValues("mode: legacy\ncdi: {enabled: true}", emptied), 2, "team-a/old small-1 rdma/ib its pool has no HCA left")
}

func TestKubectlPlanNamesTheNodesThatItCannotAsk(t *testing.T) {
	t.Parallel()
	f := newPlannedFleet(t, "dra")
	f.addNode("deaf-1", "dra")
	f.addNode("bare-1")
	f.objects = append(f.objects, "{apiVersion: v1, kind: Node, metadata: {name: control, labels: {kubernetes.io/os: linux}}, spec: {taints: [{key: control, effect: NoSchedule}]}}")
	values := planValues("", plannedIB, plannedRails)
	f.foresees(values, 1, "bare-1 no driver runs there", "deaf-1 ask the driver in system/dra.deaf-1", "!control", "as they are: 3")

	f.addNode("other-1", "dra")
	last := &f.objects[len(f.objects)-1]
	*last = strings.Replace(*last, "instance: rdma", "instance: second", 1)
	f.foresees(values, 1, "--release: name one of system/rdma, system/second")
	out, _ := f.plan(values, "--release=rdma")
	h.Contains(t, out, "as they are: 3")
	h.Equal(t, "the other release's node is named", false, strings.Contains(out, "other-1"))
}

func TestInspectTakesACordonAndFlaps(t *testing.T) {
	t.Parallel()
	root := fakehost.IB(t, 2).Root
	stdout, _, _ := run(t, draBinary, "inspect", "--host-root", root, "--node-labels=", "--node-cordon=ib1")
	h.Contains(t, stdout, "+ mlx5_0", "- mlx5_1: it is cordoned")
	_, stderr, status := run(t, draBinary, "inspect", "--host-root", root, "--node-cordon=ib1")
	h.Equal(t, "the exit status", 1, status)
	h.Contains(t, stderr, "give --node-labels too")
	_, stderr, _ = run(t, draBinary, "inspect", "--host-root", root, "--flaps=mlx5_0=3")
	h.Contains(t, stderr, "write HCA:port=count")
}
