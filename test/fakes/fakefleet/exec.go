package fakefleet

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/net/websocket"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
)

// exec answers rdma-probe, and "sh -c SCRIPT NAME ARGS" by the script's name.
func (f *Fleet) exec(w http.ResponseWriter, r *http.Request) {
	command := r.URL.Query()["command"]
	script := "report"
	node := numberIn(r.PathValue("name"))
	seesGIDs := true
	f.mu.Lock()
	if command[0] == "sh" {
		script = command[3]
		pod := f.objects["pods/"+r.PathValue("name")].(*corev1.Pod)
		node = nodeOf(pod)
		seesGIDs = pod.Spec.HostNetwork || !f.options.HidesGIDs
	}
	f.calls[script]++
	f.mu.Unlock()

	var out strings.Builder
	switch script {
	case "report":
		_ = f.report(node).WriteJSON(&out)
	case "survey":
		out.WriteString(f.survey(node, seesGIDs))
	case "send":
		out.WriteString(f.send(node, command[7:]))
	}
	websocket.Server{
		Handshake: func(config *websocket.Config, _ *http.Request) error {
			config.Protocol = []string{remotecommand.StreamProtocolV5Name}
			return nil
		},
		Handler: func(conn *websocket.Conn) {
			defer func() { _ = conn.Close() }()
			_ = websocket.Message.Send(conn, append([]byte{remotecommand.StreamStdOut}, out.String()...))
			_ = websocket.Message.Send(conn, append([]byte{remotecommand.StreamErr}, `{"status": "Success"}`...))
		},
	}.ServeHTTP(w, r)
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
		address := netip.MustParseAddr(trial[0]).As4()
		to := int(address[2])*256 + int(address[3])
		rail := numberIn(strings.Fields(trial[3])[1])
		for _, size := range []string{"small", "large"} {
			var says string
			if f.options.Perftest != nil {
				says = f.options.Perftest(from, to, rail, size == "large")
			}
			if !strings.HasSuffix(trial[3], " -x 3") {
				says = "this is not the pod's GID [status 1]"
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
