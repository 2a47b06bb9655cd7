package check

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
)

// node is one that takes part.
type node struct {
	name string
	// borrowed is set for a node that is only a partner, and gets no verdict. It can stand for so many others.
	borrowed  bool
	standsFor int
	// offer is that of the plugin that the pod will use, or nil.
	offer *cluster.Offer
	// obstacle says why the node has no pod to run trials in.
	obstacle string

	// These are from the driver's report. Without one, the ports are those that the pod has.
	hasReport, hasNetwork bool
	ports                 []*port
	// missingReport says why there is no report, though the user may ask for one.
	missingReport string
	// hidesGIDs is set if the pod sees no GID, though the node may have some.
	hidesGIDs bool

	// podName is also that of the claim. It is set before either is created.
	podName string
	address netip.Addr
}

// node returns that of a name, which must take part.
func (c *checker) node(name string) *node {
	i, _ := slices.BinarySearchFunc(c.nodes, name, func(n *node, name string) int { return strings.Compare(n.name, name) })
	return c.nodes[i]
}

func (c *checker) chooseNodes(view *cluster.View) error {
	offering := map[string]*node{}
	for _, offer := range view.Offers {
		// In mode both, "limits" go to the legacy plugin, whose offer comes last. Most jobs ask that way.
		if offer.Pool == c.Pool && (offering[offer.Node] == nil || offer.Free() > 0) {
			offering[offer.Node] = &node{name: offer.Node, offer: offer, obstacle: obstacleTo(offer, view.Nodes[offer.Node])}
		}
	}
	if len(offering) == 0 {
		return fmt.Errorf(`no node that you can see offers %s; "kubectl rdma status" shows what they offer`, c.Pool)
	}
	names := slices.Sorted(maps.Keys(offering))
	chosen, err := c.narrow(view, names)
	if err != nil {
		return err
	}
	for _, name := range chosen {
		n := offering[name]
		if n == nil {
			n = &node{name: name, obstacle: "the node does not offer the pool: see that the driver runs there, and the pool's nodeSelector"}
		}
		c.nodes = append(c.nodes, n)
	}
	if len(chosen) == 1 || c.WithPartners {
		c.borrowPartners(offering)
	}
	slices.SortFunc(c.nodes, func(a, b *node) int { return strings.Compare(a.name, b.name) })
	return nil
}

// narrow returns the nodes that the user has asked for, whether they offer the pool or not.
func (c *checker) narrow(view *cluster.View, offering []string) ([]string, error) {
	chosen := slices.Compact(slices.Sorted(slices.Values(c.Nodes)))
	for _, name := range chosen {
		if view.SeesNodes && view.Nodes[name] == nil {
			return nil, fmt.Errorf(`%s: there is no node %q; "kubectl get nodes" lists them`, c.Names.Nodes, name)
		}
	}
	if c.Selector.Empty() && len(chosen) == 0 {
		return offering, nil
	}
	if c.Selector.Empty() {
		return chosen, nil
	}
	if len(chosen) == 0 {
		chosen = slices.Sorted(maps.Keys(view.Nodes))
	}
	chosen = slices.DeleteFunc(chosen, func(name string) bool {
		return view.Nodes[name] == nil || !c.Selector.Matches(labels.Set(view.Nodes[name].Labels))
	})
	if len(chosen) == 0 {
		return nil, fmt.Errorf(`%s: %q matches no node; "kubectl get nodes --show-labels" lists their labels`, c.Names.Selector, c.Selector)
	}
	return chosen, nil
}

// obstacleTo returns why a pod could not get a share now, or "". object is nil if the user may not read Nodes.
func obstacleTo(offer *cluster.Offer, object *corev1.Node) string {
	isAway := func(taint corev1.Taint) bool {
		return taint.Key == corev1.TaintNodeNotReady || taint.Key == corev1.TaintNodeUnreachable
	}
	switch {
	case object != nil && slices.ContainsFunc(object.Spec.Taints, isAway):
		return "the node is not ready"
	case offer.Free() > 0:
		return ""
	case offer.Shares() == 0:
		return `the pool offers no share on the node: "kubectl rdma inspect" says why`
	case !offer.Healthy():
		return `the pool is unhealthy on the node, so no pod gets it: "kubectl rdma inspect" says why`
	default:
		return `the pool is full on the node: wait for a share, or raise rdmaHcaMax; "kubectl rdma pods -A" lists who has them`
	}
}

func (c *checker) usesClaims() bool { return slices.ContainsFunc(c.nodes, (*node).usesClaim) }

// usesClaim is true for all of DRA, which serves "limits" only from Kubernetes 1.36.
func (n *node) usesClaim() bool { return n.offer != nil && n.offer.Plugin == cluster.DRA }

// askDrivers learns which ports each node's pool has. A node whose driver cannot be asked is checked all the same.
func (c *checker) askDrivers(ctx context.Context) error {
	drivers, _, err := c.client.Drivers(ctx, "")
	// A user who cannot find any driver has been told what that costs. So has one who may not ask them.
	if err != nil || len(drivers) == 0 {
		return err
	}
	byNode := map[string][]cluster.Driver{}
	for _, d := range drivers {
		byNode[d.Spec.NodeName] = append(byNode[d.Spec.NodeName], d)
	}
	each(ctx, c.nodes, func(n *node) {
		i := slices.IndexFunc(byNode[n.name], func(d cluster.Driver) bool { return n.offer != nil && d.Plugin() == n.offer.Plugin })
		if i < 0 {
			n.missingReport = "no driver runs on the node"
			return
		}
		r, err := c.client.Report(ctx, byNode[n.name][i])
		switch {
		case err != nil:
			n.missingReport = err.Error()
		case r == nil:
		case r.Pool(c.Pool).Name == "":
			n.missingReport = "it does not have the pool yet"
		default:
			n.hasReport = true
			n.hasNetwork = r.Pool(c.Pool).Network != nil
			n.ports = reportedPorts(n.name, r, r.Pool(c.Pool))
		}
	})
	c.choosePartitions()
	return context.Cause(ctx)
}
