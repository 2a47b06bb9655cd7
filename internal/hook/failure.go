package hook

// Failure is a cause for which the hook stops a container, and the exit status that it has then. Each cause has its
// own, because crun shows nothing of a hook but that number. The numbers never change.
type Failure int

// The failures.
const (
	Unexpected Failure = 10 + iota
	ParentGone
	BlockFull
	ParentBusy
	TypeUnknown
	NoGID
	NoGIDView
	ParentDown
	RouteCovers
)

// Explain returns the cause and what to do about it, or two empty strings for a number that is no Failure.
func (f Failure) Explain() (cause, remedy string) {
	switch f {
	case Unexpected:
		return "the interface cannot be made", "see the kernel's log on the node"
	case ParentGone:
		return "the parent netdev or its address is gone", "give the node its address back, or start the driver, which then leaves the HCA out"
	case BlockFull:
		return "all addresses of the node's block are in use", "wait until a pod ends, or give the pool's network a larger pods that does not overlap the present one"
	case ParentBusy:
		return "the parent netdev carries another type of interface, or is the port of a bridge or bond", "use one network type on a netdev, also in Multus"
	case TypeUnknown:
		return "the kernel cannot make this type of interface", "load the module macvlan or ipvlan on the node, or change the type of the pool's network"
	case NoGID:
		return "the address got no GID", "lower rdmaHcaMax if the HCA's GID table is full, or try the type ipvlan"
	case NoGIDView:
		return "the container's view of the GID table cannot be mounted", "use Linux 5.8 or later, or set gidView: false in the pool's network"
	case ParentDown:
		return "the parent netdev is down, or has no carrier", "set it up, and check its cable"
	case RouteCovers:
		return "a route over the rail would cut the pod off from Services or another network", "give the pool's network a pods that nothing else uses, or on IPv6 a hosts that holds only the rails"
	default:
		return "", ""
	}
}
