package integration

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/rdma-shared/rdma-shared-driver/pkg/config"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakekubelet"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeruntime"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

const limitedPools = `configList:
  - {resourceName: small, rdmaHcaMax: 9, devices: [ib0, ib1], podLimits: {handles: 2, objects: 50}}
  - {resourceName: large, rdmaHcaMax: 9, devices: [ib0], podLimits: {objects: 900}}
  - {resourceName: free, rdmaHcaMax: 9, devices: [ib1]}
`

// limitedNode is a node with cgroups, a runtime and the legacy plugin.
type limitedNode struct {
	*h.Node
	t       *testing.T
	kubelet *fakeruntime.PodResources
	runtime *fakeruntime.Runtime
}

func newLimitedNode(t *testing.T) limitedNode {
	n := limitedNode{t: t, Node: h.NewNode(t, fakehost.IB(t, 2), fakekubelet.Options{}, limitedPools), runtime: fakeruntime.New(t).Start()}
	n.kubelet = fakeruntime.ServePodResources(t, n.Kubelet.Root)
	n.Host.Write("/sys/fs/cgroup/cgroup.controllers", "cpu memory rdma")
	return n
}

func (n limitedNode) start(args ...string) *h.Process {
	p := n.Start(legacyBinary, append(args, "--nri-socket", n.runtime.Socket)...)
	p.WaitForStatus("/readyz", 200)
	return p
}

// run starts a pod with shares of some pools.
func (n limitedNode) run(pod string, pools ...string) {
	fakeruntime.AddCgroup(n.Host, pod, "mlx5_0", "mlx5_1")
	n.kubelet.Grant(pod, pools, nil)
	n.runtime.Create(fakeruntime.Container(pod, "uverbs0", "uverbs1"))
}

// written returns the lines that have been written to a pod's rdma.max. In a plain file they follow the first two.
func (n limitedNode) written(pod string) string {
	lines := strings.Split(strings.TrimSpace(readFile(n.Host.Root+fakeruntime.Cgroup(pod)+"/rdma.max")), "\n")
	return strings.Join(lines[2:], "; ")
}

const smallLimits = "mlx5_0 hca_handle=2 hca_object=50; mlx5_1 hca_handle=2 hca_object=50"

func TestPodLimitsAreSetBeforeTheContainerIsMade(t *testing.T) {
	t.Parallel()
	n := newLimitedNode(t)
	p := n.start()
	for pools, want := range map[string]string{
		"rdma/small":            smallLimits,
		"rdma/small rdma/large": "mlx5_0 hca_handle=max hca_object=900; mlx5_1 hca_handle=2 hca_object=50",
		"rdma/small rdma/free":  "mlx5_0 hca_handle=2 hca_object=50",
		"rdma/free":             "",
		// This is a privileged pod.
		"": "",
	} {
		pod := "pod" + strings.NewReplacer("rdma/", "", " ", "").Replace(pools)
		n.run(pod, strings.Fields(pools)...)
		h.Equal(t, pools, want, n.written(pod))
	}
	h.Contains(t, status(p), `"problems": []`)
}

func TestPodLimitsComeBack(t *testing.T) {
	t.Parallel()
	n := newLimitedNode(t)
	n.run("early", "rdma/small")
	p := n.start()
	written := func() string { return n.written("early") }
	h.Eventually(t, "of a pod that started before the driver", smallLimits, written)

	fakeruntime.AddCgroup(n.Host, "early", "mlx5_0", "mlx5_1")
	h.Eventually(t, "after the kernel has lost them", smallLimits, written)

	n.SetConfig("configList: [{resourceName: small, rdmaHcaMax: 9, devices: [ib0]}]")
	h.Eventually(t, "after they are taken out of the config", smallLimits+"; mlx5_0 hca_handle=max hca_object=max", written)
	h.Equal(t, "exit status", 0, p.Stop(syscall.SIGTERM))
}

func TestPodLimitsThatCannotBeSetAreAProblem(t *testing.T) {
	t.Parallel()
	n := newLimitedNode(t)
	p := n.start()
	n.kubelet.Grant("bare", []string{"rdma/small"}, nil)
	n.Host.Write(fakeruntime.Cgroup("bare")+"/cpu.max", "max")
	bare := fakeruntime.Container("bare", "uverbs0")
	h.Equal(t, "the container's memlock", "unlimited", n.runtime.Create(bare))
	waitForProblem(t, p, "pod default/bare may lack its podLimits: its cgroup has no rdma controller", true)
	n.runtime.StopPod(bare)
	waitForProblem(t, p, "RDMAPodLimitsNotSet", false)

	n.Host.Write("/sys/fs/cgroup/cgroup.controllers", "cpu memory")
	waitForProblem(t, p, "the kernel has no rdma cgroup controller", true)
	n.Host.Delete("/sys/fs/cgroup/cgroup.controllers")
	waitForProblem(t, p, "the host does not use cgroup v2", true)
	p.WaitForStatus("/readyz", 200)

	p.Stop(syscall.SIGTERM)
	p = n.Start(legacyBinary)
	p.WaitForStatus("/readyz", 200)
	waitForProblem(t, p, "--nri-socket is not set", true)
}

func TestMetricsOfUse(t *testing.T) {
	t.Parallel()
	n := newLimitedNode(t)
	p := n.start()
	n.run("a", "rdma/large")
	n.run("b", "rdma/large", "example.com/gpu")
	n.Host.Write(fakeruntime.Cgroup("a")+"/rdma.current", "mlx5_0 hca_handle=1 hca_object=7\nmlx5_1 hca_handle=0 hca_object=0")
	n.Host.Delete(fakeruntime.Cgroup("b") + "/rdma.current")
	h.Equal(t, "used", "2", p.Metric(`pool_shares_used{pool="rdma/large"}`))
	h.Equal(t, "unused", "0", p.Metric(`pool_shares_used{pool="rdma/free"}`))
	h.Equal(t, "a pod's name without --pod-metrics", false, strings.Contains(scrape(p.Address()), "pod="))

	p.Stop(syscall.SIGTERM)
	p = n.start("--pod-metrics")
	const ofA = `{hca="mlx5_0",namespace="default",pod="a"}`
	for series, want := range map[string]string{
		`pod_shares{namespace="default",pod="a",pool="rdma/large"}`: "1",
		"pod_hca_handles" + ofA:                                     "1",
		"pod_hca_objects" + ofA:                                     "7",
		"pod_hca_objects_limit" + ofA:                               "900",
		"pod_hca_handles_limit" + ofA:                               "",
		`pod_hca_objects{hca="mlx5_1",namespace="default",pod="a"}`: "",
		`pod_hca_objects{hca="mlx5_0",namespace="default",pod="b"}`: "",
	} {
		h.Equal(t, series, want, p.Metric(series))
	}

	h.Must(t, os.Remove(n.Kubelet.Root+"/pod-resources/kubelet.sock"))
	h.Equal(t, "used, without the kubelet", "", p.Metric(`pool_shares_used{pool="rdma/large"}`))
	h.Equal(t, "the other metrics", "9", p.Metric(`pool_shares{pool="rdma/large"}`))
}

func TestSharesInClaimsAndTheirCap(t *testing.T) {
	t.Parallel()
	const pools = "configList: [{resourceName: a, rdmaHcaMax: 9, sharesMax: 4}, {resourceName: b, rdmaHcaMax: 2, sharesMax: 4}]"
	d := startDRA(t, fakehost.IB(t, 1), fakeapi.Options{}, pools)
	kubelet := fakeruntime.ServePodResources(t, d.Kubelet.Root)
	d.WaitForStatus("/readyz", 200)
	scheduler := h.NewScheduler(h.Classes(t, pools))
	try := func(shares int64) *resourceapi.ResourceClaim {
		claim, err := scheduler.Try(t.Context(), d.api.Slices(), resourceapi.DeviceClaim{Requests: []resourceapi.DeviceRequest{h.Request("r", "a.rdma", 1, shares)}})
		h.Must(t, err)
		return claim
	}
	h.Equal(t, "a claim above sharesMax", nil, try(5))
	h.Equal(t, "the cap of a smaller pool", "2", d.api.Devices("b")[0].Capacity["shares"].RequestPolicy.ValidRange.Max.String())

	four, one := try(4), try(0)
	d.api.Put(four)
	d.api.Put(one)
	kubelet.GrantClaim("left", four)
	kubelet.GrantClaim("right", four)
	kubelet.GrantClaim("single", one)
	const used = `pool_shares_used{pool="rdma/a"}`
	h.Equal(t, "used", "5", d.Metric(used))

	d.api.SetDown(true)
	h.Equal(t, "with claims that have been read before", "5", d.Metric(used))
	kubelet.GrantClaim("late", try(2))
	h.Equal(t, "with one that cannot be read", "", d.Metric(used))
	h.Equal(t, "another pool", "0", d.Metric(`pool_shares_used{pool="rdma/b"}`))
	h.Contains(t, status(d.Process), `"problems": []`)
}

func TestChartAndDriverAgreeOnLimitsForTenants(t *testing.T) {
	t.Parallel()
	for keys, good := range map[string]bool{
		"podLimits: {handles: 16, objects: 5000}, sharesMax: 1": true, "podLimits: {objects: 1}": true,
		"podLimits: {handle: 16}": false, "podLimits: {objects: 0}": false, "podLimits: {objects: 3000000000}": false, "podLimits: {objects: null}": false,
		"podLimits: 16": false, "podLimits: null": false, "sharesMax: 0": false, "sharesMax: null": false,
	} {
		values := h.Values("configList: [{resourceName: a, " + keys + "}]")
		_, byDriver := config.Parse("c", []byte(values))
		_, byChart := h.Render(values)
		if (byDriver == nil) != good || (byChart == nil) != good || !good && !strings.HasPrefix(byDriver.Error(), "c: line 2: ") {
			t.Errorf("%s\ndriver: %v\nchart: %v", keys, byDriver, byChart)
		}
	}
}

func TestTheCgroupsAreWritableOnlyWithPodLimits(t *testing.T) {
	t.Parallel()
	for config, want := range map[string]int{limitedPools: 2, h.Rails(1, 1): 0} {
		mounts := 0
		for _, set := range h.Objects[appsv1.DaemonSet](t, render(t, "mode: both\n"+h.Values(config)), "DaemonSet") {
			for _, mount := range set.Spec.Template.Spec.Containers[0].VolumeMounts {
				if mount.MountPath == "/host/sys/fs/cgroup" && !mount.ReadOnly {
					mounts++
				}
			}
		}
		h.Equal(t, config, want, mounts)
	}
	_, err := h.Render("nri: {enabled: false}\n" + h.Values(limitedPools))
	h.Contains(t, fmt.Sprint(err), "podLimits, which need NRI")
}
