package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakefleet"
)

const (
	hangs   = "[hung] [status 137]"
	checkIt = fakefleet.Pool + " --image perftest"
)

// runCheck returns the exit status, what is printed as the result, and all the rest.
func runCheck(ctx context.Context, fleet *fakefleet.Fleet, args string) (status int, stdout, stderr string) {
	var out, errOut lockedBuffer
	root := NewCmdRDMA("test", genericiooptions.IOStreams{Out: &out, ErrOut: &errOut})
	root.SetArgs(append([]string{"check", "--kubeconfig", fleet.Kubeconfig}, strings.Split(args, " ")...))
	status = ExitStatus(root.ExecuteContext(ctx))
	return status, out.text.String(), errOut.text.String()
}

// badPort makes the runs of node-2's mlx5_1 say something, with any partner.
func badPort(onlyLarge bool, says string) func(int, int, int, bool) string {
	return func(from, to, rail int, large bool) string {
		if (from == 2 || to == 2) && rail == 1 && (large || !onlyLarge) {
			return says
		}
		return ""
	}
}

// onNode2 replaces the first of some text in the survey of node-2.
func onNode2(old, replacement string) func(int, string) string {
	return func(node int, lines string) string {
		if node == 2 {
			return strings.Replace(lines, old, replacement, 1)
		}
		return lines
	}
}

// rejects takes mlx5_1 of node-2 out of the pool.
func rejects(rejection report.Rejection) func(int, *report.Report) {
	return func(node int, r *report.Report) {
		if node == 2 {
			rejection.HCA = "mlx5_1"
			r.Pools[0].HCAs = r.Pools[0].HCAs[:1]
			r.Pools[0].Rejected = []report.Rejection{rejection}
		}
	}
}

func onInfiniBand(_ int, lines string) string {
	return strings.ReplaceAll(lines, "link_layer Ethernet", "link_layer InfiniBand\ngids/0 fe80:0000:0000:0000:0002:c903:0000:0001")
}

// limitedMembers gives each node a full key of its own, and all but the last a common one.
func limitedMembers(node int, r *report.Report) {
	for i := range r.HCAs {
		r.HCAs[i].Ports[0] = report.Port{Number: 1, State: "ACTIVE", LinkLayer: "InfiniBand", DefaultPKey: "0x7fff"}
		r.HCAs[i].FullPKeys = []report.PKey{{Port: 1, Index: 1, Key: fmt.Sprint("0x810", node)}}
		if node < 5 {
			r.HCAs[i].FullPKeys = append(r.HCAs[i].FullPKeys, report.PKey{Port: 1, Index: 2, Key: "0x8001"})
		}
	}
}

// inTwoFabrics gives the first two nodes other subnets than the rest, and no node a route beyond its own.
func inTwoFabrics(node int, r *report.Report) {
	r.Pools[0].Network = &report.Network{}
	for rail := range r.HCAs {
		address := netip.MustParsePrefix(fmt.Sprintf("172.%d.%d.%d/24", 16+min(node/2, 1), rail, node+1))
		r.HCAs[rail].Addresses = []report.Address{{Prefix: address, Routes: []netip.Prefix{address.Masked()}}}
		r.Pools[0].Network.Rails = append(r.Pools[0].Network.Rails, report.Rail{HCA: r.HCAs[rail].Name, Address: address.String()})
	}
}

// firstTryOfEveryThird refuses with 429 and 503 in turn. It spares the Job, without which a check only warns.
func firstTryOfEveryThird() func(request string) int {
	var mu sync.Mutex
	var calls int
	refusals := map[string]int{}
	return func(request string) int {
		mu.Lock()
		defer mu.Unlock()
		calls++
		// An exec that is refused as a GET is tried again as a POST.
		_, url, _ := strings.Cut(request, " ")
		if calls%3 != 0 && refusals[url] != 1 || refusals[url] > 1 || !strings.Contains(url, "/v1/") || strings.Contains(url, "/jobs") {
			return 0
		}
		refusals[url]++
		return []int{http.StatusTooManyRequests, http.StatusServiceUnavailable}[calls%2]
	}
}

func refuses(message string) func(int, *corev1.Pod) error {
	return func(int, *corev1.Pod) error { return errors.New(message) }
}

func containerIs(state corev1.ContainerState) func(int, *corev1.Pod) error {
	return func(_ int, pod *corev1.Pod) error {
		pod.Status.ContainerStatuses[0].State = state
		return nil
	}
}

func TestCheckOfAPool(t *testing.T) {
	type fleet = fakefleet.Options
	for name, test := range map[string]struct {
		fleet
		args   string
		status int
		// words are in the output, but for those after a "!".
		words []string
	}{
		"sound":        {words: []string{"12 of 12 ports passed, on 6 nodes", "!VERDICT", "!Warning", "!hostNetwork"}},
		"sound legacy": {fleet: fleet{Legacy: true}, args: " -o wide", words: []string{"node-5 mlx5_1 ok", "12 of 12"}},
		"dead port":    {fleet{Perftest: badPort(false, hangs)}, "", 2, []string{"CAUSE node-2 mlx5_1 failed no message passes, with mlx5_1 of node-", "11 of 12"}},
		"retries used up": {fleet{Perftest: badPort(true, "Completion with error at client Failed status 12 [status 1]")}, "", 2,
			[]string{"node-2 mlx5_1 failed small messages pass and large ones do not", "11 of 12"}},
		"no route": {fleet{Perftest: badPort(false, "Failed to modify QP 17 to RTR [status 1]")}, "", 2, []string{"node-2 mlx5_1 failed no message"}},
		"slow port": {fleet{Perftest: badPort(true, "100.000000 [status 0]")}, " --bandwidth", 2,
			[]string{"node-0 mlx5_0 ok 390 390", "node-2 mlx5_1 slow 100 100 it sends at 100 Gb/s, 26% of the usual 390"}},
		"no rate":          {fleet{Perftest: badPort(true, "0.000000 [status 0]")}, " --bandwidth", 1, []string{"node-2 mlx5_1 untested", "measured no rate"}},
		"other MTU":        {fleet{Survey: onNode2("rdma1 9000", "rdma1 1500")}, "", 2, []string{"node-2 mlx5_1 failed its MTU is 1500, and that of 5 other nodes is 9000"}},
		"port down":        {fleet{Survey: onNode2("4: ACTIVE", "1: DOWN")}, "", 2, []string{"node-2 mlx5_0 failed the port is DOWN: check"}},
		"no GID":           {fleet{Survey: onNode2("gid 3 ::ffff:10.1.0.2", "none")}, "", 2, []string{"node-2 mlx5_1 failed it has no RoCE v2 GID", "!hostNetwork"}},
		"only a pod's GID": {fleet{Survey: onNode2("address 10.1.0.2\n", "")}, "", 2, []string{"node-2 mlx5_1 failed it has no RoCE v2 GID"}},
		"the node's GID": {fleet{Survey: onNode2("interface rdma1 9000\n", ""), Report: func(node int, r *report.Report) {
			r.HCAs[1].Addresses = []report.Address{{Netdev: "rdma1", Prefix: netip.MustParsePrefix(fmt.Sprintf("10.1.0.%d/16", node))}}
			r.HCAs[1].Netdevs = []report.Netdev{{Name: "rdma1", MTU: 1500}}
		}}, "", 2, []string{"node-2 mlx5_1 failed its MTU is 1500", "!hostNetwork"}},
		"a GID that the port lacks": {fleet{Survey: onNode2("end\n", "end\nNCCL_IB_GID_INDEX=7\x00")}, "", 1, []string{"node-2 mlx5_0,mlx5_1 untested the pod's variables name a GID"}},
		"hidden GIDs":               {fleet{HidesGIDs: true}, "", 0, []string{"The pods see no GID", "with hostNetwork", "12 of 12"}},
		"no interface from Multus": {fleet{HidesGIDs: true}, " --annotation k8s.v1.cni.cncf.io/networks=a,b", 1,
			[]string{"mlx5_0,mlx5_1 untested the pod has no interface", "!with hostNetwork"}},
		"HCA not given": {fleet{Survey: onNode2("hca mlx5_1", "hca other")}, "", 2, []string{"node-2 mlx5_1 failed it is in the pool, and the pod did not get it"}},
		"EFA":           {fleet{Survey: onNode2("Ethernet", "Unknown")}, "", 1, []string{"node-2 mlx5_0 untested only InfiniBand and RoCE", "11 of 12"}},
		"cordoned":      {fleet{Report: rejects(report.Rejection{Selector: report.CordonCheck})}, "", 1, []string{"node-2 mlx5_1 untested it is cordoned", "11 of 12"}},
		"no parent": {fleet{Report: rejects(report.Rejection{Selector: report.NetworkCheck, Wanted: []string{"an address in 10.0.0.0/8"}})}, "", 2,
			[]string{"node-2 mlx5_1 failed pods get no GID on it, since its interface on the node lacks an address in 10.0.0.0/8"}},
		"not selected": {fleet{Report: rejects(report.Rejection{Selector: "ifNames"})}, "", 0, []string{"11 of 11"}},
		"dead rail": {fleet{Perftest: func(_, _, rail int, _ bool) string { return []string{"", hangs}[rail] }}, "", 2,
			[]string{"CAUSE 6 nodes mlx5_1 suspect 6 of the 6 ports of this rail: no message passes", "!node-"}},

		"an MTU that is the same to RoCE": {fleet{Survey: onNode2("rdma1 9000", "rdma1 9216")}, "", 0, []string{"12 of 12", "!MTU"}},
		"a switch with all rails of two nodes is cut off": {fleet{Perftest: func(from, to, _ int, _ bool) string {
			return map[bool]string{true: hangs}[from < 2 != (to < 2)]
		}}, " --cordon", 2, []string{"CAUSE 2 nodes mlx5_0,mlx5_1 suspect 2 of the 6 ports of this rail: they reach each other", "(node-0, node-1) 8 of 12", "!cordoned"}},
		"two fabrics with no route": {fleet{Report: inTwoFabrics, Perftest: func(from, to, _ int, _ bool) string {
			return map[bool]string{true: hangs}[from < 2 != (to < 2)]
		}}, "", 0, []string{"2 nodes mlx5_0,mlx5_1 ok", "a fabric of their own", "12 of 12"}},
		"a slow fabric": {fleet{Survey: func(_ int, lines string) string {
			return strings.ReplaceAll(lines, "port 1\n", "port 1\nrate 800 Gb/sec (8X NDR)\n")
		}}, " --bandwidth", 0,
			[]string{"node-0 mlx5_0 ok 390 390 it sends at 390 Gb/s, as others do, which is 49% of its link's 800"}},

		"InfiniBand": {fleet{Survey: onInfiniBand, PerftestOptions: "-x 0"}, "", 0, []string{"12 of 12"}},
		"limited members": {fleet{Survey: onInfiniBand, Report: limitedMembers, PerftestOptions: "-x 0 --pkey_index=2"}, "", 1,
			[]string{"node-5 mlx5_0,mlx5_1 untested it is a limited member", "10 of 12"}},
		"InfiniBand ports that are down, where no pod runs": {fleet{Survey: onInfiniBand, PerftestOptions: "-x 0", Report: func(node int, r *report.Report) {
			r.HCAs[0].Ports[0].LinkLayer = "InfiniBand"
			r.HCAs[1].Ports[0] = report.Port{Number: 1, LinkLayer: "InfiniBand", State: map[bool]string{true: "DOWN", false: "ACTIVE"}[node < 3]}
		}, Admit: func(node int, _ *corev1.Pod) error {
			return map[bool]error{true: errors.New("exceeded quota")}[node < 3]
		}}, "", 2,
			[]string{"node-0 mlx5_1 failed the port is DOWN", "node-2 mlx5_1 failed the port is DOWN", "!of this rail"}},
		"OpenShift": {fleet{Admit: func(_ int, pod *corev1.Pod) error {
			return map[bool]error{true: errors.New("unable to validate against any security context constraint")}[pod.Spec.SecurityContext.RunAsUser != nil]
		}}, "", 0, []string{"12 of 12"}},
		"pods with only IPv6": {fleet{PerftestOptions: "-x 3 --ipv6-addr", Admit: func(node int, pod *corev1.Pod) error {
			pod.Status.PodIPs = []corev1.PodIP{{IP: fmt.Sprint("fd77::", node)}}
			return nil
		}}, "", 0, []string{"12 of 12"}},

		"every third call meets a busy server": {fleet{Fails: firstTryOfEveryThird()}, "", 0, []string{"12 of 12", "!Warning"}},
		"a driver does not answer": {fleet{Survey: onNode2("hca mlx5_1", "absent mlx5_1"), Fails: func(request string) int {
			return map[bool]int{true: http.StatusInternalServerError}[strings.Contains(request, "driver-2/exec")]
		}}, "", 1, []string{"node-2 mlx5_0", "untested it passes, but an HCA that the pod did not get would go unnoticed", "10 of"}},

		"one node":            {fleet{Perftest: badPort(false, hangs)}, " --node node-2", 2, []string{"each of 3 nodes", "node-2 mlx5_1 failed", "1 of 2 ports passed, on 1 node,"}},
		"a bad borrowed node": {fleet{Perftest: badPort(false, hangs)}, " --node node/node-1", 0, []string{"2 of 2 ports passed"}},
		"by label":            {args: " -l rack=1", words: []string{"4 of 4 ports passed, on 2 nodes"}},
		"no such label":       {args: " -l rack=7", status: 1, words: []string{`"rack=7" matches no node`}},
		"no such node":        {args: " --node gpu", status: 1, words: []string{`there is no node "gpu"`}},
		"an empty node":       {args: " --node=", status: 1, words: []string{"--node or -l is empty"}},
		"a bad annotation":    {args: " --annotation a/b/c=d", status: 1, words: []string{"--annotation: Invalid value"}},
		"no time":             {args: " --run-timeout 1s", status: 1, words: []string{"give at least 10s"}},
		"no image":            {args: " --image=", status: 1, words: []string{"give --image, or set check.image"}},

		"no perftest": {fleet{Survey: func(_ int, lines string) string { return strings.Replace(lines, "perftest\n", "", 1) }}, "", 1,
			[]string{"node-0 and 5 more mlx5_0,mlx5_1 untested the image has no perftest"}},
		"no provider": {fleet{Survey: onNode2("libmlx5", "librxe")}, "", 1, []string{"node-2 mlx5_1 untested the image lacks the provider mlx5"}},
		"no sh": {fleet{Admit: containerIs(corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Message: `exec: "sh": executable file not found in $PATH`}})}, "", 1,
			[]string{"untested the image has no sh"}},
		"no pull": {fleet{Admit: containerIs(corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff", Message: "not found"}})}, " --timeout 1ms", 1,
			[]string{"node-0 and 5 more mlx5_0,mlx5_1 untested the image cannot be pulled", "(not found)"}},
		"quota":        {fleet{Admit: refuses("exceeded quota: q")}, "", 1, []string{"node-0 and 5 more mlx5_0,mlx5_1 untested a quota of the namespace default", "(exceeded quota: q)"}},
		"Pod Security": {fleet{Admit: refuses(`violates PodSecurity "baseline:latest"`)}, " --host-network", 1, []string{"untested Pod Security forbids hostNetwork in the namespace default"}},
		"no exec":      {fleet{Denied: []string{"create pods/exec"}}, "", 1, []string{"where you may not create pods/exec", "!Starting"}},
		"no Job":       {fleet{Denied: []string{"patch jobs"}}, "", 0, []string{"no Job owns the pods: you may not patch jobs.batch", "12 of 12"}},
		"no TCP":       {fleet{Perftest: badPort(false, "[unreached] [status 137]")}, "", 1, []string{"node-2 mlx5_1 untested the pods cannot meet", "11 of 12"}},
		"no memory":    {fleet{Perftest: badPort(true, "Couldn't allocate MR [status 1]")}, "", 1, []string{"node-2 mlx5_1 untested perftest could not run: Couldn't allocate MR"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test.Nodes = 6
			test.Rails = 2
			fleet := fakefleet.Start(t, test.fleet)
			status, stdout, stderr := runCheck(t.Context(), fleet, checkIt+test.args)
			out := strings.Join(strings.Fields(stdout+stderr), " ")
			for _, word := range test.words {
				if word, unwanted := strings.CutPrefix(word, "!"); strings.Contains(out, word) == unwanted {
					t.Errorf("%q is wanted: %t", word, !unwanted)
				}
			}
			if left := fleet.Left(); t.Failed() || status != test.status || len(left) > 0 {
				t.Errorf("exit status %d, and left %q, after:\n%s%s", status, left, stderr, stdout)
			}
		})
	}
}

func TestCheckAsksForWhatAJobWould(t *testing.T) {
	for want, options := range map[string]fakefleet.Options{
		"limit 1":        {Legacy: true},
		"1 of roce.rdma": {},
		"3 of roce.rdma": {PerHCA: true},
	} {
		options.Nodes = 2
		options.Rails = 3
		fleet := fakefleet.Start(t, options)
		runCheck(t.Context(), fleet, checkIt)
		var asked []string
		for _, object := range fleet.Created() {
			switch object := object.(type) {
			case *resourceapi.ResourceClaim:
				request := object.Spec.Devices.Requests[0].Exactly
				asked = append(asked, fmt.Sprint(request.Count, " of ", request.DeviceClassName))
			case *corev1.Pod:
				if limit, has := object.Spec.Containers[0].Resources.Limits[fakefleet.Pool]; has {
					asked = append(asked, "limit "+limit.String())
				}
				if object.Spec.NodeName != "" || len(object.OwnerReferences) != 1 {
					t.Errorf("the pod must go through the scheduler, and have an owner: %+v", object)
				}
			}
		}
		if !slices.Equal(asked, []string{want, want}) {
			t.Errorf("got %q, want %q for each node", asked, want)
		}
	}
}

func TestCheckCordonsFewPortsAndNotMany(t *testing.T) {
	for bad, wantCordoned := range map[int]int{1: 1, 2: 2, 3: 0} {
		fleet := fakefleet.Start(t, fakefleet.Options{Nodes: 10, Rails: 2, Perftest: func(from, to, rail int, _ bool) string {
			if rail == 1 && min(from, to) < bad {
				return hangs
			}
			return ""
		}})
		status, stdout, stderr := runCheck(t.Context(), fleet, checkIt+" --cordon -o json")
		var parsed struct {
			Results []struct{ Pool, Node, HCA, Verdict, Cause string }
		}
		if err := json.Unmarshal([]byte(stdout), &parsed); err != nil || status != 2 || len(parsed.Results) != 20 {
			t.Fatalf("exit status %d, %v:\n%s%s", status, err, stderr, stdout)
		}
		if got := fmt.Sprint(parsed.Results[1]); !strings.HasPrefix(got, "{rdma/roce node-0 mlx5_1 failed no message passes") {
			t.Errorf("the second result is %s", got)
		}
		var cordons []string
		for _, node := range fakeapi.All(fleet.Server, &corev1.Node{}) {
			if notes := node.Annotations[api.CordonNotes]; notes != "" {
				cordons = append(cordons, notes)
			}
		}
		if len(cordons) != wantCordoned || strings.Contains(stderr, "nothing is cordoned") != (wantCordoned == 0) {
			t.Errorf("%d bad ports: %q\n%s", bad, cordons, stderr)
		}
		for _, cordon := range cordons {
			if !strings.Contains(cordon, `"0000:01:00.0"`) || !strings.Contains(cordon, "no message passes") {
				t.Errorf("the cordon lacks the HCA or the cause: %s", cordon)
			}
		}
	}
}

func TestPodsThatVanishBlameNoPort(t *testing.T) {
	t.Parallel()
	var fleet *fakefleet.Fleet
	var vanish sync.Once
	isGone := func(node int) bool { return node%10 == 3 }
	fleet = fakefleet.Start(t, fakefleet.Options{Nodes: 50, Rails: 2, Perftest: func(from, to, _ int, _ bool) string {
		vanish.Do(func() {
			for node := 3; node < 50; node += 10 {
				fleet.DeletePodOn(node)
			}
		})
		return map[bool]string{true: hangs}[isGone(from) || isGone(to)]
	}})
	status, stdout, stderr := runCheck(t.Context(), fleet, checkIt+" --cordon")
	out := strings.Join(strings.Fields(stdout+stderr), " ")
	if status != 1 || !strings.Contains(out, "CAUSE node-13 and 4 more mlx5_0,mlx5_1 untested something has deleted the pod 90 of 100") || strings.Contains(out, "cordoned") {
		t.Errorf("exit status %d:\n%s%s", status, stderr, stdout)
	}
}

func TestASeedRepeatsACheck(t *testing.T) {
	t.Parallel()
	pairsWith := func(args string) (pairs []string, seed string) {
		var mu sync.Mutex
		fleet := fakefleet.Start(t, fakefleet.Options{Nodes: 12, Rails: 1, Perftest: func(from, to, _ int, _ bool) string {
			mu.Lock()
			defer mu.Unlock()
			pairs = append(pairs, fmt.Sprint(from, ">", to))
			return ""
		}})
		_, stdout, _ := runCheck(t.Context(), fleet, checkIt+args)
		slices.Sort(pairs)
		return pairs, regexp.MustCompile(`--seed \d+`).FindString(stdout)
	}
	first, seed := pairsWith("")
	again, _ := pairsWith(" " + seed)
	other, _ := pairsWith("")
	if !slices.Equal(first, again) || slices.Equal(first, other) {
		t.Errorf("with %q:\n%v\n%v\nand with another:\n%v", seed, first, again, other)
	}
}

func TestAnInterruptedCheckLeavesNothing(t *testing.T) {
	for _, when := range []string{"creating", "sending"} {
		ctx, interrupt := context.WithCancel(t.Context())
		options := fakefleet.Options{Nodes: 80, Rails: 1}
		if when == "creating" {
			options.Admit = func(int, *corev1.Pod) error { interrupt(); return nil }
		} else {
			options.Perftest = func(int, int, int, bool) string { interrupt(); return hangs }
		}
		fleet := fakefleet.Start(t, options)
		status, stdout, stderr := runCheck(ctx, fleet, checkIt)
		interrupt()
		if created := len(fleet.Created()); status != 1 || stdout != "" || len(fleet.Left()) > 0 || created < 3 {
			t.Errorf("while %s: exit status %d, left %q of %d:\n%s%s", when, status, fleet.Left(), created, stderr, stdout)
		}
	}
}
