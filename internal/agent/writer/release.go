package writer

import (
	"fmt"
	"time"

	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// comebackTime is how long a release keeps a node on which none of its processes runs. A restart of its
// pod, or of the node, must not hand the node to a release that stands by.
const comebackTime = 30 * time.Second

// otherRelease returns a process of another release that has the node.
func (e *Election) otherRelease(others []entry) (Process, bool) {
	var owner Process
	for _, other := range others {
		sameRelease := other.Release == e.Self.Release || other.Release == "" || e.Self.Release == ""
		cameLater := e.own.number != 0 && other.number > e.own.number
		if sameRelease || cameLater {
			continue
		}
		if other.running {
			e.ownerSeen = time.Now()
			return other.Process, true
		}
		owner = other.Process
	}
	if owner.Release == "" {
		// The owner's entry may just have been deleted, in which case it is about to write it again.
		owner = e.Owner()
	}
	waiting := e.own.number == 0 && owner.Release != "" && time.Since(e.ownerSeen) < comebackTime
	return owner, waiting
}

func standBy(owner Process) result {
	return result{role: Standby, owner: owner, problems: []problem.Problem{{
		Reason:  problem.SecondRelease,
		Message: "the release " + owner.Release + " serves this node, so this one stands by",
		Remedy: fmt.Sprintf("put all pools in one release, or give the two releases different nodes; this one takes over %s after the other has gone",
			comebackTime),
	}}}
}
