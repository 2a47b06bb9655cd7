package pool

import (
	"maps"
	"slices"
	"strconv"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/pkg/hooktask"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
)

// trafficClassVariables are those of NCCL, UCX, NVSHMEM and Mooncake.
var trafficClassVariables = []string{"NCCL_IB_TC", "UCX_IB_TRAFFIC_CLASS", "NVSHMEM_IB_TRAFFIC_CLASS", "MC_IB_TC"}

// familyVariables are those of NCCL and NVSHMEM, which look only for an IPv4 GID unless they are told otherwise.
var familyVariables = []string{"NCCL_IB_ADDR_FAMILY", "NVSHMEM_IB_ADDR_FAMILY"}

// Grant is all that a container gets from a share. Both front ends hand it out, and the report shows it.
type Grant struct {
	Nodes []host.Node
	Env   map[string]string
	// Task is for the hook, which only CDI can name.
	Task hooktask.Task
}

// Grant returns what a new container gets, at the narrower of access and the pool's own.
func (p *Pool) Grant(access api.Access) Grant {
	hcas := p.grantedHCAs()
	return Grant{Nodes: nodesOf(hcas, p.Access.Narrow(access)), Env: p.Variables(), Task: p.task(hcas)}
}

// grantedHCAs leaves out the members whose parent is down, so that one bad cable keeps no pod from starting. If that
// would leave none, all stay: containers of running pods can then restart, and the hook stops those of new pods.
func (p *Pool) grantedHCAs() []*host.HCA {
	up := slices.DeleteFunc(slices.Clone(p.HCAs), func(hca *host.HCA) bool { return p.DownParent(hca) != "" })
	if len(up) == 0 {
		return p.HCAs
	}
	return up
}

// nodesOf returns each device node once.
func nodesOf(hcas []*host.HCA, access api.Access) (nodes []host.Node) {
	seen := map[string]bool{}
	for _, hca := range hcas {
		for _, node := range hca.Nodes {
			if access.Narrow(node.Access) == node.Access && !seen[node.Path] {
				seen[node.Path] = true
				nodes = append(nodes, node)
			}
		}
	}
	return nodes
}

// Variables returns those that a share gives, or nil if there is none.
func (p *Pool) Variables() map[string]string {
	if p.DSCP == nil && !p.Network.IsIPv6() {
		return p.Env
	}
	variables := map[string]string{}
	if p.DSCP != nil {
		// The two low bits of the traffic class are ECN's, and 2 says that the sender reacts to it.
		class := strconv.Itoa(4**p.DSCP + 2)
		for _, name := range trafficClassVariables {
			variables[name] = class
		}
	}
	if p.Network.IsIPv6() {
		for _, name := range familyVariables {
			variables[name] = "AF_INET6"
		}
	}
	maps.Copy(variables, p.Env)
	return variables
}

func (p *Pool) task(hcas []*host.HCA) hooktask.Task {
	task := hooktask.Task{Memlock: p.memlockBytes(), Rails: p.hookRails(hcas)}
	if len(task.Rails) == 0 {
		return task
	}
	task.NoGIDView = !p.Network.GIDView
	// A range can hold a CNI's route to each of thousands of nodes, which would be too many arguments.
	const mostAvoided = 32
	for _, other := range p.OtherNetworks[:min(len(p.OtherNetworks), mostAvoided)] {
		task.Avoid = append(task.Avoid, other.Prefix)
	}
	for _, entry := range p.Ranges() {
		if !slices.ContainsFunc(task.Rails, func(rail hooktask.Rail) bool { return rail.Range == entry }) {
			task.OtherRanges = append(task.OtherRanges, entry)
		}
	}
	return task
}

func (p *Pool) memlockBytes() uint64 {
	switch p.Memlock {
	case api.MemlockInherit:
		return 0
	case api.MemlockUnlimited:
		return hooktask.Unlimited
	default:
		return uint64(p.Memlock)
	}
}

// hookRails has one rail for the HCAs below one bond.
func (p *Pool) hookRails(hcas []*host.HCA) (rails []hooktask.Rail) {
	for _, rail := range p.railsOf(hcas) {
		i := slices.IndexFunc(rails, func(earlier hooktask.Rail) bool { return earlier.Parent == rail.Parent.Netdev })
		if i >= 0 {
			rails[i].HCAs = append(rails[i].HCAs, rail.HCA)
			continue
		}
		rails = append(rails, hooktask.Rail{
			Parent:  rail.Parent.Netdev,
			Type:    string(p.Network.Type),
			Address: rail.Parent.Prefix,
			Range:   rail.Range,
			HCAs:    []string{rail.HCA},
		})
	}
	return rails
}
