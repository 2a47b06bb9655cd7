//go:build lab

package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
	"github.com/rdma-shared/rdma-shared-driver/test/job"
	"github.com/rdma-shared/rdma-shared-driver/test/lab"
)

// Real NCCL and UCX choose their GIDs and transports themselves, and succeed in the wrong way too: from the node's GID,
// or over TCP. So these tests read their logs, and count the packets on the wire.

const (
	bothRails = `"rdmaHcaMax": 16, "devices": ["ib0", "ib1"]`
	// libraryPools differ in one thing each from the first.
	libraryPools = `config.configList=[
		{"resourceName": "own", ` + bothRails + `, "network": ` + checkNetwork + `},
		{"resourceName": "each", ` + bothRails + `, "network": ` + checkNetwork + `, "perHCA": true},
		{"resourceName": "classy", ` + bothRails + `, "network": ` + checkNetwork + `, "dscp": 24},
		{"resourceName": "unviewed", ` + bothRails + `, "network": {"gidView": false, "addresses": [{"hosts": "192.168.8.0/21", "pods": "198.18.0.0/17"}]}},
		{"resourceName": "plain", ` + bothRails + `}]`
)

// startForLibraries returns two nodes whose default namespace is restricted.
func startForLibraries(t *testing.T, options lab.Options, settings string) cluster {
	options.TwoNodes = true
	c := startWith(t, options)
	h.Must(t, job.Import(c.Lab, job.LibrariesImage))
	c.createRuntimeClassesAndClaims()
	c.kubectl("label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
	c.install("--set", settings+",check.image="+job.ToolsImage, "--set-json", libraryPools)
	return c
}

// libraryPod returns a restricted pod with no variable of its own. share is a pool's name, for limits, or a claim's request.
func libraryPod(name, node, runtime, share string) string {
	const pod = `{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {nodeSelector: {kubernetes.io/hostname: %s}, runtimeClassName: %s, resourceClaims: [%s],
		terminationGracePeriodSeconds: 1, securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}, volumes: [{name: tmp, emptyDir: {}}],
		containers: [{name: main, image: %q, resources: {%s}, volumeMounts: [{name: tmp, mountPath: /tmp}], %s}]}}`
	if !strings.Contains(share, ".rdma") {
		return fmt.Sprintf(pod, name, node, runtime, "", job.LibrariesImage, limitOf(share), nonRoot)
	}
	claim := "{name: rdma, resourceClaimName: " + name + "}"
	return claimOf(name, share) + "\n---\n" + fmt.Sprintf(pod, name, node, runtime, claim, job.LibrariesImage, "claims: [{name: rdma}]", nonRoot)
}

// startPair starts NAME-server under runc and NAME-client under crun.
func (c cluster) startPair(name, serverShare, clientShare string) *job.Job {
	c.t.Helper()
	c.create(libraryPod(name+"-server", "node-1", "runc", serverShare), libraryPod(name+"-client", "node-2", "crun", clientShare))
	c.ready(name+"-server", name+"-client")
	return job.Between(c.Lab, c.pod(name+"-server"), c.pod(name+"-client"))
}

func (c cluster) startNeighbours(name string) []string {
	c.t.Helper()
	j := c.startPair(name, "own", "own")
	return []string{j.Server.Name, j.Client.Name}
}

// eachCounts fails unless every counter counts packets while something runs.
func (c cluster) eachCounts(counters []job.Counter, run func()) {
	c.t.Helper()
	counts, err := job.Count(c.Lab, counters, func() error { run(); return nil })
	h.Must(c.t, err)
	if slices.Contains(counts, 0) {
		c.t.Errorf("%+v have counted %v", counters, counts)
	}
}

// usesOwnGIDs checks that both libraries pass data between the pods' own addresses on each rail, as "check pod" says.
// match is what else the packets must have.
func (c cluster) usesOwnGIDs(j *job.Job, rails []job.Rail, match string) {
	c.t.Helper()
	var own job.GIDIndexes
	var counters [][]job.Counter
	for _, rail := range rails {
		onRail, err := j.On(rail)
		h.Must(c.t, err)
		own = append(own, onRail.Client.GIDIndex)
		both := onRail.Counters()
		// Acknowledgements have the class of the sender's queue pair too.
		both[0].Match += match
		both[1].Match += match
		counters = append(counters, both)
	}
	c.eachCounts(slices.Concat(counters...), func() {
		taken, err := j.NCCL("")
		h.Must(c.t, err)
		h.Equal(c.t, "NCCL's GIDs", own, taken)
	})
	for i, rail := range rails {
		// One process of UCX takes the first of equal HCAs, and so has to be sent to the others.
		only := ""
		if i > 0 {
			only = "UCX_NET_DEVICES=" + rail.HCA + ":1"
		}
		c.eachCounts(counters[i], func() { h.Equal(c.t, "UCX's lane", "rc_verbs/"+rail.HCA+":1", c.must(j.UCX(only))) })
	}
	said := c.checkPodSays(j.Client.Name, 0)
	h.Equal(c.t, "what check pod says", foresight{own, own}, said.foresight)
	h.Equal(c.t, "its rails with the pod's GID", len(rails), strings.Count(said.text, "ok: on port 1 of rxe"))
}

// foresight is which GIDs "check pod" says that the libraries take.
type foresight struct{ NCCL, UCX job.GIDIndexes }

type podReport struct {
	foresight
	// text has a line "verdict: message" for each finding.
	text string
}

var foreseenGID = regexp.MustCompile(`, (.*) takes? .* at index (\d+):`)

func (c cluster) checkPodSays(pod string, status int) (report podReport) {
	c.t.Helper()
	stdout, _ := c.check("-o json pod/"+pod, status)
	var printed struct {
		Findings []struct{ Verdict, Message string }
	}
	h.Must(c.t, json.Unmarshal([]byte(stdout), &printed))
	for _, f := range printed.Findings {
		report.text += f.Verdict + ": " + f.Message + "\n"
		match := foreseenGID.FindStringSubmatch(f.Message)
		if match == nil {
			continue
		}
		index, _ := strconv.Atoi(match[2]) // The pattern has checked it.
		if strings.Contains(match[1], "NCCL") {
			report.NCCL = append(report.NCCL, index)
		}
		if strings.Contains(match[1], "UCX") {
			report.UCX = append(report.UCX, index)
		}
	}
	return report
}

// checkPodWith is checkPodSays while a program with some variables runs in the pod, as a start script would run it.
func (c cluster) checkPodWith(pod, variables string, status int) podReport {
	c.t.Helper()
	pid := c.must(c.Exec(pod, variables+" /bin/sleep 600 >/dev/null 2>&1 & echo $!"))
	defer func() { c.must(c.Exec(pod, "kill "+pid)) }()
	return c.checkPodSays(pod, status)
}

// agreesWithCheckPod holds what "check pod" foresees against the libraries, and returns its report.
func (c cluster) agreesWithCheckPod(j *job.Job, variables string, status int) podReport {
	c.t.Helper()
	var taken foresight
	var err error
	taken.NCCL, err = j.NCCL(variables)
	h.Must(c.t, err)
	taken.UCX, err = j.Client.UCXIndexes(variables)
	h.Must(c.t, err)
	said := c.checkPodWith(j.Client.Name, variables, status)
	h.Equal(c.t, "what check pod says with "+variables, taken, said.foresight)
	return said
}

func TestNCCLAndUCXUseThePodsGIDs(t *testing.T) {
	c := startForLibraries(t, lab.Options{}, "mode=dra")
	// The neighbours have the lower indexes.
	neighbours := c.startNeighbours("before")
	j := c.startPair("job", "own.rdma", "own")
	c.step("beside neighbours", func(c cluster) { c.usesOwnGIDs(j, job.Rails, "") })
	c.step("after they have gone and the containers have restarted", func(c cluster) {
		c.deletePods(neighbours...)
		c.restartContainer(j.Server.Name)
		c.restartContainer(j.Client.Name)
		c.usesOwnGIDs(j, job.Rails, "")
	})
	c.step("after others have filled their indexes", func(c cluster) {
		c.startNeighbours("after")
		c.usesOwnGIDs(j, job.Rails, "")
	})
}

func TestTheLibrariesInOtherPools(t *testing.T) {
	c := startForLibraries(t, lab.Options{}, "mode=both,cdi.enabled=true")
	c.startNeighbours("neighbour")
	pair := func(name, serverShare, clientShare string, test func(cluster, *job.Job)) {
		c.subtest(name, func(c cluster) {
			j := c.startPair(name, serverShare, clientShare)
			test(c, j)
			c.deletePods(j.Server.Name, j.Client.Name)
		})
	}
	pair("legacy", "own", "own", func(c cluster, j *job.Job) {
		c.usesOwnGIDs(j, job.Rails, "")
		for _, setting := range []string{"NCCL_IB_DISABLE=1", "UCX_TLS=tcp", "NCCL_IB_GID_INDEX=99", "NCCL_SOCKET_IFNAME=net1"} {
			name, value, _ := strings.Cut(setting, "=")
			h.Contains(c.t, c.checkPodWith(j.Client.Name, setting, 2).text, fmt.Sprintf("failed: %s=%q", name, value))
		}
		c.agreesWithCheckPod(j, "NCCL_IB_GID_INDEX=1", 0)
		h.Contains(c.t, c.checkPodSays(j.Server.Name, 0).text, "warning: no process has an HCA open")
		pid := c.must(c.Exec(j.Server.Name, "nccl-transfer >/dev/null 2>&1 & echo $!"))
		c.waitForRDMA("a process has rxe0, rxe1 open", "check pod/"+j.Server.Name)
		c.must(c.Exec(j.Server.Name, "kill "+pid))
	})
	const secondHCA = `each.rdma, selectors: [{cel: {expression: 'device.attributes["shared.dra.rdma"].rdmaDevice == "rxe1"'}}]`
	pair("second-rail", secondHCA, secondHCA, func(c cluster, j *job.Job) {
		c.usesOwnGIDs(j, []job.Rail{{HCA: "rxe1", Parent: "ib1", Interface: "rdma0"}}, "")
	})
	// UCX sends DSCP 26 by itself, so that would prove nothing.
	pair("dscp", "classy.rdma", "classy", func(c cluster, j *job.Job) {
		const class = " ip_tos 98/0xff"
		c.usesOwnGIDs(j, job.Rails, class)
		counts, err := job.Count(c.Lab, []job.Counter{{Node: "node-1", Netdev: "ib1", Slot: 1}, {Node: "node-1", Netdev: "ib1", Slot: 2, Match: class}}, func() error {
			c.checkSays("rdma/classy", 0, "4 of 4 ports passed")
			return nil
		})
		h.Must(c.t, err)
		if counts[0] == 0 || counts[0] != counts[1] {
			c.t.Errorf("of the check's %d packets, %d have the class", counts[0], counts[1])
		}
	})
	pair("no-view", "unviewed", "unviewed", func(c cluster, j *job.Job) {
		h.Contains(c.t, c.agreesWithCheckPod(j, "", 0).text, "warning: on port 1 of rxe0, NCCL and UCX take the node's GID", "UCX uses TCP")
		h.Equal(c.t, "UCX's lane", "tcp/eth0", c.must(j.UCX("")))
		h.Contains(c.t, c.agreesWithCheckPod(j, "NCCL_IB_ADDR_RANGE=198.18.0.0/15 UCX_IB_ROCE_SUBNETS=198.18.0.0/15", 2).text, "another pod's GID")
	})
	pair("no-network", "plain.rdma", "plain", func(c cluster, j *job.Job) {
		betweenNodes := func(rail int) job.Counter {
			return job.Counter{Node: "node-1", Netdev: fmt.Sprint("ib", rail), Slot: 1, Match: fmt.Sprintf("src_ip 192.168.1%[1]d.2 dst_ip 192.168.1%[1]d.1", rail)}
		}
		c.eachCounts([]job.Counter{betweenNodes(0), betweenNodes(1)}, func() {
			h.Contains(c.t, c.agreesWithCheckPod(j, "", 0).text, "warning: on port 1 of rxe1", "NCCL works with it; UCX uses TCP", "rdma_cm have no address")
		})
		h.Equal(c.t, "UCX's lane", "tcp/eth0", c.must(j.UCX("")))

		const all = "UCX_IB_ROCE_REACHABILITY_MODE=all"
		c.eachCounts([]job.Counter{betweenNodes(0)}, func() { h.Equal(c.t, "UCX's lane", "rc_verbs/rxe0:1", c.must(j.UCX(all))) })
		h.Equal(c.t, "whether check pod foresees TCP", false, strings.Contains(c.checkPodWith(j.Client.Name, all, 0).text, "UCX uses TCP"))
		// The namespace is restricted, so these are ordinary pods.
		c.eachCounts([]job.Counter{betweenNodes(0), betweenNodes(1)}, func() { c.checkSays("rdma/plain", 0, "4 of 4 ports passed") })
	})
}

func TestTheLibrariesWithAMacvlanFromCNI(t *testing.T) {
	c := startForLibraries(t, lab.Options{CNIMacvlan: true}, "mode=dra")
	j := c.startPair("job", "own", "own")
	c.usesOwnGIDs(j, []job.Rail{{HCA: "rxe0", Parent: "ib0", Interface: "eth1"}, {HCA: "rxe1", Parent: "ib1", Interface: "rdma0"}}, "")
}

func TestMPI(t *testing.T) {
	c := startWith(t, lab.Options{TwoNodes: true})
	h.Must(t, job.Import(c.Lab, job.MPIImage))
	c.install(values("job")...)
	j, err := job.Start(interrupted, c.Lab, job.MPIImage, job.Rails[0])
	h.Must(t, err)
	traffic, err := j.MPI()
	h.Must(t, err)
	h.Equal(t, "the lane", "rc_verbs/rxe0:1", job.Lane(traffic.Output))
	h.Contains(t, traffic.Output, "4096 bytes")
}
