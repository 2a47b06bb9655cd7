//go:build lab

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
	"github.com/rdma-shared/rdma-shared-driver/test/job"
	"github.com/rdma-shared/rdma-shared-driver/test/lab"
)

const (
	nonRoot = "securityContext: {runAsUser: 1000, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}"
	// runtimesLimit is what "ulimit -l" prints where nothing has changed it.
	runtimesLimit = "8192"
	// The first two pools share an HCA, so that a container's nodes do not tell them apart.
	memlockPools = `config.configList=[
		{"resourceName": "free", "rdmaHcaMax": 63, "devices": ["ib0"]},
		{"resourceName": "plain", "rdmaHcaMax": 63, "devices": ["ib0"], "memlock": "inherit"},
		{"resourceName": "small", "rdmaHcaMax": 63, "devices": ["ib1"], "memlock": "16Mi"}]`
	freeClaimTemplate = "{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: free}, spec: {spec: {devices: {requests: [{name: rdma, exactly: {deviceClassName: free.rdma}}]}}}}"

	// These are scripts for restartContainerd.
	turnNRIOff = `cp /etc/containerd/config.toml /tmp/; printf '[plugins."io.containerd.nri.v1.nri"]\ndisable = true\n' >>/etc/containerd/config.toml`
	turnNRIOn  = "cp /tmp/config.toml /etc/containerd/"
)

// userContainer returns a container of uid 1000 that runs a script.
func userContainer(name, resources, script string) string {
	return fmt.Sprintf(`{name: %s, image: "localhost/rdma-tools:lab", command: [sh, -c, %q], resources: {%s}, %s}`, name, script, resources, nonRoot)
}

// userPod returns a pod whose spec has the given fields.
func userPod(name, spec string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {%s}}", name, spec)
}

func limitOf(pool string) string { return "limits: {rdma/" + pool + ": 1}" }

func sleeper(name, resources string) string { return userContainer(name, resources, "sleep infinity") }

func (c cluster) installMemlockPools(settings string) {
	c.t.Helper()
	c.install("--set-json", memlockPools, "--set", settings)
}

func (c cluster) memlock(target string) string {
	c.t.Helper()
	return c.must(c.Exec(target, "ulimit -l"))
}

func TestMemlock(t *testing.T) {
	for name, settings := range map[string]string{
		"dra":        "mode=dra",
		"legacy":     "mode=legacy",
		"legacy-cdi": "mode=legacy,cdi.enabled=true",
		"both":       "mode=both",
	} {
		t.Run(name, func(t *testing.T) {
			c := start(t)
			c.installMemlockPools(settings)
			ways := map[string]string{"limits": ""}
			if !strings.Contains(settings, "legacy") {
				c.create(freeClaimTemplate)
				ways["claim"] = "resourceClaims: [{name: rdma, resourceClaimTemplateName: free}], "
			}
			for way, claims := range ways {
				resources := limitOf("free")
				if claims != "" {
					resources = "claims: [{name: rdma}]"
				}
				c.create(userPod(way, claims+
					"initContainers: ["+userContainer("init", resources, job.Register(64))+"], "+
					"containers: ["+userContainer("main", resources, job.Register(64)+"; sleep infinity")+"]"))
			}
			const privileged = `{name: privileged, image: "localhost/rdma-tools:lab", securityContext: {privileged: true}}`
			c.create(userPod("others", "containers: ["+strings.Join([]string{
				sleeper("free", limitOf("free")), sleeper("plain", limitOf("plain")), sleeper("small", limitOf("small")), sleeper("none", ""), privileged}, ", ")+"]"))

			for way := range ways {
				c.ready(way)
				h.Equal(t, way+", the init container", "registered\n", c.kubectl("logs", way, "-c", "init"))
				c.waitForKubectl("registered", "logs", way, "-c", "main")
				h.Equal(t, way+", through exec", "registered", c.must(c.Exec(way+"/main", job.Register(64))))
			}
			c.ready("others")
			for container, want := range map[string]string{"free": "unlimited", "small": "16384", "plain": runtimesLimit, "none": runtimesLimit, "privileged": runtimesLimit} {
				h.Equal(t, "the limit of "+container, want, c.memlock("others/"+container))
			}
			h.Equal(t, "64 MiB with inherit", "refused", c.must(c.Exec("others/plain", job.Register(64))))
			h.Equal(t, "64 MiB with 16Mi", "refused", c.must(c.Exec("others/small", job.Register(64))))
			h.Equal(t, "12 MiB with 16Mi", "registered", c.must(c.Exec("others/small", job.Register(12))))
		})
	}
}

// restartContainerd leaves the containers running. The script runs while it is down.
func (c cluster) restartContainerd(script string) {
	c.t.Helper()
	c.guest("pid=$(cat /run/containerd.pid); kill $pid; while [ -e /proc/$pid/exe ]; do sleep 0.2; done\n" + script + "\nstart-containerd")
}

// relay is a pod whose containers start one after another. Unlike a series of pods, it does not depend on the kubelet
// admitting one at any moment.
type relay struct {
	legs int
	// Each leg has these resources, runs the script, and so prints a text.
	resources, script, prints string
}

var memlockRelay = relay{legs: 24, resources: limitOf("free"), script: "ulimit -l; sleep 1", prints: "unlimited"}

// startRelay returns when the first leg has run. spec has more fields for the pod.
func (c cluster) startRelay(name, spec string, r relay) {
	c.t.Helper()
	var legs []string
	for i := range r.legs {
		legs = append(legs, userContainer(fmt.Sprint("leg-", i), r.resources, r.script))
	}
	c.create(userPod(name, spec+"terminationGracePeriodSeconds: 0, initContainers: ["+strings.Join(legs, ", ")+"], containers: ["+sleeper("main", "")+"]"))
	c.waitForKubectl(r.prints, "logs", name, "-c", "leg-0")
}

// finishRelays checks what all legs so far have printed, and one more.
func (c cluster) finishRelays(r relay, names ...string) {
	c.t.Helper()
	for _, name := range names {
		next := slices.IndexFunc(c.pod(name).Status.InitContainerStatuses, func(s corev1.ContainerStatus) bool { return s.ContainerID == "" })
		if next < 0 {
			c.t.Fatal("the relay ended too soon to show anything")
		}
		c.waitForKubectl("\n", "logs", name, "-c", fmt.Sprint("leg-", next))
		limits := c.guest(fmt.Sprintf("for leg in $(seq 0 %d); do cut -d' ' -f4 /var/log/pods/default_%s_*/leg-$leg/*.log; done", next, name))
		h.Equal(c.t, "the limits in "+name, slices.Repeat([]string{r.prints}, next+1), strings.Fields(limits))
	}
	c.deletePods(names...)
}

// The hook is off, so that it cannot make up for NRI.
func TestMemlockThroughFaults(t *testing.T) {
	for mode, set := range map[string]string{"dra": draSet, "legacy": legacySet} {
		t.Run(mode, func(t *testing.T) {
			c := start(t)
			c.installMemlockPools("cdi.hook=false,mode=" + mode)
			newPodHas := func(c cluster, name, want string) {
				c.t.Helper()
				c.create(userPod(name, "containers: ["+sleeper("main", limitOf("free"))+"]"))
				c.ready(name)
				h.Equal(c.t, "the limit of "+name, want, c.memlock(name))
			}
			status := func() (string, error) { return c.inDriver(set, "rdma-probe", "/status") }

			c.step("an upgrade", func(c cluster) {
				// The kubelet does not tell the pools of an init container, so the legs take one that shares its HCA with no other.
				r := memlockRelay
				r.resources = limitOf("small")
				r.prints = "16384"
				c.startRelay("relay", "", r)
				before := c.driverStatus("containerID")
				c.installMemlockPools("podAnnotations.round=two,cdi.hook=false,mode=" + mode)
				if c.driverStatus("containerID") == before {
					c.t.Error("the driver was not replaced")
				}
				c.finishRelays(r, "relay")
				newPodHas(c, "after-upgrade", "unlimited")
			})
			c.step("containerd restarts", func(c cluster) {
				c.restartContainerd("")
				newPodHas(c, "after-restart", "unlimited")
			})
			c.step("NRI is off", func(c cluster) {
				c.restartContainerd(turnNRIOff)
				newPodHas(c, "without-nri", runtimesLimit)
				c.waitFor("disable = false", status)
				// A driver that starts on such a node is ready too.
				c.kubectl("delete", "pods", "-n", lab.Namespace, "-l", "app")
				h.Must(c.t, c.WaitForDriver())
				c.waitFor("disable = false", status)
			})
			c.step("NRI is on again", func(c cluster) {
				c.restartContainerd(turnNRIOn)
				c.waitFor("container main of pod default/without-nri started while the driver was away", status)
				h.Equal(c.t, "problems", 1, strings.Count(c.must(status()), `"reason"`))
				c.restartContainer("without-nri")
				h.Equal(c.t, "the limit after a restart", "unlimited", c.memlock("without-nri"))
				c.waitFor(`"problems": []`, status)
			})
		})
	}
}
