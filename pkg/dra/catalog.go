package dra

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/rdma-shared/rdma-shared-driver/internal/allocation"
	"github.com/rdma-shared/rdma-shared-driver/internal/naming"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// Device names are a prefix and a number, or the ID of an HCA. Claims store them.
const (
	sharedPrefix = "shared-"
	slotPrefix   = allocation.SlotPrefix
)

// catalog turns pools into devices for a cluster with certain features.
type catalog struct {
	node     string
	hostRoot string
	// layout counts as Capacity while it is still Auto.
	layout   Layout
	maxSlots int
	taints   bool
	// capacityDropped says that the layout is Slots only because the API server dropped the fields of Capacity.
	capacityDropped bool
}

// device is one device of a ResourceSlice pool.
type device struct {
	name   string
	shares int // 0 for a slot
}

// group is the devices that give the same HCAs.
type group struct {
	of       *pool.Pool
	devices  []device
	cordoned bool
}

// poolName returns the name of a pool's ResourceSlice pool, which must be unique among all nodes.
func poolName(node string, p *pool.Pool) string {
	if len(node)+1+len(p.ID()) > resourceapi.PoolNameMaxLength {
		node = naming.Unique(node, node)
	}
	return node + "/" + p.ID()
}

// room returns how many of a pool's shares the layout can publish, and the problem if that is not all.
func (c catalog) room(p *pool.Pool) (int, []problem.Problem) {
	const useCapacity = "use the capacity layout, which needs the feature gate DRAConsumableCapacity (on from Kubernetes 1.36)"
	because := func(reason, message, remedy string) []problem.Problem {
		return []problem.Problem{{Reason: reason, Pool: p.Name(), Message: "pool " + p.Name() + " " + message, Remedy: remedy}}
	}
	switch {
	case p.Empty != "":
		return 0, nil
	case len(p.ResourcePrefix) > resourceapi.DeviceAttributeMaxValueLength:
		return 0, because(problem.PoolLeftOut, "is left out, because its prefix does not fit in a device attribute", "shorten resourcePrefix to 64 characters")
	case c.layout == Slots && p.PerHCA:
		return 0, because(problem.PoolLeftOut, "is left out, because the slots layout cannot serve perHCA", useCapacity)
	case c.layout == Slots && p.RdmaHcaMax > c.maxSlots:
		message := fmt.Sprintf("offers %d of its %d shares, the most that --max-slots allows", c.maxSlots, p.RdmaHcaMax)
		return c.maxSlots, because(problem.SlotsCapped, message, "raise --max-slots, or "+useCapacity)
	default:
		return p.RdmaHcaMax, nil
	}
}

func (c catalog) problems(state *pool.State) (problems []problem.Problem) {
	for i := range state.Pools {
		p := &state.Pools[i]
		shares, found := c.room(p)
		problems = append(problems, found...)
		if c.layout == Slots && p.SharesMax > 0 && shares > 0 {
			problems = append(problems, problem.Problem{
				Reason:  problem.SharesNotCapped,
				Message: "pool " + p.Name() + " has sharesMax, but in the slots layout a claim can ask for any count",
				Remedy:  "cap each namespace with a ResourceQuota, which counts slots",
			})
		}
	}
	if c.capacityDropped {
		problems = append(problems, problem.Problem{
			Reason:  problem.LayoutDropped,
			Message: "the API server drops the fields of the capacity layout, so the pools are published as slots",
			Remedy:  "turn the feature gate DRAConsumableCapacity on and restart the driver, or set --layout=slots",
		})
	}
	return problems
}

// groups returns as few devices as serve the pool. When a claim cannot be met, the scheduler tries every
// combination of identical devices, and its time-out fails the pod on all nodes.
func (c catalog) groups(p *pool.Pool) []group {
	shares, _ := c.room(p)
	switch {
	case shares == 0:
		return nil
	case c.layout == Slots:
		return []group{{of: p, devices: slots(shares)}}
	case p.PerHCA:
		var groups []group
		// The scheduler prefers earlier devices, and a cordon should not change their order.
		hcas := p.Matched()
		slices.SortFunc(hcas, func(a, b *host.HCA) int { return strings.Compare(a.Name, b.Name) })
		for _, hca := range hcas {
			groups = append(groups, group{
				of:       p.Only(hca),
				devices:  []device{{name: hca.ID, shares: shares}},
				cordoned: slices.Contains(p.Cordoned, hca),
			})
		}
		return groups
	default:
		// A request never gets a device twice, so a count of n needs n devices.
		return []group{{of: p, devices: divide(shares, min(p.MaxSharesPerRequest, shares))}}
	}
}

func slots(n int) (devices []device) {
	for i := range n {
		devices = append(devices, device{name: slotPrefix + strconv.Itoa(i)})
	}
	return devices
}

// divide spreads shares over n devices. The first ones get what is left over.
func divide(shares, n int) (devices []device) {
	for i := range n {
		d := device{name: sharedPrefix + strconv.Itoa(i), shares: shares / n}
		if i < shares%n {
			d.shares++
		}
		devices = append(devices, d)
	}
	return devices
}
