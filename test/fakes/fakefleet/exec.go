package fakefleet

import (
	"cmp"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// exec answers rdma-probe, and "sh -c SCRIPT NAME ARGS" by the script's name.
func (f *Fleet) exec(podName string, command []string, _ io.Reader, stdout, _ io.Writer) int {
	if command[0] != "sh" {
		_ = f.report(numberIn(podName)).WriteJSON(stdout) // It fails only if the client has gone.
		return 0
	}
	stored, _ := f.pods.Load(podName)
	pod := stored.(*corev1.Pod)
	switch command[3] {
	case "survey":
		fmt.Fprintf(stdout, "%s", f.survey(nodeOf(pod), pod.Spec.HostNetwork || !f.options.HidesGIDs))
	case "send":
		fmt.Fprintf(stdout, "%s", f.send(nodeOf(pod), command[7:]))
	}
	return 0
}

// survey gives rail R of a node an address in 10.R.0.0/16, whose GID has the index 3.
func (f *Fleet) survey(node int, seesGIDs bool) string {
	var out strings.Builder
	for rail := range f.options.Rails {
		address := fmt.Sprintf("10.%d.%d.%d", rail, node/256, node%256)
		fmt.Fprintf(&out, "hca %s\nopens\nuevent DRIVER=mlx5_core\nport 1\nstate 4: ACTIVE\nlink_layer Ethernet\n", hcaName(rail))
		if seesGIDs {
			fmt.Fprintf(&out, "gid 0 fe80::1 eth%[2]d RoCE v2\ngid 3 ::ffff:%[1]s rdma%[2]d RoCE v2\n", address, rail)
			fmt.Fprintf(&out, "interface rdma%[2]d 9000\naddress %[1]s\nsubnet 10.%[2]d.0.0/16\n", address, rail)
		}
	}
	out.WriteString("libibverbs /usr/lib64/libibverbs.so.1\nprovider libmlx5-rdmav34.so\nperftest\nend\n")
	if f.options.Survey != nil {
		return f.options.Survey(node, out.String())
	}
	return out.String()
}

func (f *Fleet) send(from int, args []string) string {
	var out strings.Builder
	for number, trial := range slices.Collect(slices.Chunk(args, 4)) {
		address := netip.MustParseAddr(trial[0]).As16()
		to := int(address[14])*256 + int(address[15])
		rail := numberIn(strings.Fields(trial[3])[1])
		for _, size := range []string{"small", "large"} {
			var says string
			if f.options.Perftest != nil {
				says = f.options.Perftest(from, to, rail, size == "large")
			}
			if !strings.HasSuffix(trial[3], " -i 1 "+cmp.Or(f.options.PerftestOptions, "-x 3")) {
				says = "these are the wrong options: " + trial[3] + " [status 1]"
			}
			says = cmp.Or(says, "390.000000 [status 0]")
			fmt.Fprintln(&out, number, size, says)
			if !strings.HasSuffix(says, "[status 0]") {
				break
			}
		}
	}
	return out.String()
}
