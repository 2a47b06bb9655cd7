package loop

import "time"

// debouncer turns a burst of events into a few moments at which to look. It belongs to one goroutine.
type debouncer struct {
	// delays follow one another after an event.
	delays []time.Duration

	// timer fires when it is time to look. Call advance then.
	timer <-chan time.Time
	// step counts the delays that have begun since the last event. It is 0 while no delay runs.
	step int
}

// event starts the delays afresh. While the first delay runs it does nothing, so that a stream of events
// cannot put the look off for ever.
func (d *debouncer) event() {
	if d.step != 1 {
		d.step = 0
		d.advance()
	}
}

// advance begins the next delay, if there is one.
func (d *debouncer) advance() {
	if d.step == len(d.delays) {
		d.step = 0
		return
	}
	d.timer = time.After(d.delays[d.step])
	d.step++
}
