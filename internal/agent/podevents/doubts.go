package podevents

import (
	"slices"
	"time"

	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
)

// longestReconfiguration is how long a port may be down without its adapter having counted that, before pods are told.
const longestReconfiguration = 5 * time.Second

// doubt is a notice of a port whose link may not have gone down. Its pod is looked up at once, since a pod that has
// lost its link may soon end.
type doubt struct {
	down   down
	notice notice
}

// doubts wait until it is known whether their links went down.
type doubts []doubt

// clear removes those whose ports are back in a later state of the host.
func (d *doubts) clear(later *host.Host) {
	*d = slices.DeleteFunc(*d, func(one doubt) bool { return one.down.isClearedBy(later) })
}

// takeConfirmed removes those that have lasted too long for a change of settings, and returns their notices.
func (d *doubts) takeConfirmed() (confirmed []notice) {
	var waiting doubts
	for _, one := range *d {
		if time.Since(one.down.time) < longestReconfiguration {
			waiting = append(waiting, one)
		} else {
			confirmed = append(confirmed, one.notice)
		}
	}
	*d = waiting
	return confirmed
}
