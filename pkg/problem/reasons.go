package problem

// Effect is what a kind of problem does, beside showing in the log, the metrics, /status and inspect.
type Effect int

// The effects.
const (
	// Event raises a Warning on the Node.
	Event Effect = 1 << iota
	// NotReady fails /readyz.
	NotReady
	// Withholds says that no new pod can get the pool. The pool counts as unhealthy, and inspect exits with 2.
	Withholds

	none Effect = 0
)

// The reasons. They are stable names. "make generate" copies this table into docs/reference/problems.md.
var (
	ConfigRejected = define("RDMAConfigRejected", Event, "The config file is broken. A running driver keeps the last good config.")
	ConfigWarning  = define("RDMAConfigWarning", none, "A key is ignored, or a value can match no HCA.")
	KeyIgnored     = define("RDMAKeyIgnored", Event, "A key is ignored that was probably meant to narrow a pool.")
	ConfigOpen     = define("RDMAConfigOpen", Event, "The changed config file is still open for writing, so it may be half written.")

	NoSysfs          = define("RDMANoSysfs", none, "There is no sysfs below `--host-root`.")
	NoHCA            = define("RDMANoHCA", none, "The node has no RDMA device, or only adapters that are not served, such as Slingshot's.")
	ModuleMissing    = define("RDMAModuleMissing", none, "`ib_core`, `ib_umad`, `rdma_ucm` or a NIC's RDMA module is not loaded.")
	NoUverbs         = define("RDMANoUverbs", none, "An HCA has no `uverbs` node, so it cannot be shared.")
	ExclusiveMode    = define("RDMAExclusiveMode", none, "The RDMA namespace mode is exclusive.")
	RenamedOmniPath  = define("RDMARenamedOmniPath", none, "An Omni-Path HCA was renamed, so its `/dev/hfi1_N` is unknown.")
	VPDUnreadable    = define("RDMAVPDUnreadable", none, "The process is not root, so it cannot tell an NVSwitch management function from a rail.")
	PortDown         = define("RDMAPortDown", none, "A port of a pool's member is not ACTIVE.")
	PortFlapping     = define("RDMAPortFlapping", Event, "A member's port went down 3 times within an hour, or more often than `maxFlaps`.")
	BondLinkDown     = define("RDMABondLinkDown", Event, "A member's port is ACTIVE, but a link of its bond is down.")
	PortSlow         = define("RDMAPortSlow", Event, "A member's port is slower than another of the same device ID in its pool, or than `minRate`.")
	PCIeDegraded     = define("RDMAPCIeDegraded", Event, "A PCIe link of a member is slower or narrower than both of its ends can be.")
	NoGID            = define("RDMANoGID", Event, "A member's RoCE port is ACTIVE, but has no GID, so it carries no traffic.")
	ScanFailed       = define("RDMAScanFailed", Event|NotReady, "The host could not be read, for example for lack of file descriptors. The last good scan stays.")
	LinkNotRaised    = define("RDMALinkNotRaised", Event, "`--set-links-up` could not set a netdev up.")
	PoolEmpty        = define("RDMAPoolEmpty", Event|Withholds, "A pool has no HCA or no shares.")
	PoolLeftOut      = define("RDMAPoolLeftOut", Event|Withholds, "A pool is not served, because of its name, or because `perHCA` needs the `capacity` layout.")
	PoolUnhealthy    = define("RDMAPoolUnhealthy", Event, "A pool, or an HCA of a `perHCA` pool, fails `requireActive` or `minActiveHCAs`.")
	MixedFabrics     = define("RDMAMixedFabrics", Event, "A pool has HCAs of more than one of InfiniBand, Ethernet and EFA.")
	MixedRates       = define("RDMAMixedRates", Event, "A share gives models of different rates, such as rails and a front-end NIC.")
	MixedVendors     = define("RDMAMixedVendors", Event, "A share gives HCAs of several vendors, which cannot serve one job together.")
	MixedFunctions   = define("RDMAMixedFunctions", Event, "A share gives a PF together with its own VFs or subfunctions.")
	CordonUnmatched  = define("RDMACordonUnmatched", Event, "A name in the Node's cordon annotation matches no HCA.")
	LabelsUnknown    = define("RDMALabelsUnknown", NotReady, "A pool has a `nodeSelector`, and the Node has not been read yet.")
	GIDTableSmall    = define("RDMAGIDTableSmall", none, "A RoCE port has no room for the addresses of `rdmaHcaMax` pods.")
	NoParent         = define("RDMANoParent", Event, "A RoCE HCA has no address within the `hosts` of its pool's `network`, so new containers do not get it.")
	ParentDown       = define("RDMAParentDown", Event, "The netdev below a pool's interfaces is down or has no carrier, so new containers do not get that HCA.")
	BlockShort       = define("RDMABlockShort", Event, "A gateway or an end of the subnet lies in the node's block, which so holds fewer pods than `rdmaHcaMax`.")
	RangeOverlap     = define("RDMARangeOverlap", Event, "A `pods` overlaps the Services, the pod network or another network of the node. Where a pod's route would cover that, the pool is empty too.")
	SharedSubnet     = define("RDMASharedSubnet", Event, "Rails of a pool with no `network` lie in one subnet, and answer ARP for each other.")
	ClassOverridden  = define("RDMATrafficClassOverridden", Event, "NVIDIA's OFED gives all RoCE of a port another class than its pool's `dscp`.")
	ServicesUnknown  = define("RDMAServicesUnknown", none, "A pool has `network`, and the driver cannot list the ServiceCIDRs to compare it with.")
	PoolsDisagree    = define("RDMAPoolsDisagree", Event, "Two pools of a node give one variable different values, or different interfaces on one parent.")
	LikelyTypo       = define("RDMALikelyTypo", none, "A name under `selectors` or `exclude` matches nothing, and looks like a mistake.")
	SlotsCapped      = define("RDMASlotsCapped", none, "A pool offers fewer shares than `rdmaHcaMax`, because of `--max-slots`.")
	SharesNotCapped  = define("RDMASharesNotCapped", none, "A pool has `sharesMax`, which the `slots` layout cannot express.")
	LayoutDropped    = define("RDMALayoutUnsupported", Event, "The API server drops the fields of the `capacity` layout, so slots are published.")
	SlicesRefused    = define("RDMASlicesRefused", Event|NotReady, "The API server keeps refusing the ResourceSlices: RBAC, an admission policy or a quota.")
	AccessRefused    = define("RDMAAccessRefused", Event|NotReady, "The API server refuses the driver's token, or a read that it needs.")
	ClaimsUnreadable = define("RDMAClaimsUnreadable", NotReady, "A pod could not start because the API server did not answer, and it still does not.")
	NodeMissing      = define("RDMANodeMissing", Event|NotReady, "There is no Node of the name in `--node-name`.")
	NodeUnreadable   = define("RDMANodeUnreadable", Event, "Reads of the Node have failed for a minute, so a new cordon or label has no effect.")

	CDIUnusable   = define("RDMACDIUnusable", Event|NotReady|Withholds, "The CDI file does not give a pool's nodes, and cannot be written.")
	SecondRelease = define("RDMASecondRelease", Event|NotReady, "Another Helm release serves this node, so this one stands by.")
	WriterStalled = define("RDMAWriterStalled", Event|NotReady, "A newer process of the driver is stopped or frozen, so this one writes in its place.")
	NoElection    = define("RDMANoTurns", Event, "The driver cannot record that it runs, so it may write at the same time as another.")
	PortInUse     = define("RDMAHTTPPortInUse", Event, "Another program has the port of `--http-address`. Pools are served, and metrics are not.")

	HookUnusable    = define("RDMAHookUnusable", Event, "The hook cannot be copied to the host, or might not run there. Pods start without it, and only NRI gives them their `memlock`.")
	NeedsHook       = define("RDMANetworkNeedsHook", Event|Withholds, "A pool has `network`, and there is no hook to make the interfaces. No pod gets the pool.")
	NRIUnavailable  = define("RDMANRIUnavailable", Event, "The runtime's NRI socket does not answer, and a pool has `podLimits` or a `memlock` that the hook does not give. Pods start without them.")
	PodLimitsNotSet = define("RDMAPodLimitsNotSet", Event, "A pool has `podLimits`, but they cannot be set on this node, or for one pod. Pods start all the same.")
	MemlockMissed   = define("RDMAMemlockMissed", Event, "A container may lack its pool's `memlock`. It has no hook, and started while NRI was away, or while the kubelet did not tell its pools.")
)

type kind struct {
	effects Effect
	meaning string
}

var kinds = map[string]kind{}

func define(reason string, effects Effect, meaning string) string {
	kinds[reason] = kind{effects: effects, meaning: meaning}
	return reason
}
