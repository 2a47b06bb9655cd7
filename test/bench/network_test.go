//go:build lab

package bench

import (
	"fmt"
	"os/signal"
	"syscall"
	"testing"
	"time"

	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
	"github.com/rdma-shared/rdma-shared-driver/test/lab"
)

const (
	addRails = `for n in $(seq 0 7); do
		ip link add rail$n type veth peer name far$n
		ip address add 172.20.$n.1/24 dev rail$n
		ip link set rail$n up
		ip link set far$n up
		rdma link add t$n type rxe netdev rail$n
	done`
	railPool = `config.configList=[{"resourceName": "rails", "rdmaHcaMax": 16, "devices": ["rail*"],
		"network": {"addresses": [{"hosts": "172.20.0.0/21", "pods": "10.128.0.0/17"}]}}]`
	// addWithCNI calls the plugin once for each rail, as Multus does. It needs the name of a namespace.
	addWithCNI = `export CNI_COMMAND=ADD CNI_CONTAINERID=%[1]s CNI_NETNS=/run/netns/%[1]s CNI_PATH=/usr/lib/cni
		for n in 0 1 2 3 4 5 6 7; do
			echo '{"cniVersion": "1.0.0", "name": "rail'$n'", "type": "macvlan", "master": "rail'$n'", "mode": "bridge",
				"ipam": {"type": "host-local", "subnet": "10.129.'$n'.0/24", "dataDir": "/run/cni"}}' | CNI_IFNAME=rdma$n /usr/lib/cni/macvlan >/dev/null
		done`
)

// Both sides run in a guest, where the hook has real GIDs to wait for.
func BenchmarkTheHookAgainstCNI(b *testing.B) {
	ctx, stop := signal.NotifyContext(b.Context(), syscall.SIGINT, syscall.SIGTERM)
	b.Cleanup(stop)
	l, err := lab.Start(ctx, lab.Options{})
	h.Must(b, err)
	b.Cleanup(l.Close)
	must := func(out string, err error) string {
		b.Helper()
		h.Must(b, err)
		return out
	}
	must(l.Guest(addRails))
	must(l.Install("--set-json", railPool))
	h.Must(b, l.WaitForDriver())
	hook := must(l.HookCommand("rails"))

	pods := 0
	connect := func(script func(namespace, state string) string) func() time.Duration {
		return func() time.Duration {
			pods++
			namespace := fmt.Sprint("pod", pods)
			state := must(l.AddNamespace(namespace))
			// The serial line is slow, so the script travels before the clock starts.
			must(l.Guest("cat >/tmp/connect <<'END'\n" + script(namespace, state) + "\nEND"))
			took := timed(func() { must(l.Guest(". /tmp/connect")) })
			h.Equal(b, "interfaces", "8", must(l.Guest("ip -n "+namespace+" -o -4 address | grep -c rdma")))
			return took
		}
	}
	compare(b, 7, 0.5,
		connect(func(namespace, _ string) string { return fmt.Sprintf(addWithCNI, namespace) }),
		connect(func(_, state string) string { return hook + " <" + state }))
}
