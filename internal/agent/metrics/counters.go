package metrics

import (
	"sync"
	"time"
)

// counterTimeout is how long a scrape waits for one port. To read a counter can mean a command to the HCA's
// firmware, which the kernel waits a minute for, and which nothing can interrupt.
const counterTimeout = time.Second

// counterReader reads the counters of ports so that one that hangs delays no other, and ties up one thread at most.
type counterReader struct {
	// source is host.Counters, unless a test sets it.
	source func(root, hca string, port int) map[string]uint64

	mu      sync.Mutex
	running map[portID]*counterRead
}

type portID struct {
	hca    string
	number int
}

type counterRead struct {
	deadline time.Time
	done     chan struct{}
	counters map[string]uint64 // valid once done is closed
}

// read returns a port's counters, or none if they do not come in time.
func (r *counterReader) read(root, hca string, port int) map[string]uint64 {
	read := r.join(root, portID{hca, port})
	select {
	case <-read.done:
		return read.counters
	case <-time.After(time.Until(read.deadline)):
		return nil
	}
}

// join returns the read of a port that is under way, or else a new one.
func (r *counterReader) join(root string, port portID) *counterRead {
	r.mu.Lock()
	defer r.mu.Unlock()
	if read := r.running[port]; read != nil {
		return read
	}
	if r.running == nil {
		r.running = map[portID]*counterRead{}
	}
	read := &counterRead{deadline: time.Now().Add(counterTimeout), done: make(chan struct{})}
	r.running[port] = read
	go func() {
		read.counters = r.source(root, port.hca, port.number)
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.running, port)
		close(read.done)
	}()
	return read
}
