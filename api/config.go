// Package api holds what users write: the config, claim parameters, and the names in ResourceSlices.
package api

import "time"

// Config is a checked config file, with its defaults filled in and its values in canonical spelling.
type Config struct {
	// PeriodicUpdateInterval is the longest time between two scans of the host.
	// Zero fixes each pool's membership until the config changes.
	PeriodicUpdateInterval time.Duration
	// Pools may have one name several times. On a node, the first whose NodeSelector matches applies.
	Pools []Pool
}

// Pool is one entry of configList.
type Pool struct {
	ResourcePrefix string
	ResourceName   string
	RdmaHcaMax     int
	Selectors      Selectors
	// Exclude leaves out an HCA that matches any one of its values.
	Exclude Selectors
	// NodeSelector has the labels that a node must have, as a pod's does.
	NodeSelector map[string]string
	// Optional says that the pool is not for a node on which no HCA matches.
	Optional bool
	Settings
	// Network is nil if pods get no interface from the pool.
	Network *Network
	// Env has variables for each container with a share. They outrank those that other keys set.
	Env map[string]string
}

// HighestMaxFlaps is the most that MaxFlaps can be. The driver counts no further than one above it.
const HighestMaxFlaps = 1000

// Name returns the pool's extended resource name, such as "rdma/hca".
func (p Pool) Name() string { return p.ResourcePrefix + "/" + p.ResourceName }

// Selectors choose a pool's HCAs: an HCA must match one value of each selector. No list is empty.
type Selectors map[Selector][]string

// Selector is a key under a pool's "selectors".
type Selector string

// The selectors.
const (
	Vendors       Selector = "vendors"
	DeviceIDs     Selector = "deviceIDs"
	Drivers       Selector = "drivers"
	IfNames       Selector = "ifNames"
	LinkTypes     Selector = "linkTypes"
	RdmaDevices   Selector = "rdmaDevices"
	PCIAddresses  Selector = "pciAddresses"
	FunctionTypes Selector = "functionTypes"
)

// RequireActive says how many of a pool's ports must be ACTIVE for it to be healthy.
type RequireActive string

// The values of requireActive.
const (
	RequireNone RequireActive = "none"
	RequireAny  RequireActive = "any"
	RequireAll  RequireActive = "all"
)
