package diagnosis_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/reporting"
	"github.com/rdma-shared/rdma-shared-driver/internal/hook"
	"github.com/rdma-shared/rdma-shared-driver/pkg/diagnosis"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/shapes"
)

const withNetwork = "network: {addresses: [{hosts: 192.168.0.0/16, pods: 10.64.0.0/10}, {hosts: 172.16.0.0/24, pods: 10.0.0.0/18}]}"

// railHost has a plain rail, one with its address on a VLAN, one with no address in any range, and an InfiniBand HCA.
func railHost(t *testing.T) *fakehost.Host {
	h := fakehost.New(t)
	for _, rail := range []hca{shapes.RoCE("mlx5_0", "", "eth0"), shapes.RoCE("mlx5_1", "", "eth1"), shapes.RoCE("mlx5_2", "", "eth2")} {
		rail.GIDs = 128
		h.Add(rail)
	}
	h.Add(hca{Name: "mlx5_3"})
	h.Stack("eth1.7", "eth1")
	h.SetAddresses("eth0", "172.16.0.9/24", "192.168.10.7/24")
	h.SetAddresses("eth1.7", "172.16.0.2/24")
	h.SetAddresses("eth2", "172.17.0.2/24")
	h.SetRoute("172.16.0.2/24", "10.1.0.0/16", "10.0.0.128")
	h.SetRoute("172.16.0.2/24", "0.0.0.0/0", "10.0.0.129")
	h.SetRoute("172.16.0.2/24", "172.16.0.0/24", "")
	return h
}

func checkReport(t *testing.T, state *pool.State, parts ...string) {
	t.Helper()
	var text strings.Builder
	if err := reporting.Of(state, reporting.Offering(state, (*pool.Pool).Shares)).WriteText(&text); err != nil {
		t.Fatal(err)
	}
	for _, part := range parts {
		if !strings.Contains(text.String(), part) {
			t.Errorf("%q is not in:\n%s", part, &text)
		}
	}
}

func TestTheRailsOfAPoolAlsoFromACapture(t *testing.T) {
	original := railHost(t)
	for _, h := range []*fakehost.Host{original, replayed(t, original)} {
		checkReport(t, resolve(t, h, withNetwork),
			"  + mlx5_0\n  + mlx5_1\n  + mlx5_3\n",
			"mlx5_0: pods get one macvlan each on eth0 (192.168.10.7/24), with an address of 10.66.129.192/26",
			"mlx5_1: pods get one macvlan each on eth1.7 (172.16.0.2/24), with an address of 10.0.0.128/26",
			"10.0.0.128/26 of mlx5_1 holds only 62 pods",
			"leaves out mlx5_2", "the HCA has 172.17.0.2/24 on eth2",
			"128 GIDs hold the addresses of at most 62 pods")
	}
}

func TestAnHCAWithoutAParentCountsAsMissing(t *testing.T) {
	h := railHost(t)
	checkReport(t, resolve(t, h, "minActiveHCAs: 4, "+withNetwork), "UNHEALTHY", "are 3: mlx5_2 has no address within network's hosts")
	checkReport(t, resolve(t, h, "optional: true, devices: [eth2], "+withNetwork), "is empty: mlx5_2 has no address")
	each := resolve(t, h, "perHCA: true, "+withNetwork).Pools[0]
	for _, hca := range each.Matched() {
		if why := diagnosis.WhyUnhealthy(each.Only(hca)); (why != "") != (hca.Name == "mlx5_2") {
			t.Errorf("%s: %q", hca.Name, why)
		}
	}
}

func TestNewPodsDoNotGetAnHCAWhoseParentIsDown(t *testing.T) {
	h := railHost(t)
	parents := func(state *pool.State) (names []string) {
		for _, rail := range state.Pools[0].Grant(api.AccessVerbs).Task.Rails {
			names = append(names, rail.Parent)
		}
		return names
	}
	h.Write("/sys/class/net/eth1.7/operstate", "lowerlayerdown")
	state := resolve(t, h, "requireActive: all, devices: [eth0, eth1], "+withNetwork)
	checkReport(t, state, "  + mlx5_1\n", "gives new pods no mlx5_1, since its parent eth1.7 is down", "requireActive is all, and mlx5_1's parent eth1.7 is down")
	if nodes := state.Pools[0].Grant(api.AccessVerbs).Nodes; len(nodes) != 2 || !slices.Equal(parents(state), []string{"eth0"}) {
		t.Errorf("a share gives %v on %v", nodes, parents(state))
	}
	// A container must be able to restart, and for a new pod the hook decides.
	if got := parents(resolve(t, h, "devices: [eth1], "+withNetwork)); !slices.Equal(got, []string{"eth1.7"}) {
		t.Errorf("a pool with no other HCA has the parents %v", got)
	}
}

func TestTheHooksTaskHasAllEntriesOfThePool(t *testing.T) {
	state := resolve(t, railHost(t), "memlock: inherit, devices: [eth0], "+strings.Replace(withNetwork, "{", "{gidView: false, ", 1))
	got := strings.Join(hook.Args(state.Pools[0].Grant(api.AccessVerbs).Task), " ")
	if want := "rdma-hook --memlock=0 --range=172.16.0.0/24,10.0.0.0/18 --no-gid-view --parent=eth0 "; !strings.HasPrefix(got, want) {
		t.Error(got)
	}
}
