package check

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/fabric"
)

// standIn plays ib_write_bw. The HCA's name says how it behaves, and the size is the third argument.
const standIn = `#!/bin/sh
case $2,$3 in
sound,* | drops-large,small) echo " 12.500000" ;;
late,*) [ -e "$0.$3" ] && echo " 12.500000" && exit; : >"$0.$3"; echo "Couldn't connect to it" >&2; exit 1 ;;
loses,*) printf ' Completion with error at client\n Failed status 12: * \n' >&2; exit 1 ;;
no-memory,*) echo "Couldn't allocate MR" >&2; exit 1 ;;
*) exec sleep 600 ;;
esac
`

// connectedPort returns the port of a server on loopback to which a connection stays open, as one of perftest would.
func connectedPort(t *testing.T) int {
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	conn, err := net.Dial("tcp4", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return listener.Addr().(*net.TCPAddr).Port
}

func TestSendTellsFaultsOfRDMAFromThoseOfTheTool(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(dir+"/ib_write_bw", []byte(standIn), 0o755); err != nil {
		t.Fatal(err)
	}
	connected := connectedPort(t)
	// The stand-in opens no socket, so the other ports are only numbers.
	tests := []struct {
		hca     string
		tcpPort int
		want    fabric.Trial
	}{
		{"sound", 1, fabric.Trial{Outcome: fabric.Passed, Gbps: 12.5}},
		{"late", 1, fabric.Trial{Outcome: fabric.Passed, Gbps: 12.5}},
		{"loses", 1, fabric.Trial{Outcome: fabric.NothingPasses}},
		{"hangs", connected, fabric.Trial{Outcome: fabric.NothingPasses}},
		{"drops-large", connected - 1, fabric.Trial{Outcome: fabric.OnlySmallPasses}},
		{"hangs", 1, fabric.Trial{Detail: "the pods cannot meet"}},
		{"no-memory", 1, fabric.Trial{Detail: "perftest could not run: Couldn't allocate MR [status 1]"}},
	}
	args := []string{"-c", bindScript + sendScript, "send", "4", "small", "large"}
	for _, test := range tests {
		args = append(args, "127.0.0.1", inProcNet(netip.MustParseAddr("127.0.0.1")), strconv.Itoa(test.tcpPort), "-d "+test.hca)
	}
	command := exec.Command("sh", args...)
	command.Env = []string{"PATH=" + dir + ":" + os.Getenv("PATH")}
	out, err := command.Output()
	if err != nil {
		t.Fatal(err)
	}
	c := &checker{Options: Options{Bandwidth: true}}
	for i, test := range tests {
		var got fabric.Trial
		c.readTrial(&got, i, string(out))
		if got.Outcome != test.want.Outcome || got.Gbps != test.want.Gbps || !strings.HasPrefix(got.Detail, test.want.Detail) {
			t.Errorf("trial %d: got %+v, want %+v, from:\n%s", i, got, test.want, out)
		}
	}
}

func TestPerftestIsBoundToTheProcessorsOfItsHCAWhereThatWorks(t *testing.T) {
	root := t.TempDir()
	// This taskset plays a pod that may use only the processors 0-3.
	files := map[string]string{"near/device/local_cpulist": "0-3\n", "far/device/local_cpulist": "4-7\n", "taskset": "#!/bin/sh\n[ $2 = 0-3 ]\n"}
	for name, text := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(root+"/"+name), 0o755), os.WriteFile(root+"/"+name, []byte(text), 0o755)); err != nil {
			t.Fatal(err)
		}
	}
	for _, test := range []struct{ hca, path, want string }{{"near", root, "taskset -c 0-3"}, {"far", root, ""}, {"soft", root, ""}, {"near", root + "/none", ""}} {
		command := exec.Command("/bin/sh", "-c", strings.ReplaceAll(bindScript, "/sys/class/infiniband", root)+`bound_to -d "$0" -i 1; printf %s "$bind"`, test.hca)
		command.Env = []string{"PATH=" + test.path}
		if out, err := command.CombinedOutput(); err != nil || string(out) != test.want {
			t.Errorf("%+v: %q, %v", test, out, err)
		}
	}
}

func TestAnAddressAsTheKernelsTableOfSocketsHasIt(t *testing.T) {
	for address, want := range map[string]string{"10.88.1.2": "0201580A", "fd77:1::2": "010077FD000000000000000002000000"} {
		if got := inProcNet(netip.MustParseAddr(address)); got != want {
			t.Errorf("%s: %s", address, got)
		}
	}
}
