//go:build lab

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rdma-shared/rdma-shared-driver/internal/fabricready"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
	"github.com/rdma-shared/rdma-shared-driver/test/job"
	"github.com/rdma-shared/rdma-shared-driver/test/lab"
)

const (
	checkCronJob   = "rdma-rdma-shared-driver-check"
	checkNamespace = "rdma-rdma-shared-driver-kube-system-check"
	asTheCheck     = "--as=system:serviceaccount:" + lab.Namespace + ":" + checkCronJob
	scheduledPool  = `config.configList=[{"resourceName": "own", "rdmaHcaMax": 8, "devices": ["ib0", "ib1"], "network": ` + checkNetwork + `}]`
	// podsReachTheAPIServer stands in for kube-proxy. QEMU asks the node by ARP for a pod's address.
	podsReachTheAPIServer = `sysctl -qw net.ipv4.conf.mgmt.proxy_arp=1 net.ipv4.neigh.mgmt.proxy_delay=0
		sed -i 's|"routes": \[|&{"dst": "10.0.2.0/24"}, |' /etc/cni/net.d/*`
)

// watchWithPrometheus runs one with the chart's alerts, which scrapes the DRA driver of both nodes.
func (c cluster) watchWithPrometheus(settings string) func(query string) int {
	manifests, err := h.Render("", "--set", "monitoring.prometheusRule.enabled=true,"+settings)
	h.Must(c.t, err)
	dir := c.t.TempDir()
	h.Must(c.t, os.WriteFile(dir+"/rules.yaml", h.Objects[custom[json.RawMessage]](c.t, manifests, "PrometheusRule")[0].Spec, 0o644))
	var targets []string
	for _, node := range []string{"node-1", "node-2"} {
		// This machine reaches a guest's ports only through its shell.
		relay := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			text, _ := c.OnNode(node, "wget -qO- http://127.0.0.1:9410/metrics | grep -E '^rdma_shared_(fabric|pool_shares|port_counter)'")
			_, _ = io.WriteString(w, text+"\n")
		}))
		c.t.Cleanup(relay.Close)
		targets = append(targets, fmt.Sprintf("{targets: [%q], labels: {node: %s}}", relay.Listener.Addr(), node))
	}
	return startPrometheus(c.t, dir, "static_configs: ["+strings.Join(targets, ", ")+"]", "10s")
}

func (c cluster) waitForSeries(series func(string) int, query string, want int) {
	c.t.Helper()
	c.waitFor(fmt.Sprintf("<%d>", want), func() (string, error) { return fmt.Sprintf("%s: <%d>", query, series(query)), nil })
}

func (c cluster) fabricReady(name string) corev1.NodeCondition {
	c.t.Helper()
	node, err := c.Client.CoreV1().Nodes().Get(interrupted, name, metav1.GetOptions{})
	h.Must(c.t, err)
	if condition := fabricready.Of(node); condition != nil {
		return *condition
	}
	return corev1.NodeCondition{}
}

// waitForFabric also makes sure that no two runs have pods at once.
func (c cluster) waitForFabric(name, want string) {
	c.t.Helper()
	c.waitFor(want, func() (string, error) {
		pods, err := c.Client.CoreV1().Pods(checkNamespace).List(interrupted, metav1.ListOptions{})
		if err == nil && len(pods.Items) > 2 {
			c.t.Fatalf("%d pods check two nodes", len(pods.Items))
		}
		condition := c.fabricReady(name)
		return fmt.Sprint(condition.Status, ": ", condition.Message), err
	})
}

// patchRuns changes the pod spec of the CronJob's later runs.
func (c cluster) patchRuns(spec string) {
	c.t.Helper()
	c.kubectl("patch", "cronjob", checkCronJob, "-n", lab.Namespace, "-p", `{"spec": {"jobTemplate": {"spec": {"template": {"spec": `+spec+`}}}}}`)
}

func TestTheScheduledCheck(t *testing.T) {
	c := startWith(t, lab.Options{TwoNodes: true})
	c.onBothNodes(podsReachTheAPIServer)
	const settings = "check.schedule=* * * * *,check.image=" + toolsImage
	c.install("--set", settings+",check.maxAge=1m", "--set-json", scheduledPool+`,allowedNamespaces={"rdma/own": []}`)
	series := c.watchWithPrometheus(settings)
	const alert = `ALERTS{alertname="RDMAFabricNotReady",alertstate="firing",node="node-2"}`

	c.step("a sound fabric", func(c cluster) {
		c.waitForFabric("node-1", "True: all ports have passed")
		c.waitForFabric("node-2", "True: all ports have passed")
		h.Contains(c.t, c.must(c.rdma("status")), "FABRIC READY", "healthy <none> True (")
	})
	c.step("a rail that drops packets", func(c cluster) {
		c.must(c.OnNode("node-2", roceFilter+"drop"))
		c.waitForFabric("node-2", "False: port 1 of rxe1 is suspect: no message passes")
		c.must(c.OnNode("node-2", noFilter))
		h.Contains(c.t, c.must(c.rdma("status")), "node-2 False", "port 1 of rxe1 is suspect")
		c.waitForSeries(series, alert, 1)
	})
	c.step("the repair", func(c cluster) {
		c.install("--set", settings, "--set-json", scheduledPool)
		// This run is beside those of the schedule, and must not overlap one.
		c.kubectl("create", "job", "by-hand", "-n", lab.Namespace, "--from=cronjob/"+checkCronJob)
		// The CronJob deletes a Job that it owns as soon as a later one has succeeded.
		c.kubectl("patch", "job", "by-hand", "-n", lab.Namespace, "--type=merge", "-p", `{"metadata": {"ownerReferences": null}}`)
		c.waitForFabric("node-2", "True: all ports have passed")
		c.waitForFabric("node-1", "True: all ports have passed")
		c.waitForSeries(series, alert, 0)
		c.waitForKubectl("<1>", "get", "job", "by-hand", "-n", lab.Namespace, "-o", "jsonpath=<{.status.succeeded}>")
		c.wait("the runs with the short maxAge to end", func() error {
			args := c.kubectl("get", "pods", "-n", lab.Namespace, "--field-selector=status.phase!=Succeeded,status.phase!=Failed", "-o", "jsonpath={..args}")
			if strings.Contains(args, "--max-age=60s") {
				return errors.New(args)
			}
			return nil
		})
		h.Equal(c.t, "what is left", "", c.leftByChecks())
	})
	c.step("a reboot", func(c cluster) {
		notDue := c.fabricReady("node-2")
		// The runs stay on node-2, which keeps its way to the API server.
		c.patchRuns(`{"nodeName": "node-2"}`)
		h.Must(c.t, c.Reboot())
		c.waitForFabric("node-1", fmt.Sprintf("True: all ports have passed (boot %.8s)", c.guest("cat /proc/sys/kernel/random/boot_id")))
		h.Equal(c.t, "the node that is not due", notDue, c.fabricReady("node-2"))
	})
}

func TestAScheduledCheckThatCannotFinish(t *testing.T) {
	c := startWith(t, lab.Options{TwoNodes: true})
	c.onBothNodes(podsReachTheAPIServer)
	startRun := func(c cluster, name, image string) {
		c.install("--set", "check.schedule=@yearly,check.image="+image, "--set-json", scheduledPool)
		c.kubectl("create", "job", name, "-n", lab.Namespace, "--from=cronjob/"+checkCronJob)
	}
	waitUntilNothingIsLeft := func(c cluster) {
		c.waitFor("<>", func() (string, error) { return "<" + c.leftByChecks() + ">", nil })
	}

	c.step("its pods cannot start", func(c cluster) {
		c.onBothNodes(startEmptyRegistry)
		startRun(c, "no-image", missingImage)
		c.waitForFabric("node-1", "Unknown: ")
		c.waitForFabric("node-2", "Unknown: ")
		h.Contains(c.t, c.fabricReady("node-2").Message, "the image cannot be pulled")
		waitUntilNothingIsLeft(c)
	})
	c.step("it is stopped", func(c cluster) {
		before := []corev1.NodeCondition{c.fabricReady("node-1"), c.fabricReady("node-2")}
		startRun(c, "stopped", toolsImage)
		c.waitForKubectl("node-2", "get", "pods", "-n", checkNamespace, "-o", "jsonpath={.items[*].spec.nodeName}")
		c.kubectl("delete", "job", "stopped", "-n", lab.Namespace, "--cascade=foreground")
		waitUntilNothingIsLeft(c)
		h.Equal(c.t, "the conditions", before, []corev1.NodeCondition{c.fabricReady("node-1"), c.fabricReady("node-2")})
	})
	// To the CronJob, a pod that finds no node is the same as one on a node that has died.
	c.step("it never ends, and the next one runs", func(c cluster) {
		c.patchRuns(`{"nodeSelector": {"nowhere": "true"}}`)
		c.kubectl("patch", "cronjob", checkCronJob, "-n", lab.Namespace, "-p", `{"spec": {"schedule": "* * * * *"}}`)
		c.waitForKubectl("Unschedulable", "get", "pods", "-n", lab.Namespace, "-o", "jsonpath={..reason}")
		c.patchRuns(`{"nodeSelector": {"nowhere": null}}`)
		c.waitForFabric("node-1", "True: all ports have passed")
	})
}

// Admins often let a DaemonSet tolerate all taints. The dead node is far emptier than the guest, so the scheduler prefers it.
func TestAScheduledCheckKeepsOffADeadNode(t *testing.T) {
	c := start(t)
	c.install("--set", "check.schedule=@yearly,check.image=any", "--set-json", `tolerations=[{"operator": "Exists"}]`)
	c.create(`{apiVersion: v1, kind: Node, metadata: {name: dead, labels: {kubernetes.io/os: linux}},
		status: {allocatable: {cpu: 200, memory: 2Ti, pods: 110}, conditions: [{type: Ready, status: Unknown}]}}`)
	c.waitForKubectl("node.kubernetes.io/unreachable", "get", "node", "dead", "-o", "jsonpath={.spec.taints}")
	c.kubectl("create", "job", "run", "-n", lab.Namespace, "--from=cronjob/"+checkCronJob)
	c.waitForKubectl("<"+lab.Node+">", "get", "pods", "-n", lab.Namespace, "-l", "job-name=run", "-o", "jsonpath=<{..nodeName}>")
}

func TestTheScheduledChecksAccountIsHeld(t *testing.T) {
	c := start(t)
	c.install("--set", "check.schedule=@yearly,check.image=any")
	// kubectl reads a pod before it runs a command there, which the check does not.
	c.kubectl("create", "rolebinding", "viewer", "-n", lab.Namespace, "--clusterrole=view", "--serviceaccount="+lab.Namespace+":"+checkCronJob)
	driver := c.kubectl("get", "pods", "-n", lab.Namespace, "-l", "app", "-o", "jsonpath={.items[0].metadata.name}")
	exec := []string{"exec", asTheCheck, "-n", lab.Namespace, driver, "-c", "main"}
	h.Contains(c.t, c.kubectl(slices.Concat(exec, []string{"--", "/bin/rdma-probe", "/status"})...), `"hcas"`)
	for _, command := range []string{"-- /bin/rdma-probe /metrics", "-- /bin/rdma-hook", "-- /bin/rdma-probe /status more", "-i -- /bin/rdma-probe /status"} {
		_, err := c.Kubectl(slices.Concat(exec, strings.Fields(command))...)
		h.Contains(c.t, fmt.Sprint(err), "may only read the report")
	}
	c.mayChangeOnlyTheCondition()
	h.Contains(c.t, fmt.Sprint(c.patchAsTheCheck("", `{"metadata": {"annotations": {"shared.dra.rdma/cordon": "rxe0"}}}`)), "cannot patch")
}

// patchAsTheCheck tries a strategic merge patch of the first Node, and changes nothing.
func (c cluster) patchAsTheCheck(subresource, patch string) error {
	node := strings.TrimPrefix(strings.Fields(c.kubectl("get", "nodes", "-o", "name"))[0], "node/")
	return c.Client.CoreV1().RESTClient().Patch("application/strategic-merge-patch+json").Resource("nodes").Name(node).Suffix(subresource).Param("dryRun", "All").
		SetHeader("Impersonate-User", strings.TrimPrefix(asTheCheck, "--as=")).Body([]byte(patch)).Do(interrupted).Error()
}

func (c cluster) mayChangeOnlyTheCondition() {
	c.t.Helper()
	h.Must(c.t, c.patchAsTheCheck("status", `{"status": {"conditions": [{"type": "RDMAFabricReady", "status": "Unknown"}]}}`))
	for _, patch := range []string{
		`{"status": {"conditions": [{"type": "Ready", "status": "False"}]}}`,
		`{"status": {"conditions": [{"type": "Ready", "$patch": "delete"}]}}`,
		`{"status": {"conditions": [{"type": "Other", "status": "True"}]}}`,
		`{"status": {"capacity": {"pods": "1"}}}`,
		`{"status": {"addresses": null}}`,
		`{"metadata": {"labels": {"a": "b"}}}`,
		`{"metadata": {"labels": null}}`,
		`{"metadata": {"annotations": {"a": "b"}}}`,
		`{"metadata": {"finalizers": ["example.com/a"]}}`,
	} {
		h.Contains(c.t, patch+fmt.Sprint(c.patchAsTheCheck("status", patch)), "may change nothing on a Node but")
	}
}

func TestTheScheduledCheckMayCordonAndNoMore(t *testing.T) {
	c := startWith(t, lab.Options{NoGuest: true})
	c.create(`{apiVersion: v1, kind: Node, metadata: {name: a, labels: {b: c}}, status: {conditions: [{type: Ready, status: "True"}], addresses: [{type: Hostname, address: a}]}}`)
	c.must(c.Install("--set", "check.schedule=@yearly,check.image=any,check.cordon=true"))
	c.waitFor("may change nothing on a Node but", func() (string, error) {
		return fmt.Sprint(c.patchAsTheCheck("", `{"spec": {"unschedulable": true}}`)), nil
	})
	h.Must(t, c.patchAsTheCheck("", `{"metadata": {"annotations": {"shared.dra.rdma/cordon": "rxe0", "shared.dra.rdma/cordon-notes": "[]"}}}`))
	h.Contains(t, fmt.Sprint(c.patchAsTheCheck("", `{"metadata": {"labels": {"b": "d"}}}`)), "may change nothing on a Node but")
	c.mayChangeOnlyTheCondition()
}

func TestLossUnderTrafficRaisesAnAlert(t *testing.T) {
	c := startWith(t, lab.Options{TwoNodes: true})
	c.install("--set-json", scheduledPool)
	series := c.watchWithPrometheus("mode=dra")
	c.create(podOn("server", "node-1", "rdma/own: 1"), podOn("client", "node-2", "rdma/own: 1"))
	c.ready("server", "client")
	// Both rails carry traffic, and only the second loses some.
	c.must(c.OnNode("node-2", "modprobe sch_netem; tc qdisc add dev ib1 root netem loss 2%"))
	for i, rail := range job.Rails {
		j, err := job.Of(c.Lab, c.pod("server"), c.pod("client"), rail)
		h.Must(t, err)
		const flow = "while :; do ib_write_bw -d %s -x %d -p %d -F -s 8192 -t 4 -u 18 -n 2000 %s; sleep 1; done >/dev/null 2>&1 &"
		c.must(j.Server.Exec(fmt.Sprintf(flow, rail.HCA, j.Server.GIDIndex, 18000+i, "")))
		c.must(j.Client.Exec(fmt.Sprintf(flow, rail.HCA, j.Client.GIDIndex, 18000+i, j.Server.Status.PodIP)))
	}
	// alerts-over-time.yaml shows that it goes on to fire.
	c.waitForSeries(series, `ALERTS{alertname="RDMARetransmissions",node="node-2",hca="rxe1",port="1"}`, 1)
	c.waitForSeries(series, `rate(rdma_shared_port_counter_total{node="node-2",hca="rxe0",counter="sent_pkts"}[2m]) > 1`, 1)
	h.Equal(t, "alerts of the sound rail", 0, series(`ALERTS{alertname="RDMARetransmissions",hca="rxe0"}`))
}
