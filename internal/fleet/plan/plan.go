// Package plan foresees what "helm upgrade" would do to the pools, and to the pods that hold them. Helm's library renders
// the chart of this program's version. Each node's driver then resolves the new config on its own host, and applies nothing.
package plan

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/engine"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/util/workqueue"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/pkg/config"
)

// ReleaseError says that the caller has not named exactly one Helm release.
type ReleaseError struct{ Found []string }

func (e *ReleaseError) Error() string { return "name one of " + strings.Join(e.Found, ", ") }

// planner makes one plan. Nothing changes it while the nodes are asked.
type planner struct {
	client *cluster.Client
	view   *cluster.View
	// installed is what the upgrade would install.
	installed *installation
	// drivers are those of the Helm release, by node. elsewhere has the nodes of other releases.
	drivers   map[string][]cluster.Driver
	elsewhere sets.Set[string]
	// pools are the entries of the config, or nil if this program cannot parse it. The drivers have the last word on that.
	pools []api.Pool
	// services are the ranges of the cluster's Services. They are read only if a pool has a network.
	services []string
	// lacksCapacity is set for a cluster whose version has no capacity layout by default.
	lacksCapacity bool
}

// Make asks the nodes of a Helm release. That may be "" if there is only one.
func Make(ctx context.Context, client *cluster.Client, release string, values *Values) (*Plan, error) {
	p := &planner{client: client}
	if err := p.prepare(ctx, release, values); err != nil {
		return nil, err
	}
	// No list is nil, so that JSON has no null.
	plan := &Plan{Errors: []string{}, Changes: []ChangeOnNodes{}, Stranded: []Stranded{}, Unknown: []Unknown{}, Unchanged: []string{}}
	plan.OldMode = p.oldMode()
	// Values that Helm refuses leave the mode as it is.
	plan.Mode = cmp.Or(p.installed.Mode, plan.OldMode)
	if p.installed.refusal != "" {
		plan.Errors = append(plan.Errors, "Helm would refuse the values: "+p.installed.refusal)
		return plan, nil
	}

	nodes := p.nodes()
	outlooks := make([]*outlook, len(nodes))
	failures := make([]error, len(nodes))
	workqueue.ParallelizeUntil(ctx, cluster.NodesAskedAtOnce, len(nodes), func(i int) {
		outlooks[i], failures[i] = p.askNode(ctx, nodes[i])
	})
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}

	accepting := map[string]*outlook{}
	for i, node := range nodes {
		switch {
		case failures[i] != nil:
			plan.addUnknown(node, failures[i].Error())
		case outlooks[i].refusal() != "":
			plan.addRefusal(outlooks[i].refusal())
		default:
			plan.addOutlook(node, outlooks[i])
			accepting[node] = outlooks[i]
		}
	}
	p.addHolders(plan, accepting)
	slices.SortStableFunc(plan.Changes, func(a, b ChangeOnNodes) int { return cmp.Compare(a.Pool, b.Pool) })
	return plan, nil
}

// addHolders adds what would happen to the pods on the nodes whose drivers accept the config.
func (p *planner) addHolders(plan *Plan, accepting map[string]*outlook) {
	type poolOnNode struct{ pool, node string }
	inUse := sets.New[poolOnNode]()
	for _, holder := range p.view.Holders {
		o := accepting[holder.Node]
		if o == nil || holder.Pod == "" {
			continue
		}
		plan.addHolder(holder, o.strands(holder), p.installed.AllowedNamespaces)
		if inUse.Has(poolOnNode{holder.Pool, holder.Node}) {
			continue
		}
		inUse.Insert(poolOnNode{holder.Pool, holder.Node})
		for _, change := range p.remappings(o.before.first().Pool(holder.Pool)) {
			plan.addChange(holder.Node, change)
		}
	}
}

// prepare reads the cluster, and renders the chart for it.
func (p *planner) prepare(ctx context.Context, release string, values *Values) (err error) {
	if p.view, err = p.client.Read(ctx, cluster.Scope{EveryPod: true}); err != nil {
		return err
	}
	if !p.view.SeesAll() {
		return errors.New("your rights do not show all nodes, and who holds their pools")
	}
	if release, err = p.chooseRelease(ctx, release); err != nil {
		return err
	}
	capabilities, err := capabilitiesOf(p.client.Discovery())
	if err != nil {
		return err
	}
	// Helm has parsed the same text.
	p.lacksCapacity = version.MustParseGeneric(capabilities.KubeVersion.Version).LessThan(version.MajorMinor(1, 36))
	if p.installed, err = render(ctx, engine.New(p.client.Config), capabilities, release, values); err != nil {
		return err
	}
	if file, err := config.Parse("config", p.installed.config); err == nil {
		p.pools = file.Pools
	}
	if slices.ContainsFunc(p.pools, hasNetwork) {
		p.services, err = p.client.ServiceRanges(ctx)
	}
	return err
}

// chooseRelease takes a Helm release as NAME or NAMESPACE/NAME, and returns it in the second form.
func (p *planner) chooseRelease(ctx context.Context, release string) (string, error) {
	all, _, err := p.client.Drivers(ctx, "")
	if err != nil {
		return "", err
	}
	found := sets.New[string]()
	chosen := sets.New[string]()
	p.elsewhere = sets.New[string]()
	var drivers []cluster.Driver
	for _, d := range all {
		found.Insert(d.Release())
		if release == "" || d.Release() == release || strings.HasSuffix(d.Release(), "/"+release) {
			chosen.Insert(d.Release())
			drivers = append(drivers, d)
		} else {
			p.elsewhere.Insert(d.Spec.NodeName)
		}
	}
	p.drivers = cluster.ByNode(drivers)
	switch {
	case len(all) == 0:
		return "", errors.New(`no driver runs that could be asked; before the first install, run "legacy-plugin inspect --config-file values.yaml" on a node`)
	case len(chosen) != 1:
		return "", &ReleaseError{Found: sets.List(found)}
	default:
		return drivers[0].Release(), nil
	}
}

// nodes returns those that have the driver, should have it, or would get it.
func (p *planner) nodes() (names []string) {
	inUse := sets.New[string]()
	for _, holder := range p.view.Holders {
		inUse.Insert(holder.Node)
	}
	for _, name := range slices.Sorted(maps.Keys(p.view.Nodes)) {
		expected := inUse.Has(name) || p.installed.placesDriverOn(p.view.Nodes[name], false)
		if len(p.drivers[name]) > 0 || expected && !p.elsewhere.Has(name) {
			names = append(names, name)
		}
	}
	return names
}

func (p *planner) oldMode() string {
	plugins := sets.New[string]()
	for _, drivers := range p.drivers {
		for _, d := range drivers {
			plugins.Insert(d.Plugin())
		}
	}
	if len(plugins) > 1 {
		return "both"
	}
	return sets.List(plugins)[0]
}
