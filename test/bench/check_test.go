//go:build lab

package bench

import (
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rdma-shared/rdma-shared-driver/test/checkout"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakefleet"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

// Each node has 8 rails and a claim, and one node in ten has a dead port, so that the check needs all its rounds.
func BenchmarkCheck(b *testing.B) {
	const rails = 8
	isDead := func(node, rail int) bool { return node%10 == 0 && rail == node/10%rails }
	perftest := func(from, to, rail int, _ bool) string {
		if isDead(from, rail) || isDead(to, rail) {
			return "[hung] [status 137]"
		}
		return ""
	}
	for _, nodes := range []int{10, 100, 1000} {
		b.Run(fmt.Sprint(nodes, "-nodes"), func(b *testing.B) {
			fleet := fakefleet.Start(b, fakefleet.Options{Nodes: nodes, Rails: rails, Delay: 100 * time.Millisecond, Perftest: perftest})
			cmd := exec.Command(checkout.Cached("plugin/kubectl-rdma"), "check", fakefleet.Pool, "--image", "perftest", "--kubeconfig", fleet.Kubeconfig)
			var out []byte
			// The exit status is that of a finding.
			took := timed(func() { out, _ = cmd.CombinedOutput() })
			h.Contains(b, string(out), fmt.Sprintf("%d of %d ports passed", nodes*rails-nodes/10, nodes*rails), fmt.Sprint(nodes/10, " failed\n"))
			h.Equal(b, "what is left", nil, fleet.Left())

			hold(b, float64(strings.Count(string(out), "Round ")), 6, "rounds")
			// A node costs four calls for its pod and its claim, three execs, and one more in each round. A few are for the whole check.
			const forTheWhole = 60
			hold(b, float64(len(fleet.Requests(""))), float64(13*nodes+forTheWhole), "calls")
			hold(b, float64(fleet.MostAtOnce()), 65, "calls-at-once")
			hold(b, took.Seconds(), 120, "s")
			hold(b, float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)/1024, 300, "MiB")
		})
	}
}
