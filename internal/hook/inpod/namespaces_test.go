package inpod

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/rdma-shared/rdma-shared-driver/internal/hook"
	"github.com/rdma-shared/rdma-shared-driver/pkg/blocks"
	"github.com/rdma-shared/rdma-shared-driver/pkg/hooktask"
)

// The tests run as root of a user namespace, so they need no privilege and cannot touch this machine's network. There
// they make switches, nodes and pods out of network namespaces. Only the tables of GIDs are made up.

// role tells the test program what it has been started for.
const role = "RDMA_HOOK_TEST_ROLE"

// whyNoNamespaces is "" where the machine allows them.
var whyNoNamespaces string

func TestMain(m *testing.M) {
	switch os.Getenv(role) {
	case "hook":
		os.Exit(Main(os.Args[1:]))
	case "inside":
		if err := unix.Mount("fake", "/sys/class", "tmpfs", 0, ""); err != nil {
			panic(err)
		}
	default:
		os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin") //nolint:errcheck // It fails only for a bad name.
		const trial = `mount -t tmpfs fake /sys/class
			ip link add near type veth peer name far; ip link add link near name child type macvlan; ip link add switch type bridge`
		out, err := asRoot(exec.Command("sh", "-ec", trial)).CombinedOutput()
		if err == nil {
			os.Exit(runInside())
		}
		whyNoNamespaces = fmt.Sprintf("this needs user namespaces, iproute2, and the modules veth, macvlan and bridge: %v %s", err, out)
	}
	m.Run()
}

func asRoot(command *exec.Cmd) *exec.Cmd {
	command.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:   unix.CLONE_NEWUSER | unix.CLONE_NEWNET,
		Unshareflags: unix.CLONE_NEWNS,
		UidMappings:  []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings:  []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	return command
}

func self(as string, args ...string) *exec.Cmd {
	command := exec.Command("/proc/self/exe", args...)
	command.Env = append(os.Environ(), role+"="+as, "GORACE=atexit_sleep_ms=0")
	return command
}

func runInside() int {
	command := asRoot(self("inside", os.Args[1:]...))
	command.Stdout = os.Stdout
	command.Stderr = os.Stderr
	if err := command.Run(); err != nil {
		fmt.Println(err)
		return 1
	}
	return 0
}

func needNamespaces(t *testing.T) {
	if whyNoNamespaces != "" {
		t.Skip(whyNoNamespaces)
	}
	t.Parallel()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// host is a process with namespaces of its own: a switch, a node or a pod.
type host struct {
	t   *testing.T
	pid int
	// end kills the process, and so ends the namespaces.
	end func()
}

func startHost(t *testing.T, namespaces uintptr) host {
	process := exec.Command("sleep", "600")
	process.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces}
	must(t, process.Start())
	h := host{t, process.Process.Pid, func() {
		_ = process.Process.Kill()
		_ = process.Wait()
	}}
	t.Cleanup(h.end)
	return h
}

func newHost(t *testing.T) host {
	h := startHost(t, unix.CLONE_NEWNET)
	h.run("ip link set lo up")
	return h
}

// within calls do on a thread in the host's network namespace. Sockets and processes that it makes stay there.
func (h host) within(do func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		namespace, err := netns.GetFromPid(h.pid)
		if err == nil {
			err = errors.Join(netns.Set(namespace), namespace.Close())
		}
		if err == nil {
			err = do()
		}
		done <- err
	}()
	return <-done
}

// output returns what a command prints, with single spaces between the words of a line.
func (h host) output(command *exec.Cmd) (string, error) {
	var out []byte
	err := h.within(func() (err error) {
		out, err = command.CombinedOutput()
		return err
	})
	var lines []string
	for line := range strings.Lines(string(out)) {
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	return strings.Join(lines, "\n"), err
}

func (h host) run(script string) string {
	h.t.Helper()
	out, err := h.output(exec.Command("sh", "-ec", script))
	if err != nil {
		h.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return out
}

func (h host) expect(script, want string) {
	h.t.Helper()
	if got := h.run(script); got != want {
		h.t.Errorf("%s gives:\n%s\nand should give:\n%s", script, got, want)
	}
}

// Scripts that show what a pod has.
const (
	showAddresses = `ip -o -4 address | awk '/rdma/ { print $2, $4 }'`
	showRoutes    = `ip route | awk '/rdma/' | sed 's/ \(proto\|scope\|metric\) .*//'`
	showTraces    = `ip -o link | awk '/rdma/'; ip rule | awk '/lookup 7/'; ip -6 rule | awk '/lookup 7/'`
)

// newSwitch has a bridge for each of some networks.
func newSwitch(t *testing.T, bridges ...string) host {
	s := newHost(t)
	for _, bridge := range bridges {
		s.run("ip link add " + bridge + " up type bridge")
	}
	return s
}

// plug gives a host a netdev with an address, on a bridge of a switch, and waits until it carries traffic.
func (h host) plug(netdev, address string, into host, bridge string) {
	h.t.Helper()
	port := fmt.Sprint(netdev, "-", h.pid)
	h.run(fmt.Sprintf("ip link add %[1]s up type veth peer name %[2]s netns %[3]d; ip address add %[4]s dev %[1]s", netdev, port, into.pid, address))
	into.run(fmt.Sprintf("ip link set %s master %s up", port, bridge))
	into.await("ip -d link show "+port, "state forwarding")
	into.await("ip link show "+bridge, "state UP")
	h.await("ip link show "+netdev, "state UP")
}

func (h host) await(command, text string) {
	h.t.Helper()
	h.run(fmt.Sprintf(`timeout 60 sh -c 'until %s | grep -q "%s"; do sleep 0.02; done'`, command, text))
}

func entry(hosts, pods string) blocks.Range {
	return blocks.Range{Hosts: netip.MustParsePrefix(hosts), Pods: netip.MustParsePrefix(pods)}
}

// rail returns one with a made-up HCA, which has GIDs for the start of its block, under the first few names.
func rail(t *testing.T, parent, address string, r blocks.Range) hooktask.Rail {
	must(t, os.MkdirAll("/sys/class/infiniband", 0o755))
	hca, err := os.MkdirTemp("/sys/class/infiniband", "hca")
	must(t, err)
	made := hooktask.Rail{Parent: parent, Type: "macvlan", Address: netip.MustParsePrefix(address), Range: r, HCAs: []string{filepath.Base(hca)}}
	gid := r.Block(made.Address.Addr()).Addr()
	const addresses, names = 16, 3
	for index := range addresses * names {
		files := map[string]string{"gids": "::ffff:" + gid.String(), "gid_attrs/types": roceV2, "gid_attrs/ndevs": fmt.Sprint("rdma", index%names)}
		for dir, text := range files {
			dir = filepath.Join(hca, "ports/1", dir)
			must(t, os.MkdirAll(dir, 0o755))
			must(t, os.WriteFile(fmt.Sprint(dir, "/", index), []byte(text+"\n"), 0o644))
		}
		if index%names == names-1 {
			gid = gid.Next()
		}
	}
	return made
}

func withRails(rails ...hooktask.Rail) hooktask.Task { return hooktask.Task{Rails: rails} }

// runHook runs the program on a node, as a runtime would for a container of a pod. It returns the exit status and the message.
func (h host) runHook(pod host, task hooktask.Task) (int, string) {
	bundle := h.t.TempDir()
	if err := os.WriteFile(bundle+"/config.json", []byte("{}"), 0o600); err != nil {
		return -1, err.Error()
	}
	command := self("hook", hook.Args(task)[1:]...)
	command.Stdin = strings.NewReader(fmt.Sprintf(`{"pid": %d, "bundle": %q}`, pod.pid, bundle))
	out, err := h.output(command)
	return command.ProcessState.ExitCode(), cmp.Or(out, fmt.Sprint(err))
}

// startPod returns a new pod of a node, for which the hook has succeeded.
func (h host) startPod(task hooktask.Task) host {
	h.t.Helper()
	pod := newHost(h.t)
	if status, out := h.runHook(pod, task); status != 0 {
		h.t.Fatalf("the hook exits with %d: %s", status, out)
	}
	return pod
}

// refuses checks that the hook fails for a pod, and leaves nothing in it.
func (h host) refuses(pod host, task hooktask.Task, failure hook.Failure, words string) {
	h.t.Helper()
	if status, out := h.runHook(pod, task); status != int(failure) || !strings.Contains(out, words) {
		h.t.Errorf("the hook exits with %d, and should with %d and %q: %s", status, failure, words, out)
	}
	pod.expect(showTraces, "")
}
