package inpod

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// These stand in for the ports' directories of versions, which a machine without RDMA lacks.
const (
	versions    = "/sys/devices/system/cpu"
	second      = "/sys/devices/virtual"
	third       = "/sys/bus"
	tableLength = 5
)

// containerWith returns a container whose root a script has set up, in that directory and its own mount namespace.
func containerWith(t *testing.T, root, script string) *container {
	process := exec.CommandContext(t.Context(), "sh", "-ec", script+"\necho ready; exec sleep 600")
	process.Dir = root
	process.Stderr = os.Stderr
	process.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS}
	out, err := process.StdoutPipe()
	must(t, err)
	must(t, process.Start())
	t.Cleanup(func() { _ = process.Wait() })
	_, err = bufio.NewReader(out).ReadString('\n')
	must(t, err)
	c := &container{Pid: process.Process.Pid}
	c.config.Root.Path = root
	return c
}

func views(t *testing.T, mountTable string) int {
	text, err := os.ReadFile(mountTable)
	must(t, err)
	return strings.Count(string(text), "rdma-gid-view")
}

// coverVersions calls index 1 the pod's own, and checks that the node sees no view.
func coverVersions(t *testing.T, c *container) {
	mounts, err := openMounts(c)
	must(t, err)
	must(t, mounts.cover(versions, tableLength, []int{1}))
	if views(t, "/proc/thread-self/mountinfo") > 0 {
		t.Error("the node has the view too")
	}
}

func TestTheViewShowsOnlyThePodsOwnGIDAsV2(t *testing.T) {
	needNamespaces(t)
	root := t.TempDir()
	c := containerWith(t, root, "mkdir sys; mount --rbind /sys sys")
	own := map[string]int{versions: 1, second: 1, third: 3}
	// The container has shares of two pools, and so two hooks.
	for range 2 {
		mounts, err := openMounts(c)
		must(t, err)
		for dir, index := range own {
			must(t, mounts.cover(dir, tableLength, []int{index}))
		}
	}
	if got := views(t, c.inProc("mountinfo")); got != len(own) || views(t, "/proc/thread-self/mountinfo") > 0 {
		t.Errorf("the container has %d views, or the node has one", got)
	}
	for dir, ownIndex := range own {
		for index := range tableLength {
			want := "IB/RoCE v1\n"
			if index == ownIndex {
				want = "RoCE v2\n"
			}
			if got, err := os.ReadFile(fmt.Sprint(c.inProc("root"), root, dir, "/", index)); string(got) != want {
				t.Errorf("index %d of %s has %q: %v", index, dir, got, err)
			}
		}
	}
	view := c.inProc("root") + root + second
	if err := os.WriteFile(view+"/1", nil, 0o644); !strings.Contains(fmt.Sprint(err), "read-only") {
		t.Errorf("a write gives %v", err)
	}
}

func TestWhatAPodPutsBelowSysIsLeftAlone(t *testing.T) {
	needNamespaces(t)
	for name, script := range map[string]string{
		"no sysfs":              "",
		"a volume":              "mkdir sys; mount -t tmpfs own sys; mkdir -p ." + versions,
		"a volume further down": "mkdir sys; mount --rbind /sys sys; mount -t tmpfs own ." + versions,
		"a file":                "touch sys",
		"a link to the node":    "ln -s /sys sys",
		"a link that climbs":    "ln -s ../../../../../../../../sys sys",
		"a link through /proc":  fmt.Sprintf("mkdir proc; mount --rbind /proc proc; ln -s /proc/%d/root/sys sys", os.Getpid()),
		"a link within sysfs":   "mkdir -p real sys/devices/system; mount --rbind /sys real; ln -s /real/kernel ." + versions,
	} {
		t.Run(name, func(t *testing.T) {
			c := containerWith(t, t.TempDir(), script)
			coverVersions(t, c)
			if views(t, c.inProc("mountinfo")) > 0 {
				t.Error("the container has a view")
			}
		})
	}
}

// A privileged pod can have the node's /sys with Bidirectional propagation. With HostToContainer, nothing goes back.
func TestNoViewPropagatesToTheNode(t *testing.T) {
	needNamespaces(t)
	for script, want := range map[string]int{"": 0, "mount --make-rslave sys": 1} {
		root := t.TempDir()
		must(t, os.Mkdir(root+"/sys", 0o755))
		must(t, unix.Mount("/sys", root+"/sys", "", unix.MS_BIND|unix.MS_REC, ""))
		t.Cleanup(func() { must(t, unix.Unmount(root+"/sys", unix.MNT_DETACH)) })
		must(t, unix.Mount("", root+"/sys", "", unix.MS_SHARED, ""))
		c := containerWith(t, root, script)
		coverVersions(t, c)
		if got := views(t, c.inProc("mountinfo")); got != want {
			t.Errorf("after %q the container has %d views", script, got)
		}
	}
}
