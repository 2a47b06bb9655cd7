package config

import (
	"cmp"
	"math"
	"time"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
)

// keys_test.go describes each of these keys for the chart and the manual, and holds that against the reader.

// The keys that the reader treats in a way of their own.
const (
	configListKey   = "configList"
	selectorsKey    = "selectors"
	devicesKey      = "devices"
	excludeKey      = "exclude"
	nodeSelectorKey = "nodeSelector"
	memlockKey      = "memlock"
	podLimitsKey    = "podLimits"
	sharesMaxKey    = "sharesMax"
	networkKey      = "network"
	maxSharesKey    = "maxSharesPerRequest"
)

// The keys, by where they stand.
var (
	topNames  = []string{"periodicUpdateInterval", configListKey}
	poolNames = []string{
		"resourcePrefix", "resourceName", "rdmaHcaMax",
		devicesKey, selectorsKey, excludeKey, nodeSelectorKey, "optional", "minActiveHCAs", "minRate", "maxFlaps",
		"access", "requireActive", maxSharesKey, "perHCA",
		memlockKey, podLimitsKey, sharesMaxKey, networkKey, dscpKey, envKey,
	}
	selectorNames = namesOfSelectors()
)

// ownNames are keys that the original plugin does not know. A near miss of one is an error, and so is a bad value of
// such a selector. A new key cannot join them, since a file that an earlier version starts with must still start.
var ownNames = []string{
	"access", "requireActive", maxSharesKey, "perHCA",
	string(api.RdmaDevices), string(api.PCIAddresses), string(api.FunctionTypes),
}

func (r *reader) topValues(keys map[string]field) api.Config {
	seconds := r.integer(keys["periodicUpdateInterval"], 60, 0, math.MaxInt64)
	// The cap is 68 years, since a Duration overflows at 292.
	return api.Config{PeriodicUpdateInterval: time.Duration(min(seconds, math.MaxInt32)) * time.Second}
}

// poolValues reads all of a pool but its selectors, exclude and network.
func (r *reader) poolValues(keys map[string]field) api.Pool {
	return api.Pool{
		ResourcePrefix: cmp.Or(r.text(keys["resourcePrefix"]), "rdma"),
		ResourceName:   r.text(keys["resourceName"]),
		RdmaHcaMax:     r.integer(keys["rdmaHcaMax"], 0, 0, maxShares),
		NodeSelector:   r.labels(keys[nodeSelectorKey]),
		Optional:       r.boolean(keys["optional"]),
		Env:            r.env(keys[envKey]),
		Settings: api.Settings{
			MinActiveHCAs:       r.integer(keys["minActiveHCAs"], 0, 0, maxActiveHCAs),
			MinRate:             r.limit(keys["minRate"], maxGigabits),
			MaxFlaps:            r.maxFlaps(keys["maxFlaps"]),
			Access:              choice(r, keys["access"], r.defaultAccess, api.AccessLevels()...),
			RequireActive:       choice(r, keys["requireActive"], api.DefaultSettings.RequireActive, api.RequireNone, api.RequireAny, api.RequireAll),
			MaxSharesPerRequest: r.integer(keys[maxSharesKey], api.DefaultSettings.MaxSharesPerRequest, 1, 8),
			PerHCA:              r.boolean(keys["perHCA"]),
			Memlock:             r.memlock(keys[memlockKey]),
			PodLimits:           r.podLimits(keys[podLimitsKey]),
			SharesMax:           r.limit(keys[sharesMaxKey], maxShares),
			DSCP:                r.dscp(keys[dscpKey]),
		},
	}
}

// maxFlaps returns nil for a key that is absent, since 0 is the strictest value.
func (r *reader) maxFlaps(f field) *int {
	if f.Node == nil {
		return nil
	}
	if !f.present() {
		r.fail(f, "it has no value", "write a whole number, or remove the key for no limit")
	}
	return new(r.integer(f, 0, 0, api.HighestMaxFlaps))
}

// selectorKey is a key under a pool's selectors.
type selectorKey struct {
	name api.Selector
	// canonical returns the spelling that host scans use, and whether any host could match it.
	canonical func(string) (string, bool)
	// want is for errors.
	want string
}

var selectorKeys = []selectorKey{
	{api.Vendors, pciID, "four hex digits, such as 15b3"},
	{api.DeviceIDs, pciID, "four hex digits, such as 1017"},
	{api.Drivers, driverName, "one driver for each item, such as mlx5_core"},
	{api.IfNames, netdevName, "one netdev or glob for each item, such as ib0"},
	{api.LinkTypes, linkType, "ether or infiniband"},
	{api.RdmaDevices, glob, "one RDMA device or glob for each item, such as mlx5_0"},
	{api.PCIAddresses, wording.PCIAddress, "an address such as 0000:3b:00.0"},
	{api.FunctionTypes, functionType, "pf, vf, sf or virtual"},
}

func namesOfSelectors() (names []string) {
	for _, k := range selectorKeys {
		names = append(names, string(k.name))
	}
	return names
}
