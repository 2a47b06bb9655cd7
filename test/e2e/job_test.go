//go:build lab

package e2e

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"testing"
	"time"

	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
	"github.com/rdma-shared/rdma-shared-driver/test/job"
	"github.com/rdma-shared/rdma-shared-driver/test/lab"
)

// perftestGID is how ib_write_bw prints the GID of an IPv4 address.
func perftestGID(address string) string {
	b := netip.MustParseAddr(address).As4()
	return fmt.Sprintf("GID: 00:00:00:00:00:00:00:00:00:00:255:255:%02d:%02d:%02d:%02d", b[0], b[1], b[2], b[3])
}

// write checks that a job's pods pass messages of a size, between their own GIDs.
func (c cluster) write(j *job.Job, size int) {
	c.t.Helper()
	written, err := j.WriteBandwidth(size)
	h.Must(c.t, err)
	h.Contains(c.t, written.Output, "BW average", fmt.Sprintf(" %d ", size), perftestGID(j.Client.Address), perftestGID(j.Server.Address))
}

func (c cluster) pingPong(j *job.Job) {
	c.t.Helper()
	exchanged, err := j.PingPong()
	h.Must(c.t, err)
	h.Contains(c.t, strings.Join(strings.Fields(exchanged.Output), " "), "4k 10 =10")
}

func TestAJobOnTwoNodes(t *testing.T) {
	for mode, limit := range map[string]string{"dra": "1", "legacy": "8"} {
		t.Run(mode, func(t *testing.T) {
			c := startWith(t, lab.Options{TwoNodes: true})
			c.install(values("job", "mode="+mode, "cdi.enabled=true")...)
			j, err := job.Start(interrupted, c.Lab, job.ToolsImage, job.Rails[0])
			h.Must(t, err)
			if j.Server.Spec.NodeName == j.Client.Spec.NodeName {
				t.Fatal("both pods are on one node")
			}
			for _, rank := range []job.Rank{j.Server, j.Client} {
				got := rank.Spec.Containers[0].Resources.Limits["rdma/roce"]
				h.Equal(t, "the limit", limit, got.String())
				h.Contains(t, c.must(rank.Exec("id -u; grep CapEff /proc/self/status")), "1000\n", "0000000000000000")
			}

			c.write(j, job.Large)
			c.pingPong(j)
			second, err := j.On(job.Rails[1])
			h.Must(t, err)
			c.write(second, job.Small)
		})
	}
}

// The pool leaves the rail that CNI has served alone, and adds the other.
func TestAJobWithAMacvlanFromCNI(t *testing.T) {
	c := startWith(t, lab.Options{TwoNodes: true, CNIMacvlan: true})
	c.install(values("job")...)
	j, err := job.Start(interrupted, c.Lab, job.ToolsImage, job.Rail{HCA: "rxe0", Parent: "ib0", Interface: "eth1"})
	h.Must(t, err)
	c.write(j, job.Small)
	c.pingPong(j)
	h.Equal(t, "interfaces", "eth0 eth1 lo rdma0", c.must(j.Client.Exec("echo $(ls /sys/class/net)")))
	second, err := j.On(job.Rail{HCA: "rxe1", Parent: "ib1", Interface: "rdma0"})
	h.Must(t, err)
	c.write(second, job.Small)
}

// The suite is Debian's python3-pyverbs. What fails on soft-RoCE fails in both pods.
func TestTheSuiteOfRDMACore(t *testing.T) {
	c := start(t)
	c.guest("ctr -n k8s.io images import --local /lab/pyverbs.tar")
	c.install(values("quickstart")...)
	const pod = `{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {hostNetwork: true, containers: [{name: main, image: "localhost/pyverbs:lab", %s}]}}`
	c.create(
		fmt.Sprintf(pod, "privileged", "securityContext: {privileged: true}"),
		fmt.Sprintf(pod, "share", nonRoot+", resources: {limits: {"+hcaA+": 1}}"))
	c.ready("privileged", "share")

	verdict := regexp.MustCompile(`(?m)^(test\w+ \([\w.]+\))(?s:.*?)\b(ok|skipped|FAIL|ERROR)\b`)
	results := func(pod string) map[string]string {
		c.must(c.Exec(pod, "cd /rdma-core; export TMPDIR=/dev/shm; (python3 -B tests/run_tests.py -v --dev rxe0 --gid 1; echo finished) >/dev/shm/log 2>&1 &"))
		h.Must(t, c.Wait("the suite", 30*time.Minute, func() error {
			_, err := c.Exec(pod, "timeout 200 sh -c 'until grep -qx finished /dev/shm/log; do sleep 2; done'")
			return err
		}))
		log := c.must(c.Exec(pod, "cat /dev/shm/log"))
		list, failures, _ := strings.Cut(log, "\n=====")
		found := map[string]string{}
		for _, match := range verdict.FindAllStringSubmatch(list, -1) {
			found[match[1]] = match[2]
		}
		t.Logf("%s: %s", pod, failures)
		return found
	}
	privileged := results("privileged")
	if passed := strings.Count(fmt.Sprint(privileged), ":ok"); passed < 50 {
		t.Fatalf("only %d tests pass in the privileged pod", passed)
	}
	h.Equal(t, "the results with a share", privileged, results("share"))
}
