package diagnosis_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/pkg/config"
	"github.com/rdma-shared/rdma-shared-driver/pkg/diagnosis"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/shapes"
)

// surroundings are those of a node with one rail. Lists have spaces between their items.
type surroundings struct {
	// rail is the address of eth0, and routes are the destinations that it reaches through the gateway.
	rail, routes, gateway string
	// others are the addresses of another netdev, and otherRoutes the destinations over it.
	others, otherRoutes string
	// second is another address of eth0.
	second                        string
	services, podNetworks, server string
}

func prefixes(list string) (all []netip.Prefix) {
	for text := range strings.FieldsSeq(list) {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

func parsePools(t *testing.T, pools ...string) *config.File {
	t.Helper()
	file, err := config.Parse("c", []byte("configList: [{"+strings.Join(pools, "}, {")+"}]"))
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func (s surroundings) resolve(t *testing.T, pools ...string) *pool.State {
	h := fakehost.New(t)
	h.Add(shapes.RoCE("mlx5_0", "", "eth0"))
	h.SetAddresses("eth0", s.rail, s.second)
	for to := range strings.FieldsSeq(s.routes) {
		h.SetRoute(s.rail, to, s.gateway)
	}
	scanned := host.Scan(h.Root)
	scanned.Addresses = scanned.HCAs[0].Addresses
	for _, address := range prefixes(s.others) {
		scanned.Addresses = append(scanned.Addresses, host.Address{Netdev: "other", Prefix: address})
	}
	scanned.OtherRoutes = prefixes(s.otherRoutes)
	scanned.APIServer, _ = netip.ParseAddr(s.server)
	return diagnose(parsePools(t, pools...), scanned, &pool.Node{Services: prefixes(s.services), PodNetworks: prefixes(s.podNetworks)})
}

func poolWith(name, hosts, pods string) string {
	return fmt.Sprintf("resourceName: %s, rdmaHcaMax: 8, network: {addresses: [{hosts: %s, pods: %s}]}", name, hosts, pods)
}

func messageOf(state *pool.State, reason string) string {
	found, _ := problem.Find(state.Problems, reason)
	return found.Message
}

func TestARangeThatOverlapsAnotherNetwork(t *testing.T) {
	const (
		rail     = "192.168.1.7/24"
		gateway  = "192.168.1.1"
		kubeadm  = "10.96.0.0/12"
		services = "the cluster's Services " + kubeadm
	)
	wide := poolWith("a", "192.168.0.0/16", "10.64.0.0/10")
	flat := poolWith("a", "10.1.0.0/24", "10.1.64.0/18")
	for name, test := range map[string]struct {
		pool string
		surroundings
		// overlaps is what the problem names, and covered is set if the pool must offer nothing.
		overlaps string
		covered  bool
	}{
		"the manual's range":      {poolWith("a", "192.168.0.0/21", "198.18.0.0/15"), surroundings{rail: rail, routes: "0.0.0.0/0", gateway: gateway, services: kubeadm, podNetworks: "192.168.4.0/24"}, "", false},
		"routes that stay clear":  {wide, surroundings{rail: rail, routes: "192.168.2.0/24 10.0.0.0/8", gateway: gateway, services: kubeadm, server: "10.96.0.1"}, services, false},
		"a parent with a /16":     {wide, surroundings{rail: "192.168.1.7/16", services: kubeadm}, services, true},
		"a route to a /16":        {wide, surroundings{rail: rail, routes: "192.168.0.0/16", gateway: gateway, services: kubeadm}, services, true},
		"the default route":       {wide, surroundings{rail: rail, routes: "0.0.0.0/0", gateway: gateway, services: kubeadm}, services, true},
		"a subnet among them":     {wide, surroundings{rail: "192.168.130.7/24", services: "fd00::/108 " + kubeadm}, services, true},
		"a driver with no token":  {wide, surroundings{rail: "192.168.1.7/16", server: "10.96.0.1"}, "the API server's address 10.96.0.1", true},
		"the pod network":         {wide, surroundings{rail: rail, podNetworks: "10.64.64.0/24"}, "the node's pod network 10.64.64.0/24", true},
		"a CNI's route":           {wide, surroundings{rail: rail, otherRoutes: "0.0.0.0/0 10.0.0.0/8 10.64.0.0/10 10.64.65.0/26"}, "the node's route to 10.64.65.0/26", true},
		"another netdev":          {wide, surroundings{rail: rail, others: "10.70.0.5/24", otherRoutes: "10.70.0.0/24"}, "the node's 10.70.0.5/24 on other", false},
		"a netdev around it":      {wide, surroundings{rail: rail, others: "10.0.0.5/8"}, "the node's 10.0.0.5/8 on other", true},
		"the node among its pods": {wide, surroundings{rail: rail, second: "10.64.127.254/18"}, "", false},
		"and in its own block":    {wide, surroundings{rail: rail, second: "10.64.65.200/18"}, "the node's 10.64.65.200/18 on eth0", true},
		"a flat fabric":           {flat, surroundings{rail: "10.1.0.7/8", others: "10.2.0.7/8", services: kubeadm, server: "10.1.0.2"}, "", false},
		"a host among flat pods":  {flat, surroundings{rail: "10.1.0.7/16", others: "10.1.64.9/16"}, "the node's 10.1.64.9/16 on other", true},
	} {
		t.Run(name, func(t *testing.T) {
			state := test.resolve(t, test.pool)
			_, named, _ := strings.Cut(messageOf(state, problem.RangeOverlap), ", which overlaps ")
			if named != test.overlaps {
				t.Errorf("the problem names %q, and should name %q", named, test.overlaps)
			}
			p := state.Pools[0]
			if (p.Shares() == 0) != test.covered || test.covered && !strings.HasSuffix(diagnosis.WhyEmpty(state.Host, &p), "would cut it off from "+test.overlaps) {
				t.Errorf("the pool has %d shares: %s", p.Shares(), p.Empty)
			}
			if avoid := p.Grant(api.AccessVerbs).Task.Avoid; test.overlaps != "" && len(avoid) != 1 {
				t.Errorf("the hook is told to avoid %v", avoid)
			}
		})
	}
}

func TestABlockThatIsTooShort(t *testing.T) {
	for rail, want := range map[string]string{
		"172.17.1.14/24": "",
		"172.17.1.15/24": "pool rdma/a has 8 shares, but the block 172.17.1.248/29 of mlx5_0 holds only 6 pods: a gateway or an end of the subnet takes 172.17.1.254, 172.17.1.255",
	} {
		state := surroundings{rail: rail, routes: "0.0.0.0/0 10.0.0.0/8", gateway: "172.17.1.254"}.resolve(t, poolWith("a", "172.17.1.0/28", "172.17.1.128/25"))
		if got := messageOf(state, problem.BlockShort); got != want {
			t.Errorf("%s: %q", rail, got)
		}
	}
}

func TestPoolsThatDisagree(t *testing.T) {
	first := poolWith("a", "192.168.1.0/24", "198.18.0.0/20") + ", dscp: 26, env: {A: one}"
	for second, want := range map[string]string{
		poolWith("b", "192.168.1.0/24", "198.18.0.0/20") + ", env: {NCCL_IB_TC: 106, B: two}": "",
		poolWith("b", "192.168.1.0/24", "198.19.0.0/20"):                                      "on eth0 one macvlan in 198.19.0.112/28 (rdma/a gives one macvlan in 198.18.0.112/28)",

		"resourceName: b, rdmaHcaMax: 8, env: {A: two}":                       `pool rdma/b gives A "two" (rdma/a gives "one")`,
		"resourceName: b, rdmaHcaMax: 8, dscp: 24":                            `NCCL_IB_TC "98" (rdma/a gives "106")`,
		"resourceName: b, rdmaHcaMax: 8, dscp: 24, nodeSelector: {not: here}": "",
		"resourceName: b, rdmaHcaMax: 8, dscp: 24, devices: [none]":           "",
	} {
		got := messageOf(surroundings{rail: "192.168.1.7/24"}.resolve(t, first, second), problem.PoolsDisagree)
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s: %q", second, got)
		}
	}
}
