//go:build lab

package bench

import (
	"fmt"
	"os/signal"
	"strconv"
	"syscall"
	"testing"
	"time"

	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
	"github.com/rdma-shared/rdma-shared-driver/test/lab"
)

// railKind is how eight rails are numbered. $n stands for a rail's number.
type railKind struct{ address, entry, cniSubnet string }

var (
	ipv4Rails = railKind{"172.20.$n.1/24", `{"hosts": "172.20.0.0/21", "pods": "10.128.0.0/17"}`, "10.129.'$n'.0/24"}
	ipv6Rails = railKind{"fd00:$n::1/64 nodad", `{"hosts": "fd00::/16"}`, "fd01:'$n'::/64"}
)

const (
	addRails = `for n in $(seq 0 7); do
		ip link add rail$n type veth peer name far$n
		ip address add %s dev rail$n
		ip link set rail$n up
		ip link set far$n up
		rdma link add t$n type rxe netdev rail$n
	done`
	railPool = `config.configList=[{"resourceName": "rails", "rdmaHcaMax": 16, "devices": ["rail*"], "network": {"addresses": [%s]}}]`
	// addWithCNI calls the plugin once for each rail, as Multus does. It needs the name of a namespace, and a subnet.
	addWithCNI = `export CNI_COMMAND=ADD CNI_CONTAINERID=%[1]s CNI_NETNS=/run/netns/%[1]s CNI_PATH=/usr/lib/cni
		for n in 0 1 2 3 4 5 6 7; do
			echo '{"cniVersion": "1.0.0", "name": "rail'$n'", "type": "macvlan", "master": "rail'$n'", "mode": "bridge",
				"ipam": {"type": "host-local", "subnet": "%[2]s", "dataDir": "/run/cni"}}' | CNI_IFNAME=rdma$n /usr/lib/cni/macvlan >/dev/null
		done`
)

// railLab is a node with eight rails, and the hook's command line for them.
type railLab struct {
	*lab.Lab
	b    *testing.B
	hook string
	pods int
}

func startRailLab(b *testing.B, kind railKind) *railLab {
	ctx, stop := signal.NotifyContext(b.Context(), syscall.SIGINT, syscall.SIGTERM)
	b.Cleanup(stop)
	started, err := lab.Start(ctx, lab.Options{})
	h.Must(b, err)
	b.Cleanup(started.Close)
	l := &railLab{Lab: started, b: b}
	l.must(l.Guest(fmt.Sprintf(addRails, kind.address)))
	l.must(l.Install("--set-json", fmt.Sprintf(railPool, kind.entry)))
	h.Must(b, l.WaitForDriver())
	l.hook = l.must(l.HookCommand("rails"))
	return l
}

func (l *railLab) must(out string, err error) string {
	l.b.Helper()
	h.Must(l.b, err)
	return out
}

// connect times a script that gives a new pod its rails, and so many views of their GIDs.
func (l *railLab) connect(views string, script func(namespace, state string) string) time.Duration {
	l.pods++
	namespace := fmt.Sprint("pod", l.pods)
	state := l.must(l.AddNamespace(namespace))
	// CNI would otherwise wait a second on each IPv6 rail, which would make the hook look better than it is.
	l.must(l.Guest("ip netns exec " + namespace + " sysctl -qw net.ipv6.conf.default.accept_dad=0"))
	// The serial line is slow, so the script travels before the clock starts.
	l.must(l.Guest("cat >/tmp/connect <<'END'\n" + script(namespace, state) + "\nEND"))
	took := timed(func() { l.must(l.Guest(". /tmp/connect")) })
	h.Equal(l.b, "interfaces", "8", l.must(l.Guest("ip -n "+namespace+" -o address show scope global | grep -c rdma")))
	h.Equal(l.b, "views", views, l.must(l.Guest("grep -c rdma-gid-view /proc/$(tr -dc 0-9 <"+state+")/mounts || true")))
	return took
}

func BenchmarkTheHookAgainstCNI(b *testing.B) { compareWithCNI(b, ipv4Rails) }

func BenchmarkTheHookAgainstCNIOnIPv6(b *testing.B) { compareWithCNI(b, ipv6Rails) }

// compareWithCNI runs both sides in a guest, where the hook has real GIDs to wait for.
func compareWithCNI(b *testing.B, kind railKind) {
	l := startRailLab(b, kind)
	withCNI := func(namespace, _ string) string { return fmt.Sprintf(addWithCNI, namespace, kind.cniSubnet) }
	withHook := func(_, state string) string { return l.hook + " <" + state }
	compare(b, 7, 0.5, func() time.Duration { return l.connect("0", withCNI) }, func() time.Duration { return l.connect("8", withHook) })
}

// The routes share a next hop, so that one command moves them all from another netdev to a rail.
func BenchmarkTheHookOnARouter(b *testing.B) {
	l := startRailLab(b, ipv4Rails)
	l.must(l.Guest("ip link set spare1 up; ip nexthop add id 1 dev spare1"))
	const routes, atOnce = 900_000, 100_000
	for first := 0; first < routes; first += atOnce {
		const add = `awk 'BEGIN { for (n = %d; n < %d; n++) printf "route add %%d.%%d.%%d.0/24 nhid 1\n", 11 + n / 65536, n / 256 %% 256, n %% 256 }' | ip -batch -`
		l.must(l.Guest(fmt.Sprintf(add, first, first+atOnce)))
	}
	peak := func() float64 {
		// busybox's time gets the figure wrong, and only the lab's guest has Go collect garbage so seldom.
		l.connect("8", func(_, state string) string {
			return "env -u GOGC /usr/bin/time -f %M -o /tmp/peak " + l.hook + " <" + state
		})
		kibibytes, err := strconv.ParseFloat(l.must(l.Guest("cat /tmp/peak")), 64)
		h.Must(b, err)
		return kibibytes / 1024
	}
	hold(b, peak(), 30, "MiB")
	l.must(l.Guest("ip nexthop replace id 1 via 172.20.0.254 dev rail0"))
	hold(b, peak(), 30, "MiB-on-a-rail")
}
