package nri

import (
	"cmp"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/podresources"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
)

// rules work out which limit a container should have. They do no I/O.
type rules struct {
	pools []pool.Pool
	// inherited is the runtime's own limit, in bytes.
	inherited uint64
}

// memlockBounds hold the limit that a container should get: the most generous setting of its pools. The two differ
// only where its pools are not known.
type memlockBounds struct{ least, most api.Memlock }

func (d memlockBounds) inDoubt() bool { return d.least != d.most }

// hookSuffices reports whether a container's hooks give it the limit of its pools. They cannot lower the runtime's
// limit, and know nothing of a share that came without CDI.
func (r rules) hookSuffices(c container) bool {
	limit := c.hookLimit()
	return limit > 0 && limit >= r.inherited && !c.hasNodesWithoutCDI()
}

// needsKubelet reports whether only the kubelet knows all pools of a container.
func (r rules) needsKubelet(c container) bool {
	toldByRuntime := len(c.poolsByCDI()) > 0 || r.hookSuffices(c)
	return !toldByRuntime || c.hasNodesWithoutCDI()
}

// boundsOf returns what a container should have. pod is nil if the kubelet has not told of it.
func (r rules) boundsOf(c container, pod *podresources.Pod) memlockBounds {
	if r.hookSuffices(c) {
		hooked := settingOf(c.hookLimit())
		return memlockBounds{least: hooked, most: hooked}
	}
	var granted podresources.Grants
	listed := false
	if pod != nil {
		granted, listed = pod.Containers[c.GetName()]
	}
	held := r.settingsHeld(c, granted)
	if listed || !r.needsKubelet(c) {
		best := r.mostGenerous(held)
		return memlockBounds{least: best, most: best}
	}
	// The kubelet lists no plain init container. Its pod may lock as much in another container as those pools allow.
	for i := range r.pools {
		if p := &r.pools[i]; pod != nil && len(pod.HCAsOf(p)) > 0 && c.hasNodesOf(p) {
			held = append(held, p.Memlock)
		}
	}
	return r.guess(c, held)
}

// settingsHeld returns the settings of the pools that the runtime or the kubelet name for a container.
func (r rules) settingsHeld(c container, granted podresources.Grants) (held []api.Memlock) {
	byCDI := c.poolsByCDI()
	for i := range r.pools {
		p := &r.pools[i]
		byLimit := len(granted.Devices[p.Name()]) > 0
		// The kubelet lists all of a claim, also the requests that are for other containers. CDI names are exact.
		byClaim := len(byCDI) == 0 && slices.ContainsFunc(granted.HCAsOf(p), c.hasHCA)
		if byCDI[p.ID()] || byLimit || byClaim {
			held = append(held, p.Memlock)
		}
	}
	return held
}

// guess goes by a container's device nodes. Each of its HCAs has come from some pool, but pools can overlap. So it is
// owed at least the least generous setting on each HCA, and at most the most generous of all.
func (r rules) guess(c container, held []api.Memlock) memlockBounds {
	possible := slices.Clone(held)
	leastOn := map[string]api.Memlock{}
	for i := range r.pools {
		p := &r.pools[i]
		if !c.hasNodesOf(p) {
			continue
		}
		possible = append(possible, p.Memlock)
		for _, hca := range p.Matched() {
			least, seen := leastOn[hca.Name]
			if c.hasHCA(hca) && (!seen || r.compare(p.Memlock, least) < 0) {
				leastOn[hca.Name] = p.Memlock
			}
		}
	}
	for _, least := range leastOn {
		held = append(held, least)
	}
	guessed := memlockBounds{least: r.mostGenerous(held), most: r.mostGenerous(possible)}
	if r.compare(guessed.least, guessed.most) == 0 {
		guessed.most = guessed.least
	}
	return guessed
}

// mostGenerous is inherit for a container with no pool.
func (r rules) mostGenerous(settings []api.Memlock) api.Memlock {
	if len(settings) == 0 {
		return api.MemlockInherit
	}
	return slices.MaxFunc(settings, r.compare)
}

func (r rules) compare(a, b api.Memlock) int { return cmp.Compare(r.bytesOf(a), r.bytesOf(b)) }

// bytesOf returns the limit that a setting gives.
func (r rules) bytesOf(m api.Memlock) uint64 {
	switch m {
	case api.MemlockUnlimited:
		return unix.RLIM_INFINITY
	case api.MemlockInherit:
		return r.inherited
	default:
		return uint64(m)
	}
}

// settingOf returns the setting that gives a limit.
func settingOf(bytes uint64) api.Memlock {
	if bytes == unix.RLIM_INFINITY {
		return api.MemlockUnlimited
	}
	return api.Memlock(bytes)
}
