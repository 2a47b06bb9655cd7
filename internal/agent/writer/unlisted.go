package writer

import (
	"fmt"
	"slices"
	"time"

	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// overlapLimit is far longer than two pods run side by side in an upgrade.
const overlapLimit = 2 * time.Minute

// unlistedDrivers are DRA drivers of the early versions that make no entry. Only their sockets show them.
type unlistedDrivers struct {
	// earlier are the sockets of those that were there before this process.
	earlier []string
	present problem.Lasting
}

// considerUnlisted makes this process follow an unlisted driver that started after it, as in a rollback.
// Such a driver writes the CDI file only once, so it would never repair what this one wrote later.
func (e *Election) considerUnlisted(others []entry, next *result) {
	if e.Sockets == nil {
		return
	}
	sockets := slices.DeleteFunc(e.Sockets(), func(path string) bool {
		hasEntry := slices.ContainsFunc(others, func(other entry) bool { return other.Socket == path })
		return hasEntry || path == e.Self.Socket
	})
	if e.turn.Is("") || e.turn.Is(Standby) {
		e.unlisted.earlier = sockets
	}
	var present error
	for _, path := range sockets {
		present = fmt.Errorf("another DRA driver, which does not take turns, answers at %s", path)
		if !slices.Contains(e.unlisted.earlier, path) {
			next.role = Follower
		}
	}
	e.unlisted.present.Note(present)
	if err := e.unlisted.present.For(overlapLimit); err != nil {
		next.problems = append(next.problems, problem.Problem{
			Reason:  problem.OlderDriver,
			Message: err.Error(),
			Remedy:  "finish the upgrade or the rollback, or uninstall the second release",
		})
	}
}
