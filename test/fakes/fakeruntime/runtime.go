// Package fakeruntime plays a container runtime with the NRI library that real ones use, and the kubelet's
// PodResources API beside it.
package fakeruntime

import (
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/containerd/nri/pkg/adaptation"
	nriapi "github.com/containerd/nri/pkg/api"
	"github.com/sirupsen/logrus"

	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

// Runtime has its NRI socket at Socket while it runs.
type Runtime struct {
	Socket string

	t   testing.TB
	dir string
	nri *adaptation.Adaptation

	mu         sync.Mutex
	pods       []*nriapi.PodSandbox
	containers []*nriapi.Container
	syncs      int
}

// New returns a runtime that does not run yet, and that stops with the test.
func New(t testing.TB) *Runtime {
	logrus.SetOutput(io.Discard)
	dir, err := os.MkdirTemp("", "nri") // t.TempDir is too long for a socket's path.
	h.Must(t, err)
	r := &Runtime{t: t, dir: dir, Socket: dir + "/nri.sock"}
	t.Cleanup(func() {
		if r.nri != nil {
			r.nri.Stop()
		}
		os.RemoveAll(dir)
	})
	return r
}

// Start starts the runtime.
func (r *Runtime) Start() *Runtime {
	update := func(context.Context, []*nriapi.ContainerUpdate) ([]*nriapi.ContainerUpdate, error) { return nil, nil }
	var err error
	r.nri, err = adaptation.New("fake", "1", r.synchronize, update,
		adaptation.WithSocketPath(r.Socket), adaptation.WithPluginPath(r.dir+"/none"), adaptation.WithPluginConfigPath(r.dir+"/none"))
	h.Must(r.t, err)
	h.Must(r.t, r.nri.Start())
	return r
}

func (r *Runtime) synchronize(ctx context.Context, deliver adaptation.SyncCB) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, err := deliver(ctx, r.pods, r.containers)
	r.syncs++
	return err
}

// WaitForPlugins waits until n plugins have connected since the start.
func (r *Runtime) WaitForPlugins(n int) {
	r.t.Helper()
	h.Eventually(r.t, "NRI plugins", n, func() int {
		r.mu.Lock()
		defer r.mu.Unlock()
		// The library also synchronizes once at its start.
		return r.syncs - 1
	})
}

// Container returns the container "main" of a pod, with some nodes of /dev/infiniband.
func Container(pod string, nodes ...string) *nriapi.Container {
	c := &nriapi.Container{Id: pod, PodSandboxId: pod, Name: "main", State: nriapi.ContainerState_CONTAINER_RUNNING, Linux: &nriapi.LinuxContainer{}}
	for _, node := range nodes {
		c.Linux.Devices = append(c.Linux.Devices, &nriapi.LinuxDevice{Path: "/dev/infiniband/" + node, Type: "c"})
	}
	return c
}

func podOf(c *nriapi.Container) *nriapi.PodSandbox {
	name := c.GetPodSandboxId()
	parent := strings.TrimPrefix(Cgroup(name), cgroupRoot)
	return &nriapi.PodSandbox{Id: name, Uid: name, Name: name, Namespace: "default", Linux: &nriapi.LinuxPodSandbox{CgroupParent: parent}}
}

const cgroupRoot = "/sys/fs/cgroup"

// Cgroup returns the directory of a pod's cgroup on the host.
func Cgroup(pod string) string { return cgroupRoot + "/kubepods/besteffort/pod" + pod }

// AddCgroup makes a pod's cgroup anew, with no use and no limit on some HCAs.
func AddCgroup(host *fakehost.Host, pod string, hcas ...string) {
	for file, value := range map[string]string{"rdma.current": "0", "rdma.max": "max"} {
		var lines []string
		for _, hca := range hcas {
			lines = append(lines, fmt.Sprintf("%s hca_handle=%s hca_object=%[2]s ", hca, value))
		}
		host.Write(Cgroup(pod)+"/"+file, strings.Join(lines, "\n"))
	}
}

// StopPod tells the plugins that a container's pod has ended.
func (r *Runtime) StopPod(c *nriapi.Container) {
	r.t.Helper()
	h.Must(r.t, r.nri.StopPodSandbox(r.t.Context(), &nriapi.StopPodSandboxRequest{Pod: podOf(c)}))
}

// Adjust passes a container through the plugins, and returns the limits that they add.
func (r *Runtime) Adjust(c *nriapi.Container) []*nriapi.POSIXRlimit {
	r.t.Helper()
	defer r.nri.BlockPluginSync().Unblock()
	response, err := r.nri.CreateContainer(r.t.Context(), &nriapi.CreateContainerRequest{Pod: podOf(c), Container: c})
	h.Must(r.t, err)
	return response.GetAdjust().GetRlimits()
}

// Create makes a container. It returns the memlock limit that plugins gave it: "none", "unlimited" or the bytes.
func (r *Runtime) Create(c *nriapi.Container) string {
	r.t.Helper()
	added := r.Adjust(c)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pods = append(r.pods, podOf(c))
	// Like runtimes from before 2026, this one does not tell the limits of a container that runs.
	c.Rlimits = nil
	r.containers = append(r.containers, c)
	switch {
	case len(added) == 0:
		return "none"
	case len(added) > 1 || added[0].GetType() != "RLIMIT_MEMLOCK" || added[0].GetSoft() != added[0].GetHard():
		return fmt.Sprint(added)
	case added[0].GetHard() == math.MaxUint64:
		return "unlimited"
	default:
		return fmt.Sprint(added[0].GetHard())
	}
}

// Exit tells the plugins that a container has ended.
func (r *Runtime) Exit(c *nriapi.Container) {
	r.t.Helper()
	_, err := r.nri.StopContainer(r.t.Context(), &nriapi.StopContainerRequest{Pod: podOf(c), Container: c})
	h.Must(r.t, err)
}
