package plan

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// The kinds of change, which docs/oncall.md explains. They are stable names.
const (
	appears   = "appears"
	goes      = "goes"
	members   = "members"
	settings  = "settings"
	empty     = "empty"
	unhealthy = "unhealthy"
	remapped  = "remapped"
	warning   = "warning"
)

// Change is one thing that the upgrade would do on a node.
type Change struct {
	// Pool is empty for a change that is about no one pool.
	Pool   string `json:"pool,omitempty"`
	Kind   string `json:"change"`
	Detail string `json:"detail"`
}

// IsHarm reports whether new pods would not get the pool.
func (c Change) IsHarm() bool { return c.Kind == empty || c.Kind == unhealthy }

// IsRemapping reports whether new pods could get the addresses of running ones.
func (c Change) IsRemapping() bool { return c.Kind == remapped }

// refusal returns why the driver would refuse the config, or "".
func (o *outlook) refusal() string {
	rejected, _ := problem.Find(o.after.first().Problems, problem.ConfigRejected)
	return placeInConfig.ReplaceAllString(rejected.Message, "")
}

// changes compares what the node offers now with what it would.
func (o *outlook) changes() []Change {
	changes := slices.Concat(compare(o.before.first(), o.after.first()), o.accessChanges())
	if len(o.after) < 2 || o.before[cluster.Legacy] == nil {
		return changes
	}
	// In mode both the legacy plugin can differ. That it leaves a perHCA pool to DRA is no news.
	for _, change := range compare(o.before[cluster.Legacy], o.after[cluster.Legacy]) {
		if !slices.Contains(changes, change) && !o.after[cluster.Legacy].Pool(change.Pool).PerHCA {
			change.Detail += " (legacy plugin)"
			changes = append(changes, change)
		}
	}
	return changes
}

func compare(before, after *report.Report) (changes []Change) {
	for _, old := range before.Pools {
		if after.Pool(old.Name).Name == "" {
			changes = append(changes, Change{old.Name, goes, whyGone(after, old.Name)})
		}
	}
	for _, next := range after.Pools {
		old := before.Pool(next.Name)
		if lacksHook(before, old.Name) {
			old.Shares = 0
		}
		changes = append(changes, comparePool(old, next, after)...)
	}
	for _, detail := range changed("periodicUpdateInterval", orNone(before.PeriodicUpdateInterval), orNone(after.PeriodicUpdateInterval)) {
		// A node that the driver leaves has no interval.
		if after.PeriodicUpdateInterval != nil {
			changes = append(changes, Change{Kind: settings, Detail: detail})
		}
	}
	return append(changes, newWarnings(before, after)...)
}

func whyGone(after *report.Report, pool string) string {
	for _, skipped := range after.Skipped {
		if skipped.Name == pool {
			return skipped.Why
		}
	}
	if len(after.Pools)+len(after.Skipped)+len(after.Problems) == 0 {
		return "the driver leaves the node"
	}
	return "the config has no such pool"
}

// comparePool takes the zero Pool for one that is new.
func comparePool(old, next report.Pool, after *report.Report) (changes []Change) {
	isNew := old.Name == ""
	add := func(kind, detail string) { changes = append(changes, Change{next.Name, kind, detail}) }
	fault, _ := after.Fault(next.Name)
	why := strings.TrimPrefix(fault.Message, "pool "+next.Name+" ")
	why = strings.TrimPrefix(why, "is empty: ")
	why = strings.TrimPrefix(why, "is unhealthy: ")
	if next.Shares == 0 {
		if isNew || old.Shares > 0 {
			add(empty, why)
		}
		return changes
	}
	if isNew {
		add(appears, fmt.Sprintf("%d shares of %s", next.Shares, wording.List(next.HCAs)))
	}
	if detail := memberChanges(old.HCAs, next.HCAs); !isNew && detail != "" {
		add(members, detail)
	}
	if detail := settingChanges(old, next); !isNew && detail != "" {
		add(settings, detail)
	}
	if !next.Healthy && (old.Healthy || old.Shares == 0) {
		add(unhealthy, why)
	}
	return changes
}

func memberChanges(old, next []string) string {
	without := func(all, some []string) []string {
		return slices.DeleteFunc(slices.Clone(all), func(hca string) bool { return slices.Contains(some, hca) })
	}
	var parts []string
	if lost := without(old, next); len(lost) > 0 {
		parts = append(parts, "loses "+wording.List(lost))
	}
	if gained := without(next, old); len(gained) > 0 {
		parts = append(parts, "gains "+wording.List(gained))
	}
	return strings.Join(parts, "; ")
}

func settingChanges(old, next report.Pool) string {
	parts := changed("shares", old.Shares, next.Shares)
	for _, change := range old.ChangesTo(next.Settings) {
		// That key has its own line, since it can change for claims and for limits apart.
		if change.Key != "access" {
			parts = append(parts, changed(change.Key, change.From, change.To)...)
		}
	}
	parts = append(parts, changed("network", networkOf(old), networkOf(next))...)
	parts = append(parts, variableChanges(old.Env, next.Env)...)
	if old.Network != nil && next.Network != nil {
		parts = append(parts, networkChanges(old, next)...)
	}
	return strings.Join(parts, "; ")
}

func networkChanges(old, next report.Pool) []string {
	parts := changed("network.gidView", !old.Network.NoGIDView, !next.Network.NoGIDView)
	// The addresses are left out, since they would put each node on a line of its own.
	switch {
	case slices.Equal(old.HCAs, next.HCAs) && !slices.Equal(old.Network.Rails, next.Network.Rails):
		return append(parts, "new pods get other addresses or parents")
	case !slices.Equal(old.Network.Addresses, next.Network.Addresses):
		return append(parts, "new pods get routes into other ranges")
	default:
		return parts
	}
}

// variableChanges also has those that follow from dscp.
func variableChanges(old, next map[string]string) (parts []string) {
	quoted := func(env map[string]string, name string) string {
		if value, isSet := env[name]; isSet {
			return fmt.Sprintf("%q", value)
		}
		return "none"
	}
	for _, name := range sets.List(sets.KeySet(old).Union(sets.KeySet(next))) {
		parts = append(parts, changed(name, quoted(old, name), quoted(next, name))...)
	}
	return parts
}

func orNone(number *int) string {
	if number == nil {
		return "none"
	}
	return strconv.Itoa(*number)
}

func networkOf(pool report.Pool) string {
	if pool.Network == nil {
		return "none"
	}
	return string(pool.Network.Type)
}

func changed[Value comparable](name string, old, next Value) []string {
	if old == next {
		return nil
	}
	return []string{fmt.Sprintf("%s from %v to %v", name, old, next)}
}

// newWarnings returns the problems that the node does not have yet, but for those that comparePool words.
func newWarnings(before, after *report.Report) (changes []Change) {
	known := map[string]bool{}
	for _, p := range before.Problems {
		known[placeInConfig.ReplaceAllString(p.Message, "")] = true
	}
	for _, p := range after.Problems {
		message := placeInConfig.ReplaceAllString(p.Message, "")
		if fault, _ := after.Fault(p.Pool); !known[message] && (p.Pool == "" || p != fault) {
			changes = append(changes, Change{p.Pool, warning, message})
		}
	}
	return changes
}
