//go:build lab

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/test/checkout"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
	"github.com/rdma-shared/rdma-shared-driver/test/lab"
)

// Pods of rdma/own get interfaces of their own. Those of rdma/host use the nodes' GIDs.
const checkPools = `config.configList=[
	{"resourceName": "own", "rdmaHcaMax": 8, "devices": ["ib0", "ib1"], "network": ` + checkNetwork + `},
	{"resourceName": "rails", "rdmaHcaMax": 4, "devices": ["ib0", "ib1"], "network": ` + checkNetwork + `, "perHCA": true},
	{"resourceName": "host", "rdmaHcaMax": 8, "devices": ["ib0", "ib1"]},
	{"resourceName": "tiny", "rdmaHcaMax": 1, "devices": ["ib2"], "memlock": "inherit"}]`

const (
	checkNetwork = `{"addresses": [{"hosts": "192.168.8.0/21", "pods": "198.18.0.0/17"}]}`
	toolsImage   = "localhost/rdma-tools:lab"
	roceFilter   = "tc qdisc replace dev ib1 clsact; tc filter add dev ib1 ingress prio 1 protocol ip flower ip_proto udp dst_port 4791 action "
	noFilter     = "tc filter delete dev ib1 ingress prio 1"
)

// railFault is one of ib1, which is rxe1, on node-2.
type railFault struct {
	name, cause, mend string
	// noticed is in the driver's report while the fault lasts, if the driver can see it.
	noticed string
	// The results of rxe1 start so.
	onNode1, onNode2 string
	// Without CHECK_ALL, the fault is tried only in this mode and pool.
	mode, pool string
}

var railFaults = []railFault{
	{"address", "ip address delete 192.168.11.2/24 dev ib1", "ip address add 192.168.11.2/24 dev ib1", "leaves out rxe1",
		"untested: it has no partner", "failed: pods get no GID|failed: it has no RoCE v2 GID", "dra", "own"},
	{"MTU", "ip link set ib1 mtu 600", "ip link set ib1 mtu 1500", "",
		"suspect: its MTU is 1500, that of node-2 is 600", "suspect: its MTU is 600, that of node-1 is 1500", "dra", "own"},
	{"dropped", roceFilter + "drop", noFilter, "",
		"suspect: no message passes", "suspect: no message passes", "both", "own"},
	{"large", "modprobe act_police; " + roceFilter + "police mtu 500 conform-exceed drop/continue", noFilter, "",
		"suspect: small messages pass and large ones do not when it sends", "suspect: small messages pass and large ones do not when it receives", "legacy", "host"},
	{"down", "ip link set ib1 down", "ip link set ib1 up", "rxe1 is DOWN",
		"untested: it has no partner", "failed: the port is DOWN", "legacy", "own"},
}

// pluginCommand runs the plugin itself, so that a signal reaches it and its two streams stay apart.
func (c cluster) pluginCommand(args string) *exec.Cmd {
	cmd := exec.CommandContext(interrupted, checkout.Cached("plugin/kubectl-rdma"), strings.Fields(args)...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+c.Kubeconfig)
	return cmd
}

func (c cluster) checkCommand(args string) *exec.Cmd { return c.pluginCommand("check " + args) }

// check runs the command, logs what it prints, and checks its exit status. It returns the result and the rest.
func (c cluster) check(args string, status int) (stdout, stderr string) {
	c.t.Helper()
	var out, errOut strings.Builder
	cmd := c.checkCommand(args)
	cmd.Stdout = &out
	cmd.Stderr = &errOut
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		h.Must(c.t, err)
	}
	c.t.Logf("kubectl rdma check %s\n%s%s", args, &errOut, &out)
	h.Equal(c.t, "the exit status", status, cmd.ProcessState.ExitCode())
	h.Equal(c.t, "what is left", "", c.leftByChecks())
	return out.String(), errOut.String()
}

func (c cluster) leftByChecks() string {
	return c.kubectl("get", "pods,resourceclaims,jobs", "-A", "-l", "shared.dra.rdma/check", "-o", "name")
}

// checkSays checks the exit status, and that the output has some words, with single spaces.
func (c cluster) checkSays(args string, status int, words ...string) {
	c.t.Helper()
	stdout, stderr := c.check(args, status)
	h.Contains(c.t, strings.Join(strings.Fields(stderr+stdout), " "), words...)
}

func (c cluster) onBothNodes(script string) {
	c.t.Helper()
	h.Must(c.t, c.OnEachNode(script))
}

func (c cluster) installForCheck(mode string) {
	c.t.Helper()
	c.install("--set", "mode="+mode+",cdi.enabled=true,check.image="+toolsImage, "--set-json", checkPools)
	c.waitForFreeShares(mode)
}

func (c cluster) waitForFreeShares(mode string) {
	c.t.Helper()
	shares := map[string]int{"dra": 16, "legacy": 16, "both": 32}[mode]
	for _, pool := range []string{"rdma/own", "rdma/host"} {
		c.waitForRDMA(fmt.Sprintf("%s 2 %d 0 %[2]d <none>", pool, shares), "status "+pool)
	}
}

// CHECK_ALL=1 tries each fault in each mode and pool, and a sound fabric twelve times.
func TestCheckFindsFaults(t *testing.T) {
	all := os.Getenv("CHECK_ALL") != ""
	c := startWith(t, lab.Options{TwoNodes: true})
	for _, mode := range []string{"dra", "both", "legacy"} {
		c.subtest(mode, func(c cluster) {
			c.installForCheck(mode)
			for _, pool := range []string{"own", "host"} {
				c.subtest("sound-"+pool, func(c cluster) {
					c.checkSays("rdma/"+pool, 0, "4 of 4 ports passed, on 2 nodes")
					if all {
						c.checkSays("rdma/"+pool, 0, "4 of 4 ports passed, on 2 nodes")
					}
				})
				for _, fault := range railFaults {
					if all || fault.mode == mode && fault.pool == pool {
						c.subtest(fault.name+"-"+pool, func(c cluster) { c.finds(fault, pool) })
					}
				}
			}
		})
	}
}

func (c cluster) finds(fault railFault, pool string) {
	change := func(script string, noticed bool) {
		c.must(c.OnNode("node-2", script))
		c.wait("the driver to notice", func() error {
			// The exit status only says whether there are problems.
			report, _ := c.rdma("inspect node-2")
			if fault.noticed != "" && strings.Contains(report, fault.noticed) != noticed {
				return errors.New(report)
			}
			return nil
		})
	}
	change(fault.cause, true)
	defer change(fault.mend, false)

	stdout, _ := c.check("-o json rdma/"+pool, 2)
	var printed struct {
		Results []struct{ Pool, Node, HCA, Verdict, Cause string }
	}
	h.Must(c.t, json.Unmarshal([]byte(stdout), &printed))
	h.Equal(c.t, "the number of results", 4, len(printed.Results))
	wanted := map[string]string{"node-1 rxe0": "ok", "node-2 rxe0": "ok", "node-1 rxe1": fault.onNode1, "node-2 rxe1": fault.onNode2}
	for _, r := range printed.Results {
		want := wanted[r.Node+" "+r.HCA]
		if !regexp.MustCompile("^(" + want + ")").MatchString(r.Verdict + ": " + r.Cause) {
			c.t.Errorf("got %+v, want %s", r, want)
		}
	}
}
