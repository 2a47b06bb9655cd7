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
	// errNoOverlaps is the answer of a driver of commit 69bba5f to the flags that name the cluster's networks.
	errNoOverlaps = errors.New("a range of a network overlaps the cluster's Services or pod network, " +
		"and the driver there is too old to tell whether that does harm; see CHANGELOG.md")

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
	// unforeseen says what the node's driver could not foresee. It is nil if the outlook is whole.
	unforeseen error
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
		if planned, stays := p.installed.driver(cluster.Legacy); stays && d.UsesCDI() && planned.UsesCDI() && d.Plugin() == cluster.Legacy {
			o.legacyCDI = true
		}
	}
	if !p.installed.placesDriverOn(p.view.Nodes[node], true) {
		return o, nil
	}
	flaps := flapFlags(o.before.first())
	networks := p.networkFlags(node)
	for _, planned := range p.installed.drivers {
		r, err := p.inspect(ctx, drivers[0], planned, slices.Concat(flaps, networks))
		if errors.Is(err, errNoOverlaps) {
			o.unforeseen = err
			networks = nil
			r, err = p.inspect(ctx, drivers[0], planned, flaps)
		}
		if err != nil {
			return nil, err
		}
		if planned.Plugin() == cluster.DRA {
			p.setDRAAccess(r)
		}
		o.after[planned.Plugin()] = r
		o.judgeHook(r, hookDirFor(drivers[0], planned) != "")
	}
	return o, nil
}

// inspect has a running driver show what a planned one would make of the node. That changes nothing. Each driver's
// image has both plugins.
func (p *planner) inspect(ctx context.Context, d, planned cluster.Driver, flags []string) (*report.Report, error) {
	node := d.Spec.NodeName
	command := []string{"/bin/legacy-plugin", fmt.Sprint("--use-cdi=", planned.UsesCDI())}
	if planned.Plugin() == cluster.DRA {
		command = []string{"/bin/kubelet-plugin", "--layout=" + p.layout(d, planned), "--max-slots=" + planned.Arg("--max-slots")}
	}
	var cordon []string
	if !planned.IgnoresCordon() {
		for _, entry := range p.view.Cordons[node] {
			cordon = append(cordon, entry.HCA)
		}
	}
	command = append(command, "inspect", "-o=json", "--config-file=/dev/stdin", "--hook-dir="+hookDirFor(d, planned),
		"--node-labels="+labels.Set(p.view.Nodes[node].Labels).String(), "--node-cordon="+strings.Join(cordon, ","))
	command = append(command, flags...)
	text, allowed, err := p.client.RunInDriver(ctx, d, command, p.installed.config)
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
func (p *planner) layout(d, planned cluster.Driver) string {
	if layout := planned.Arg("--layout"); layout != "auto" {
		return layout
	}
	hasSlots := p.lacksCapacity
	for _, pool := range p.view.Pools() {
		offer := p.view.Offer(pool, d.Spec.NodeName, cluster.DRA)
		if offer != nil && len(offer.Devices) > 0 && d.Arg("--layout") == "auto" {
			hasSlots = slices.ContainsFunc(offer.Devices, func(d cluster.Device) bool { return strings.HasPrefix(d.Name, allocation.SlotPrefix) })
		}
	}
	if hasSlots {
		return "slots"
	}
	return "capacity"
}
