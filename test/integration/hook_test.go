package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	nriapi "github.com/containerd/nri/pkg/api"
	appsv1 "k8s.io/api/apps/v1"

	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakekubelet"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeruntime"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

// hookedHost returns a host whose mounts are those of the test.
func hookedHost(t *testing.T, hcas int) *fakehost.Host {
	host := fakehost.IB(t, hcas)
	host.ShowMounts()
	return host
}

// hookOf returns the program and the arguments that a runtime would run for a CDI name, or the error.
func hookOf(dir, name string) string {
	spec, err := inject(dir, name)
	if err != nil {
		return err.Error()
	}
	var words []string
	for _, hook := range spec.Hooks.CreateRuntime {
		words = append(words, hook.Path)
		words = append(words, hook.Args[1:]...)
	}
	return strings.Join(words, " ")
}

func waitForHook(t *testing.T, n *h.Node, kind, want string) {
	t.Helper()
	h.Eventually(t, "the hook", want, func() string { return hookOf(n.CDIDir, "shared.dra.rdma/"+kind+"=full_"+idOf("rail0")) })
}

func TestBothPluginsKeepTheirHook(t *testing.T) {
	t.Parallel()
	d := newDRANode(t, hookedHost(t, 1), fakeapi.Options{}, h.Rails(1, 5))
	hooks := t.TempDir()
	d.startDriver("--hook-dir", hooks+"/dra")
	d.Start(legacyBinary, "--use-cdi", "--hook-dir", hooks+"/legacy")
	program := readFile(filepath.Dir(draBinary) + "/rdma-hook")
	for _, kind := range []string{"dra", "legacy"} {
		path := hooks + "/" + kind + "/rdma-hook"
		isInstalled := func() bool { return readFile(path) == program }
		waitForHook(t, d.Node, kind, path+" --memlock=unlimited")
		h.Equal(t, "the program is there before it is named", true, isInstalled())
		h.Must(t, os.Remove(path))
		h.Eventually(t, "the deleted program is back", true, isInstalled)
		h.Must(t, os.Rename(filepath.Dir(path), t.TempDir()+"/moved"))
		h.Eventually(t, "its directory is back", true, isInstalled)
	}

	d.SetConfig("configList: [{resourceName: rail0, rdmaHcaMax: 5, memlock: 16Mi}]")
	waitForHook(t, d.Node, "dra", hooks+"/dra/rdma-hook --memlock="+sixteenMi)
	d.SetConfig("configList: [{resourceName: rail0, rdmaHcaMax: 5, memlock: inherit}]")
	waitForHook(t, d.Node, "legacy", "")
}

func TestTheHookNeverFailsAContainerOverItsLimit(t *testing.T) {
	t.Parallel()
	hook := exec.Command(filepath.Dir(draBinary)+"/rdma-hook", "--memlock=unlimited")
	hook.Stdin = strings.NewReader(`{"pid": 2147483647, "bundle": "` + filepath.Dir(writeFile(t, t.TempDir()+"/config.json", "{}")) + `"}`)
	out, err := hook.CombinedOutput()
	h.Must(t, err)
	h.Contains(t, string(out), "no such process")
}

func TestAHookThatCannotRunIsNotNamed(t *testing.T) {
	t.Parallel()
	host := fakehost.IB(t, 1)
	host.Write("/proc/1/mountinfo", strings.TrimSpace(strings.ReplaceAll(readFile("/proc/self/mountinfo"), " rw", " noexec,rw")))
	d := startDRA(t, host, fakeapi.Options{}, h.Rails(1, 5), "--hook-dir", t.TempDir())
	d.waitForEvent("which is mounted noexec; set cdi.hookDir")
	d.WaitForStatus("/readyz", 200)
	waitForHook(t, d.Node, "dra", "")
	h.Equal(t, "nodes", firstHCA, d.prepare(d.claimFor("shared-0"))[0])

	d.SetConfig("configList: [{resourceName: rail0, rdmaHcaMax: 5, memlock: inherit}]")
	waitForProblem(t, d.Process, "RDMAHookUnusable", false)
}

func withHook(c *nriapi.Container, memlock string) *nriapi.Container {
	c.Hooks = &nriapi.Hooks{CreateRuntime: []*nriapi.Hook{{Path: "/hooks/rdma-hook", Args: []string{"rdma-hook", "--memlock=" + memlock}}}}
	return c
}

// withPlainNodes adds the cgroup rule that a device plugin's node has.
func withPlainNodes(c *nriapi.Container) *nriapi.Container {
	device := c.Linux.Devices[0]
	device.Major = 231
	device.Minor = 192
	rule := &nriapi.LinuxDeviceCgroup{Allow: true, Type: "c", Major: nriapi.Int64(device.Major), Minor: nriapi.Int64(device.Minor), Access: "rwm"}
	c.Linux.Resources = &nriapi.LinuxResources{Devices: []*nriapi.LinuxDeviceCgroup{rule}}
	return c
}

func TestNRIAsksTheKubeletOnlyForWhatTheRuntimeDoesNotTell(t *testing.T) {
	t.Parallel()
	n := h.NewNode(t, fakehost.IB(t, 6), fakekubelet.Options{}, memlockPools)
	kubelet := fakeruntime.ServePodResources(t, n.Kubelet.Root)
	runtime := fakeruntime.New(t).Start()
	n.Start(inheriting(t, legacyBinary), "--nri-socket", runtime.Socket).WaitForStatus("/readyz", 200)
	named := func(pod, pool string) *nriapi.Container {
		c := fakeruntime.Container(pod, "uverbs1")
		c.CDIDevices = []*nriapi.CDIDevice{{Name: "shared.dra.rdma/dra=full_" + idOf(pool)}}
		return c
	}

	h.Equal(t, "by its CDI name", "16384", runtime.Create(withHook(named("a", "tiny"), "16384")))
	h.Equal(t, "by its hook", sixteenMi, runtime.Create(withHook(fakeruntime.Container("b", "uverbs1", "uverbs2"), sixteenMi)))
	h.Equal(t, "calls to the kubelet", 0, kubelet.Calls.Load())

	kubelet.Grant("c", []string{"rdma/wide"}, nil)
	h.Equal(t, "beside a share without CDI", oneGi, runtime.Create(withPlainNodes(withHook(named("c", "small"), sixteenMi))))
}

func TestAContainerWithTheHookHasMissedNothing(t *testing.T) {
	t.Parallel()
	n := h.NewNode(t, hookedHost(t, 6), fakekubelet.Options{}, memlockPools)
	kubelet := fakeruntime.ServePodResources(t, n.Kubelet.Root)
	runtime := fakeruntime.New(t).Start()
	kubelet.Grant("hooked", []string{"rdma/free"}, nil)
	kubelet.Grant("capped", []string{"rdma/tiny"}, nil)
	runtime.Create(withHook(fakeruntime.Container("hooked", "uverbs0"), "unlimited"))
	runtime.Create(withHook(fakeruntime.Container("capped", "uverbs1"), "16384"))

	// The containers are judged in order, and the hook cannot lower a limit.
	p := n.Start(inheriting(t, legacyBinary), "--use-cdi", "--hook-dir", t.TempDir(), "--nri-socket", runtime.Socket)
	waitForProblem(t, p, "pod default/capped", true)
	h.Equal(t, "containers named", 1, strings.Count(status(p), "RDMAMemlockMissed"))
}

func TestNRIIsMissedOnlyForWhatTheHookCannotDo(t *testing.T) {
	t.Parallel()
	pool := func(memlock string) string {
		return "configList: [{resourceName: a, rdmaHcaMax: 1, memlock: " + memlock + "}]"
	}
	n := h.NewNode(t, hookedHost(t, 1), fakekubelet.Options{}, pool("16Ki"))
	p := n.Start(inheriting(t, legacyBinary), "--use-cdi", "--hook-dir", t.TempDir(), "--nri-socket", fakeruntime.New(t).Socket)
	waitForProblem(t, p, "RDMANRIUnavailable", true)
	n.SetConfig(pool("unlimited"))
	waitForProblem(t, p, "RDMANRIUnavailable", false)
}

func TestChartHook(t *testing.T) {
	t.Parallel()
	const usual = "/var/lib/kubelet/plugins/shared.dra.rdma-hooks"
	for values, want := range map[string][]string{
		"mode: both": {usual + "/dra"},
		"{mode: both, cdi: {enabled: true, hookDir: /opt/rdma/}}": {"/opt/rdma/dra", "/opt/rdma/legacy"},
		"{mode: both, cdi: {enabled: true, hook: false}}":         nil,
		// The values of a release from before the hook have neither key.
		"cdi: {hook: null, hookDir: null}": {usual + "/dra"},
	} {
		var got []string
		for _, set := range h.Objects[appsv1.DaemonSet](t, render(t, values), "DaemonSet") {
			for _, arg := range set.Spec.Template.Spec.Containers[0].Args {
				if dir, found := strings.CutPrefix(arg, "--hook-dir="); found {
					got = append(got, dir)
				}
			}
		}
		h.Equal(t, values, want, got)
	}
}
