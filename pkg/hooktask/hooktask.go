// Package hooktask says what rdma-hook is to do for a container. It links next to nothing, because that program
// runs at each start of a container.
package hooktask

import (
	"math"
	"net/netip"
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/pkg/blocks"
)

// Unlimited is the kernel's value for a limit that is none.
const Unlimited uint64 = math.MaxUint64

// Task is all that the hook is to do for one container. The zero Task is to do nothing.
type Task struct {
	// Memlock is the limit on locked memory that the container should have at least, in bytes.
	Memlock uint64
	// Rails are the interfaces that the container's pod should have.
	Rails []Rail
	// OtherRanges are the entries of the pool that none of the rails has. The pod gets routes into them too.
	OtherRanges []blocks.Range
	// Avoid has networks that no route over a rail may cover, such as the cluster's Services.
	Avoid []netip.Prefix
	// NoGIDView lets the container see the versions of all GIDs as they are.
	NoGIDView bool
}

// Ranges returns each entry of the pool once.
func (t Task) Ranges() []blocks.Range {
	ranges := slices.Clone(t.OtherRanges)
	for _, rail := range t.Rails {
		if !slices.Contains(ranges, rail.Range) {
			ranges = append(ranges, rail.Range)
		}
	}
	return ranges
}

// Rail is one interface of a pod.
type Rail struct {
	// Parent is the node's netdev below the interface.
	Parent string
	// Type is macvlan or ipvlan.
	Type string
	// Address is the parent's, with the length of its subnet. It lies in Hosts.
	Address netip.Prefix
	blocks.Range
	// HCAs are those below the parent. There are several below a bond, and only the active one gets the GID.
	HCAs []string
}

// IsZero reports whether there is nothing to do.
func (t Task) IsZero() bool { return t.Memlock == 0 && len(t.Rails) == 0 }

// Complete reports whether the rail has all that it takes to make an interface.
func (r Rail) Complete() bool {
	return r.IsValid() && r.Serves(r.Address) && len(r.HCAs) > 0
}
