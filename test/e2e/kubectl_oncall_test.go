//go:build lab

package e2e

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

const (
	onCallPair  = "{resourceName: pair, rdmaHcaMax: 9, devices: [ib0, ib1]}"
	onCallRails = "{resourceName: rails, rdmaHcaMax: 9, devices: [ib0, ib1], perHCA: true}"
	onCallThird = "{resourceName: third, rdmaHcaMax: 9, devices: [ib2]}"
)

// onCallValues returns the name of a values file.
func (c cluster) onCallValues(mode string, pools ...string) string {
	return c.saved(fmt.Sprintf("{mode: %s, legacy: {watchNode: true}, config: {configList: [%s]}}", mode, strings.Join(pools, ", ")))
}

// rdmaExits checks the exit status of the plugin, and the words that it prints. It returns all of those.
func (c cluster) rdmaExits(status int, args string, words ...string) string {
	c.t.Helper()
	out, err := c.rdma(args)
	c.t.Logf("kubectl rdma %s: %s", args, out)
	got := 0
	if exit := new(exec.ExitError); errors.As(err, &exit) {
		got = exit.ExitCode()
	}
	h.Equal(c.t, "the exit status of "+args, status, got)
	h.Contains(c.t, out, words...)
	return out
}

func TestOnCall(t *testing.T) {
	c := start(t)
	values := c.onCallValues("both", onCallPair, onCallRails, onCallThird)
	c.installReleased("-f", values)
	for _, step := range []struct {
		name string
		run  func(cluster)
	}{
		{"the last release", func(c cluster) {
			c.rdmaExits(0, "plan -f "+values, "rdma/pair localhost settings access for claims from full to verbs", "as they are: 0")
			c.rdmaExits(0, "cordon localhost rxe2 --reason=cable")
			c.waitForRDMA("- rxe2: it is cordoned", "inspect localhost")
			c.install("-f", values)
			c.rdmaExits(0, "status", "localhost rxe2 0000:", "cable")
			c.rdmaExits(0, "plan -f "+values, "as they are: 1")
		}},
		{"renumbered", func(c cluster) {
			c.guest("for n in 0 2; do rdma link delete rxe$n; done; rdma link add rxe0 type rxe netdev ib2; rdma link add rxe2 type rxe netdev ib0")
			c.waitForRDMA("- rxe0: it is cordoned", "inspect localhost")
			c.waitForRDMA("+ rxe1 + rxe2", "inspect localhost")
			c.rdmaExits(0, "uncordon localhost rxe0", "has no HCA cordoned")
			c.guest("for n in 0 2; do rdma link delete rxe$n; done; for n in 0 2; do rdma link add rxe$n type rxe netdev ib$n; done")
			c.waitForRDMA("+ rxe0 + rxe1", "inspect localhost")
		}},
		{"drain", drainOneHCA},
		{"plan", planAndUpgrade},
	} {
		c.subtest(step.name, step.run)
	}
}

func drainOneHCA(c cluster) {
	rail := func(hca string) string {
		return claimPod("on-"+hca, `rails.rdma, selectors: [{cel: {expression: 'device.attributes["shared.dra.rdma"].rdmaDevice == "`+hca+`"'}}]`, "")
	}
	c.create(rail("rxe0"), rail("rxe1"), limitsPod("of-third", "rdma/third: 1"), claimPod("early", "pair.rdma", ""),
		`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: job}, spec: {selector: {matchLabels: {job: a}}, template: {metadata: {labels: {job: a}},
  spec: {terminationGracePeriodSeconds: 1, containers: [{name: main, image: "localhost/rdma-tools:lab", resources: {limits: {rdma/pair: 1}}}]}}}}`,
		"{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: job}, spec: {minAvailable: 1, selector: {matchLabels: {job: a}}}}")
	c.ready("on-rxe0", "on-rxe1", "of-third", "early", "job-0")
	c.rdmaExits(0, "cordon localhost rxe0")
	c.waitForRDMA("- rxe0: it is cordoned", "inspect localhost --plugin legacy")
	// Start times have whole seconds, and a pod of the cordon's own second counts as a holder.
	time.Sleep(time.Second)
	c.create(claimPod("late", "pair.rdma", ""))
	c.ready("late")
	c.has("late", verbs, "rxe1")
	h.Equal(c.t, "the holders", "POD POOL SHARES NODE HCAS early rdma/pair 1 localhost rxe0,rxe1 job-0 rdma/pair 1 localhost rxe0,rxe1 on-rxe0 rdma/rails 1 localhost rxe0",
		c.must(c.rdma("pods --hca ib0")))

	all := c.containers("on-rxe0", "early", "job-0")
	others := c.containers("on-rxe1", "of-third", "late")
	c.rdmaExits(1, "drain localhost rxe0", "use --force to override): default/early, default/on-rxe0")
	c.rdmaExits(0, "drain localhost rxe0 --force --dry-run=client", "evicting pod default/job-0 (dry run)")
	c.rdmaExits(1, "drain localhost rxe0 --force --dry-run=server --timeout=1s", "evicting pod default/early (server dry run)", "disruption budget")
	h.Equal(c.t, "after the dry runs", all, c.containers("on-rxe0", "early", "job-0"))

	c.rdmaExits(1, "drain localhost rxe0 --force --grace-period=1 --timeout=25s", "pod default/early evicted", "pod default/on-rxe0 evicted", "disruption budget")
	h.Equal(c.t, "the pod with a budget", all[2:], c.containers("job-0"))
	c.kubectl("delete", "pdb", "job")
	c.rdmaExits(0, "drain localhost rxe0 --timeout=2m", "pod default/job-0 evicted", "has drained: rxe0")
	c.ready("job-0")
	c.has("job-0", full, "rxe1")
	c.rdmaExits(0, "pods --hca rxe0", "No pod holds rxe0")
	h.Equal(c.t, "the other pods", others, c.containers("on-rxe1", "of-third", "late"))
	c.rdmaExits(0, "uncordon localhost")
}

// planAndUpgrade goes on with the pods that the drain has left.
func planAndUpgrade(c cluster) {
	c.rdmaExits(1, "plan -f "+c.onCallValues("both", "{resourceName: pair, rdmaHcaMax: 9, selector: {ifNames: [ib0]}}"), `Helm would refuse the values: config.configList[0]: the key "selector" is unknown`)

	edited := c.onCallValues("both", strings.Replace(onCallPair, "pair", "renamed", 1), onCallRails, strings.Replace(onCallThird, "ib2", "ib9", 1))
	out := c.rdmaExits(2, "plan -f "+edited, "rdma/pair localhost goes", "rdma/renamed localhost appears 9 shares of rxe0, rxe1", "rdma/third localhost empty",
		"default/job-0 localhost rdma/pair its pool goes", "default/late localhost rdma/pair its pool goes")
	h.Equal(c.t, "a pod that can restart is named", false, strings.Contains(out, "of-third") || strings.Contains(out, "on-rxe1"))
	// A new annotation replaces the driver's pods, which is quicker than the kubelet's update of a ConfigMap.
	c.install("-f", edited, "--set", "podAnnotations.round=second")
	c.waitForRDMA("rdma/renamed localhost 18 0 18 healthy", "status")
	c.waitForRDMA("rdma/third localhost 0", "status")
	c.killContainer(c.pod("late").Status.ContainerStatuses[0].ContainerID)
	c.restartContainer("of-third")
	c.restartContainer("on-rxe1")
	c.why("late", "driver", "unresolvable CDI devices")
	c.rdmaExits(0, "plan -f "+edited, "as they are: 1")

	legacy := c.onCallValues("legacy", strings.Replace(onCallPair, "pair", "renamed", 1), onCallRails, onCallThird)
	c.rdmaExits(2, "plan -f "+legacy, "The mode changes from both to legacy", "rdma/rails localhost empty", "default/on-rxe1 localhost rdma/rails the DRA driver goes")
	c.install("-f", legacy)
	_, err := c.Kubectl("delete", "pod", "on-rxe1", "--grace-period=1", "--timeout=20s")
	h.Contains(c.t, fmt.Sprint(err), "timed out")
	c.why("on-rxe1", "driver", "stays Terminating")
	c.rdmaExits(0, "inspect localhost", "Pool rdma/rails: LEFT OUT")
}
