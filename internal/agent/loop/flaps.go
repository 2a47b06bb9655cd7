package loop

import (
	"slices"
	"sync"
	"time"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
)

const (
	// flapWindow is how long it counts that a link went down.
	flapWindow = time.Hour
	// counterInterval is the time between two reads of a port's counters. A read can be a command to the firmware.
	counterInterval = 10 * time.Second
	// A read that fails, or takes longer than slowRead, doubles that time, up to longestCounterInterval.
	slowRead               = time.Second
	longestCounterInterval = 5 * time.Minute
)

// flapCounter knows how often each port's link went down within the last hour. A flap can be shorter than a poll, so
// it reads the kernel's counters. Each read has a goroutine of its own, so that one that hangs stalls neither
// the loop nor another port. It is safe for concurrent use.
type flapCounter struct {
	// read is host.ReadLinkDowns below the host's root.
	read func(*host.HCA, host.Port) host.LinkDowns

	mu    sync.Mutex
	ports map[portKey]*flapHistory
}

// portKey outlives a reload of the kernel driver, and a rename.
type portKey struct {
	hcaID  string
	number int
}

// flapHistory is what is known of one port.
type flapHistory struct {
	// counted has the times at which a counter rose, and seen those at which a scan found the port down. Most flaps
	// are in both. The second is for a counter that is missing, or stuck at its top: link_downed stops at 255.
	counted, seen times
	wasUp         bool
	// countsLinkAlone is set while the counters are the adapter's own. Then only they tell a flap from a change of settings.
	countsLinkAlone bool

	// counts are from the last read that worked, which ended at countedAt.
	counts    map[string]uint64
	countedAt time.Time

	reading  bool
	nextRead time.Time
	interval time.Duration
}

// times are in order, and no more than the highest maxFlaps needs.
type times []time.Time

func (t times) add(n uint64) times {
	const most = api.HighestMaxFlaps + 1
	t = append(t, slices.Repeat(times{time.Now()}, int(min(n, most)))...)
	return t[max(len(t)-most, 0):]
}

func (t times) recent() times {
	for len(t) > 0 && time.Since(t[0]) >= flapWindow {
		t = t[1:]
	}
	return t
}

// flaps also forgets those that are too old.
func (h *flapHistory) flaps() int {
	h.counted = h.counted.recent()
	h.seen = h.seen.recent()
	if h.countsLinkAlone {
		return len(h.counted)
	}
	return max(len(h.counted), len(h.seen))
}

// stamp takes note of the ports' states in a new scan, and sets their Flaps and their HCAs' CountsLinkAlone.
func (c *flapCounter) stamp(scanned *host.Host) {
	c.mu.Lock()
	defer c.mu.Unlock()
	kept := map[portKey]*flapHistory{}
	for n := range scanned.HCAs {
		hca := &scanned.HCAs[n]
		for i := range hca.Ports {
			port := &hca.Ports[i]
			key := portKey{hca.ID, port.Number}
			history := c.ports[key]
			if history == nil {
				history = &flapHistory{interval: counterInterval}
			}
			history.noteState(port.State)
			port.Flaps = history.flaps()
			hca.CountsLinkAlone = hca.CountsLinkAlone || history.countsLinkAlone
			kept[key] = history
		}
	}
	// A port that has gone keeps its flaps, in case it comes back. Its counters will then be new ones.
	for key, history := range c.ports {
		if kept[key] == nil && history.flaps() > 0 {
			kept[key] = &flapHistory{counted: history.counted, seen: history.seen, countsLinkAlone: history.countsLinkAlone, interval: counterInterval}
		}
	}
	c.ports = kept
}

// noteState does not count a step from ACTIVE to INIT, which a subnet manager can cause while the link stays up.
func (h *flapHistory) noteState(state string) {
	if state == "" {
		return
	}
	if state == "DOWN" && h.wasUp {
		h.seen = h.seen.add(1)
	}
	h.wasUp = state != "DOWN"
}

// changed reports whether a port of some stamped HCAs would get another count now.
func (c *flapCounter) changed(hcas []*host.HCA) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, hca := range hcas {
		for _, port := range hca.Ports {
			if history := c.ports[portKey{hca.ID, port.Number}]; history != nil && history.flaps() != port.Flaps {
				return true
			}
		}
	}
	return false
}

// sample starts the reads that are due, of the ports of some stamped HCAs. It does not wait for them.
func (c *flapCounter) sample(hcas []*host.HCA) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, hca := range hcas {
		for _, port := range hca.Ports {
			history := c.ports[portKey{hca.ID, port.Number}]
			if history == nil || history.reading || time.Now().Before(history.nextRead) {
				continue
			}
			history.reading = true
			go c.readInto(history, hca, port)
		}
	}
}

func (c *flapCounter) readInto(h *flapHistory, hca *host.HCA, port host.Port) {
	start := time.Now()
	downs := c.read(hca, port)
	counts := downs.Counts
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(counts) > 0 {
		h.noteCounts(counts)
		h.countsLinkAlone = downs.OfLinkAlone
	}
	if len(counts) == 0 || time.Since(start) > slowRead {
		h.interval = min(2*h.interval, longestCounterInterval)
	} else {
		h.interval = counterInterval
	}
	// Reads start at polls. Without the margin each would just miss its poll, and wait for the next.
	h.nextRead = time.Now().Add(h.interval - watch.PollInterval/2)
	h.reading = false
}

// noteCounts counts only a rise since a recent read of the same counter. What a new counter starts with has an
// unknown age, and a counter that has fallen was reset.
func (h *flapHistory) noteCounts(counts map[string]uint64) {
	for name, count := range counts {
		before, known := h.counts[name]
		if known && count > before && time.Since(h.countedAt) < flapWindow {
			h.counted = h.counted.add(count - before)
		}
	}
	h.counts = counts
	h.countedAt = time.Now()
}
