// Package plan foresees what "helm upgrade" would do to the pools, and to the pods that hold them. Each node's driver
// resolves the new config on its own host, and applies nothing.
package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/util/workqueue"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/pkg/config"
)

// Plan is what an upgrade would do. Its JSON is a stable format.
type Plan struct {
	OldMode string `json:"oldMode"`
	Mode    string `json:"mode"`
	// Errors say why Helm or the driver would refuse the values.
	Errors   []string        `json:"errors"`
	Changes  []ChangeOnNodes `json:"changes"`
	Stranded []Stranded      `json:"stranded"`
	// Unknown are the nodes that could not be asked, and Unchanged those that would keep their pools as they are.
	Unknown   []Unknown `json:"unknown"`
	Unchanged []string  `json:"unchanged"`
}

// ChangeOnNodes is a change, and all nodes that it would happen on.
type ChangeOnNodes struct {
	Change
	Nodes []string `json:"nodes"`
}

// Stranded is a running pod that could not restart.
type Stranded struct {
	Namespace string `json:"namespace"`
	Pod       string `json:"pod"`
	Node      string `json:"node"`
	Pool      string `json:"pool"`
	Cause     string `json:"cause"`
}

// Unknown is some nodes that could not be asked, for one cause.
type Unknown struct {
	Cause string   `json:"cause"`
	Nodes []string `json:"nodes"`
}

// planner makes one plan. Nothing changes it while the nodes are asked.
type planner struct {
	client *cluster.Client
	view   *cluster.View
	values *Values
	config []byte
	// drivers are those of the release, by node. elsewhere has the nodes of other releases.
	drivers   map[string][]cluster.Driver
	elsewhere sets.Set[string]
	// pools are the entries of the config, or nil if this program cannot parse it. The drivers have the last word on that.
	pools           []api.Pool
	legacyReadsNode bool
	// services are the ranges of the cluster's Services. They are read only if a pool has a network.
	services []string
	// lacksCapacity is set for a cluster whose version has no capacity layout by default.
	lacksCapacity bool
}

// Make asks the nodes of a Helm release. That may be "" if there is only one.
func Make(ctx context.Context, client *cluster.Client, release string, values *Values) (*Plan, error) {
	p := &planner{client: client, values: values}
	if err := p.readConfig(); err != nil {
		return nil, err
	}
	if err := p.readCluster(ctx, release); err != nil {
		return nil, err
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

	// No list is nil, so that JSON has no null.
	plan := &Plan{OldMode: p.oldMode(), Mode: values.Mode, Errors: []string{}, Changes: []ChangeOnNodes{}, Stranded: []Stranded{}, Unknown: []Unknown{}, Unchanged: []string{}}
	plan.Errors = append(plan.Errors, p.chartErrors()...)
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
	for _, holder := range p.view.Holders {
		if o := accepting[holder.Node]; o != nil && holder.Pod != "" {
			plan.addHolder(holder, o.strands(holder), values)
			for _, change := range p.remappings(o.before.first().Pool(holder.Pool)) {
				plan.addChange(holder.Node, change)
			}
		}
	}
	slices.SortStableFunc(plan.Changes, func(a, b ChangeOnNodes) int { return cmp.Compare(a.Pool, b.Pool) })
	return plan, nil
}

func (p *planner) readConfig() (err error) {
	if p.config, err = p.values.Config.file(); err != nil {
		return err
	}
	if file, err := config.Parse("config", p.config); err == nil {
		p.pools = file.Pools
	}
	p.legacyReadsNode = p.values.Legacy.WatchNode || slices.ContainsFunc(p.pools, func(pool api.Pool) bool { return len(pool.NodeSelector) > 0 })
	return nil
}

func (p *planner) readCluster(ctx context.Context, release string) (err error) {
	if p.view, err = p.client.Read(ctx, cluster.Scope{EveryPod: true}); err != nil {
		return err
	}
	if !p.view.SeesAll() {
		return errors.New("your rights do not show all nodes, and who holds their pools")
	}
	if server, err := p.client.Discovery().ServerVersion(); err == nil {
		parsed, err := version.ParseGeneric(server.GitVersion)
		p.lacksCapacity = err == nil && parsed.LessThan(version.MajorMinor(1, 36))
	}
	if slices.ContainsFunc(p.pools, hasNetwork) {
		if p.services, err = p.client.ServiceRanges(ctx); err != nil {
			return err
		}
	}
	all, _, err := p.client.Drivers(ctx, "")
	if err != nil {
		return err
	}
	return p.chooseRelease(all, release)
}

// chooseRelease takes a release as NAME or NAMESPACE/NAME.
func (p *planner) chooseRelease(all []cluster.Driver, release string) error {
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
		return errors.New(`no driver runs that could be asked; before the first install, run "legacy-plugin inspect --config-file values.yaml" on a node`)
	case len(chosen) != 1:
		return fmt.Errorf("--release: name one of %s", strings.Join(sets.List(found), ", "))
	default:
		return nil
	}
}

// nodes returns those that have the driver, should have it, or would get it.
func (p *planner) nodes() (names []string) {
	inUse := sets.New[string]()
	for _, holder := range p.view.Holders {
		inUse.Insert(holder.Node)
	}
	for _, name := range slices.Sorted(maps.Keys(p.view.Nodes)) {
		expected := inUse.Has(name) || p.values.placesDriverOn(p.view.Nodes[name], false)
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
		return modeBoth
	}
	return sets.List(plugins)[0]
}

// chartErrors returns those of the chart's refusals that a rename or a new mode runs into. Helm itself finds the others.
func (p *planner) chartErrors() (errs []string) {
	if p.oldMode() == cluster.Legacy && p.values.Mode == cluster.DRA {
		errs = append(errs, "Helm would refuse to go from mode legacy straight to dra, which is the default; set mode to legacy, or to both first")
	}
	hasHook := p.values.CDI.Hook && (p.values.Mode == cluster.DRA || p.values.CDI.Enabled)
	if !hasHook && slices.ContainsFunc(p.pools, hasNetwork) {
		errs = append(errs, "Helm would refuse a pool with network; set cdi.hook, and in the modes legacy and both also cdi.enabled")
	}
	check := func(key string, names []string) {
		for _, name := range names {
			if p.pools != nil && !slices.ContainsFunc(p.pools, func(pool api.Pool) bool { return pool.Name() == name }) {
				errs = append(errs, fmt.Sprintf("Helm would refuse %s: the config has no pool %q; rename or remove that key too", key, name))
			}
		}
	}
	check("allowedNamespaces", slices.Sorted(maps.Keys(p.values.AllowedNamespaces)))
	check("dra.deviceClassNames", slices.Sorted(maps.Keys(p.values.DRA.DeviceClassNames)))
	return errs
}

func (p *Plan) addUnknown(node, cause string) {
	i := slices.IndexFunc(p.Unknown, func(u Unknown) bool { return u.Cause == cause })
	if i < 0 {
		i = len(p.Unknown)
		p.Unknown = append(p.Unknown, Unknown{Cause: cause})
	}
	p.Unknown[i].Nodes = append(p.Unknown[i].Nodes, node)
}

// addRefusal takes the driver's error, which has one mistake on a line.
func (p *Plan) addRefusal(refusal string) {
	for line := range strings.SplitSeq(refusal, "\n") {
		if message := "the driver would refuse the config: " + line; !slices.Contains(p.Errors, message) {
			p.Errors = append(p.Errors, message)
		}
	}
}

func (p *Plan) addOutlook(node string, o *outlook) {
	changes := o.changes()
	for _, change := range changes {
		p.addChange(node, change)
	}
	if o.gap != nil {
		p.addUnknown(node, o.gap.Error())
	} else if !slices.ContainsFunc(changes, func(c Change) bool { return c.Kind != warning }) {
		p.Unchanged = append(p.Unchanged, node)
	}
}

func (p *Plan) addChange(node string, change Change) {
	i := slices.IndexFunc(p.Changes, func(c ChangeOnNodes) bool { return c.Change == change })
	if i < 0 {
		i = len(p.Changes)
		p.Changes = append(p.Changes, ChangeOnNodes{Change: change})
	}
	if !slices.Contains(p.Changes[i].Nodes, node) {
		p.Changes[i].Nodes = append(p.Changes[i].Nodes, node)
	}
}

// addHolder takes the cause for which a holder could not restart, which is "" if it could.
func (p *Plan) addHolder(holder cluster.Holder, cause string, values *Values) {
	stranded := Stranded{holder.Namespace, holder.Pod, holder.Node, holder.Pool, cause}
	// Holders are sorted, so a pod's claims of one pool follow each other.
	if cause != "" && (len(p.Stranded) == 0 || p.Stranded[len(p.Stranded)-1] != stranded) {
		p.Stranded = append(p.Stranded, stranded)
	}
	if allowed, isClosed := values.AllowedNamespaces[holder.Pool]; isClosed && !slices.Contains(allowed, holder.Namespace) {
		p.addChange(holder.Node, Change{holder.Pool, warning, "allowedNamespaces lacks " + holder.Namespace + ": its pods stay, and new ones are refused"})
	}
}
