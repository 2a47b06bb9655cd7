package plan

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/rdma-shared/rdma-shared-driver/internal/allocation"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
)

var (
	errNoDriver  = errors.New("no driver runs there to be asked")
	errMayNotAsk = errors.New("you may not ask the driver there")
	// errNoOverlaps is the answer of a driver of the last release to the flags that name the cluster's networks.
	errNoOverlaps = errors.New("a range of a network overlaps the cluster's Services or pod network, " +
		"and the driver there is of the last release, which cannot tell whether that does harm; see CHANGELOG.md")

	unknownNetworkFlag = regexp.MustCompile(`flag provided but not defined: -(services|pod-network)\b`)

	// placeInConfig starts the driver's messages about its config file, whose lines are not those of the values.
	placeInConfig = regexp.MustCompile(`(?m)^(/dev/stdin|\S+/config\.json): (line \d+: )?`)
)

// reports are those of one node, by plugin. A plugin that does not run there has none.
type reports map[string]*report.Report

// first returns DRA's report, or else the legacy plugin's, or else an empty one.
func (r reports) first() *report.Report {
	for _, plugin := range []string{cluster.DRA, cluster.Legacy} {
		if r[plugin] != nil {
			return r[plugin]
		}
	}
	return &report.Report{}
}

// outlook is a node before and after the upgrade.
type outlook struct {
	before, after reports
	// legacyCDI is set if the legacy plugin's pods have their devices through a CDI file that it goes on writing.
	legacyCDI bool
	// gap says what the node's driver could not foresee. It is nil if the outlook is whole.
	gap error
}

// askNode has a node's drivers resolve the new config.
func (p *planner) askNode(ctx context.Context, node string) (*outlook, error) {
	drivers := p.drivers[node]
	if len(drivers) == 0 {
		return nil, errNoDriver
	}
	o := &outlook{before: reports{}, after: reports{}}
	for _, d := range drivers {
		// Of two pods in a rollout, the newer comes first.
		if o.before[d.Plugin()] != nil {
			continue
		}
		r, err := p.client.Report(ctx, d)
		if err != nil {
			return nil, err
		}
		if r == nil {
			return nil, errMayNotAsk
		}
		o.before[d.Plugin()] = r
		o.legacyCDI = o.legacyCDI || d.HasArg("--use-cdi=true") && p.values.CDI.Enabled
	}
	if !p.values.placesDriverOn(p.view.Nodes[node], true) {
		return o, nil
	}
	for _, plugin := range p.values.plugins() {
		flaps := flapFlags(o.before.first())
		r, err := p.inspect(ctx, drivers[0], plugin, slices.Concat(flaps, p.networkFlags(node)))
		if errors.Is(err, errNoOverlaps) {
			o.gap = err
			r, err = p.inspect(ctx, drivers[0], plugin, flaps)
		}
		if err != nil {
			return nil, err
		}
		if plugin == cluster.DRA {
			p.setDRAAccess(r)
		}
		o.after[plugin] = r
	}
	return o, nil
}

// inspect runs the subcommand of that name, which changes nothing. Each driver's image has both plugins.
func (p *planner) inspect(ctx context.Context, d cluster.Driver, plugin string, flags []string) (*report.Report, error) {
	node := d.Spec.NodeName
	command := []string{"/bin/legacy-plugin", fmt.Sprint("--use-cdi=", p.values.CDI.Enabled)}
	if plugin == cluster.DRA {
		command = []string{"/bin/kubelet-plugin", "--layout=" + p.layout(d), fmt.Sprint("--max-slots=", p.values.DRA.MaxSlots)}
	}
	var cordon []string
	if plugin == cluster.DRA || p.legacyReadsNode {
		for _, entry := range p.view.Cordons[node] {
			cordon = append(cordon, entry.HCA)
		}
	}
	command = append(command, "inspect", "-o=json", "--config-file=/dev/stdin",
		"--node-labels="+labels.Set(p.view.Nodes[node].Labels).String(), "--node-cordon="+strings.Join(cordon, ","))
	command = append(command, flags...)
	text, allowed, err := p.client.RunInDriver(ctx, d, command, p.config)
	// For a bad config or an empty pool, inspect prints its report and then fails.
	r, unreadable := report.ParseJSON(text)
	switch {
	case unreadable == nil:
		return r, nil
	case err != nil && unknownNetworkFlag.MatchString(err.Error()):
		return nil, errNoOverlaps
	case err != nil:
		return nil, err
	case !allowed:
		return nil, errMayNotAsk
	default:
		return nil, fmt.Errorf("read the answer of %s/%s: %w", d.Namespace, d.Name, unreadable)
	}
}

// flapFlags pass on what only the running driver has counted, so that a new maxFlaps is judged as it will be.
func flapFlags(running *report.Report) (flags []string) {
	for _, hca := range running.HCAs {
		for _, port := range hca.Ports {
			if port.Flaps > 0 {
				flags = append(flags, fmt.Sprintf("--flaps=%s:%d=%d", hca.Name, port.Number, port.Flaps))
			}
		}
	}
	return flags
}

// layout settles "auto", which inspect cannot, since it writes no slice. A running driver has settled it already.
func (p *planner) layout(d cluster.Driver) string {
	if p.values.DRA.Layout != "auto" {
		return p.values.DRA.Layout
	}
	hasSlots := p.lacksCapacity
	for _, pool := range p.view.Pools() {
		offer := p.view.Offer(pool, d.Spec.NodeName, cluster.DRA)
		if offer != nil && len(offer.Devices) > 0 && d.HasArg("--layout=auto") {
			hasSlots = slices.ContainsFunc(offer.Devices, func(d cluster.Device) bool { return strings.HasPrefix(d.Name, allocation.SlotPrefix) })
		}
	}
	if hasSlots {
		return "slots"
	}
	return "capacity"
}
