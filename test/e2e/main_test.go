//go:build lab

// Package e2e tests the chart and the image in the lab. "make e2e" runs it.
package e2e

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
	"github.com/rdma-shared/rdma-shared-driver/test/lab"
)

const (
	draSet    = "ds/rdma-rdma-shared-driver-dra"
	legacySet = "ds/rdma-rdma-shared-driver"
	hcaA      = "mellanox/hca_a"
)

// interrupted ends on a signal, and with it the lab.
var interrupted context.Context

func TestMain(m *testing.M) {
	var stop context.CancelFunc
	interrupted, stop = signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	m.Run()
}

// cluster is the lab in the hands of one test. Its methods end the test when they fail.
type cluster struct {
	*lab.Lab
	t *testing.T
}

// start returns a lab of Kubernetes 1.37 with no release and no pod.
func start(t *testing.T) cluster { return startWith(t, lab.Options{}) }

// startWith starts a lab for this test alone. A kubelet remembers resources and a kernel renumbers devices, so no
// cleaning would make a used lab as good as a new one. All labs resume one saved boot, which makes a new one cheap.
func startWith(t *testing.T, options lab.Options) cluster {
	h.Must(t, interrupted.Err())
	options.Progress = os.Stdout
	l, err := lab.Start(interrupted, options)
	h.Must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(l.Diagnose())
		}
		l.Close()
	})
	return cluster{l, t}
}

// subtest runs a part of a test on the same cluster, and says whether it passed.
func (c cluster) subtest(name string, run func(cluster)) bool {
	return c.t.Run(name, func(t *testing.T) { run(cluster{c.Lab, t}) })
}

// step is a subtest whose failure ends the test, since the later steps build on it.
func (c cluster) step(name string, run func(cluster)) {
	if !c.subtest(name, run) {
		c.t.FailNow()
	}
}

func (c cluster) must(out string, err error) string {
	c.t.Helper()
	h.Must(c.t, err)
	return out
}

func (c cluster) kubectl(args ...string) string { c.t.Helper(); return c.must(c.Kubectl(args...)) }
func (c cluster) guest(script string) string    { c.t.Helper(); return c.must(c.Guest(script)) }

func (c cluster) wait(what string, check func() error) {
	c.t.Helper()
	h.Must(c.t, c.Wait(what, 4*time.Minute, check))
}

// waitFor waits until the text from get has want in it.
func (c cluster) waitFor(want string, get func() (string, error)) {
	c.t.Helper()
	c.wait(want, func() error {
		got, err := get()
		if err == nil && !strings.Contains(got, want) {
			err = fmt.Errorf("got %s", got)
		}
		return err
	})
}

func (c cluster) waitForKubectl(want string, args ...string) {
	c.t.Helper()
	c.waitFor(want, func() (string, error) { return c.Kubectl(args...) })
}

// install installs or upgrades the chart, waits for its pods, and returns the notes.
func (c cluster) install(args ...string) string {
	c.t.Helper()
	notes := c.must(c.Install(args...))
	h.Must(c.t, c.WaitForDriver())
	return notes
}

// values returns Helm's arguments for the values of a demo, with some settings.
func values(demo string, settings ...string) []string {
	args := []string{"-f", "demo/" + demo + "/values.yaml"}
	for _, setting := range settings {
		args = append(args, "--set", setting)
	}
	return args
}

// apply creates the objects of a file under demo/, and waits for some pods.
func (c cluster) apply(file string, pods ...string) {
	c.t.Helper()
	c.kubectl("create", "-f", "demo/"+file)
	c.ready(pods...)
}

func (c cluster) ready(pods ...string) { c.t.Helper(); h.Must(c.t, c.WaitForPods(pods...)) }

func (c cluster) deletePods(pods ...string) {
	c.t.Helper()
	c.kubectl(append([]string{"delete", "pods", "--timeout=4m"}, pods...)...)
}

const podManifest = `{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {resourceClaims: [%s], containers: [{name: main, image: "localhost/rdma-tools:lab", resources: {%s}}]}}`

func limitsPod(name, limits string) string {
	return fmt.Sprintf(podManifest, name, "", "limits: {"+limits+"}")
}

// claimPod returns a pod and its claim, of one request with more fields, and of more fields beside the requests.
func claimPod(name, request, more string) string {
	return fmt.Sprintf("---\n{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: %s}, spec: {spec: {devices: {requests: [{name: rdma, exactly: {deviceClassName: %s}}], %s}}}}\n---\n", name, request, more) +
		fmt.Sprintf(podManifest, name, "{name: rdma, resourceClaimTemplateName: "+name+"}", "claims: [{name: rdma}]")
}

func (c cluster) create(manifests ...string) {
	c.t.Helper()
	h.Must(c.t, c.Create("---\n"+strings.Join(manifests, "\n---\n")))
}

func (c cluster) pod(name string) *corev1.Pod {
	c.t.Helper()
	pod, err := c.Client.CoreV1().Pods("default").Get(interrupted, name, metav1.GetOptions{})
	h.Must(c.t, err)
	return pod
}

func (c cluster) node() *corev1.Node {
	c.t.Helper()
	node, err := c.Client.CoreV1().Nodes().Get(interrupted, lab.Node, metav1.GetOptions{})
	h.Must(c.t, err)
	return node
}

// pending waits until the scheduler has found no place for a pod.
func (c cluster) pending(name string) {
	c.t.Helper()
	c.wait(name+" to be unschedulable", func() error {
		pod := c.pod(name)
		if pod.Spec.NodeName != "" {
			c.t.Fatalf("%s was scheduled", name)
		}
		for _, condition := range pod.Status.Conditions {
			if strings.Contains(condition.Message, "cannot allocate all claims") || strings.Contains(condition.Message, "Insufficient") {
				return nil
			}
		}
		return fmt.Errorf("conditions %v", pod.Status.Conditions)
	})
}

func (c cluster) allocatable(name, want string) {
	c.t.Helper()
	c.waitFor("<"+want+">", func() (string, error) {
		amount := c.node().Status.Allocatable[corev1.ResourceName(name)]
		return "<" + amount.String() + ">", nil
	})
}

// has checks that a container has exactly the nodes of some HCAs, of the given kinds, and that libibverbs
// lists just those HCAs. The kernel is asked which nodes are theirs.
func (c cluster) has(target, kinds string, hcas ...string) {
	c.t.Helper()
	want := []string{"rdma_cm"}
	for line := range strings.Lines(c.guest("cd /sys/class; grep . infiniband_verbs/*/ibdev infiniband_mad/*/ibdev")) {
		parts := strings.Split(strings.TrimSpace(line), "/")
		if slices.Contains(hcas, strings.TrimPrefix(parts[2], "ibdev:")) && strings.Contains(kinds, strings.TrimRight(parts[1], "0123456789")) {
			want = append(want, parts[1])
		}
	}
	want = append(want, hcas...)
	got := strings.Fields(c.must(c.Exec(target, "ls /dev/infiniband; ibv_devices | awk 'NR > 2 { print $1 }'")))
	slices.Sort(want)
	slices.Sort(got)
	h.Equal(c.t, "nodes and HCAs in "+target, want, got)
}

// The kinds of node at each level of access.
const verbs, mad, full = "uverbs", "uverbs umad", "uverbs umad issm"

// defaultIn returns the kinds of node that a limits pod gets from a user's pool with no access.
func defaultIn(mode string) string {
	if mode == "dra" {
		return verbs
	}
	return full
}

func (c cluster) traffic(server, client string) {
	c.t.Helper()
	h.Contains(c.t, c.must(c.Rping(server, client)), "rdma-ping-2")
	h.Contains(c.t, c.must(c.WriteBandwidth(server, client)), "BW average", " 4096 ")
}

// inDriver runs a command in a pod of the chart.
func (c cluster) inDriver(set string, command ...string) (string, error) {
	return c.Kubectl(append([]string{"exec", "-n", lab.Namespace, set, "--"}, command...)...)
}

func (c cluster) metric(port, series string) string {
	c.t.Helper()
	return h.Sample(c.guest("wget -qO- http://127.0.0.1:"+port+"/metrics | grep -v port_counter; echo end"), series)
}

// restartContainer kills a pod's container, and waits until the kubelet has started it again.
func (c cluster) restartContainer(name string) {
	c.t.Helper()
	pod := c.pod(name)
	before := pod.Status.ContainerStatuses[0].ContainerID
	c.must(c.OnNode(pod.Spec.NodeName, killCommand(before)))
	c.wait(name+" to restart", func() error {
		if status := c.pod(name).Status.ContainerStatuses[0]; status.ContainerID == before || status.State.Running == nil {
			return fmt.Errorf("%+v", status.State)
		}
		return nil
	})
}

func killCommand(container string) string {
	return "ctr -n k8s.io tasks kill -s KILL " + strings.TrimPrefix(container, "containerd://")
}

func (c cluster) killContainer(id string) { c.t.Helper(); c.guest(killCommand(id)) }

// restartKubelet returns once the new kubelet serves.
func (c cluster) restartKubelet() {
	c.t.Helper()
	c.guest(`pid=$(cat /run/kubelet.pid); kill -9 $pid; while [ -e /proc/$pid/exe ]; do sleep 0.2; done; start-kubelet
		until wget -qO- http://127.0.0.1:10248/healthz 2>/dev/null; do sleep 1; done`)
}

// containers returns the IDs of the pods' containers. They stay the same as long as the pods are undisturbed.
func (c cluster) containers(pods ...string) (ids []string) {
	c.t.Helper()
	c.ready(pods...)
	for _, name := range pods {
		ids = append(ids, c.pod(name).Status.ContainerStatuses[0].ContainerID)
	}
	return ids
}
