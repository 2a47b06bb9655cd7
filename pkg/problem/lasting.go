package problem

import "time"

// Lasting follows a failure that may pass by itself, and that counts only if it does not. The zero value has
// seen no failure. It is not safe for concurrent use.
type Lasting struct {
	err         error
	first, last time.Time
}

// Note records the result of one more try. A nil err ends the failure.
func (l *Lasting) Note(err error) {
	if l.err == nil {
		l.first = time.Now()
	}
	l.last = time.Now()
	l.err = err
}

// Err returns the result of the last try.
func (l *Lasting) Err() error { return l.err }

// For returns the failure if all tries have failed over a span of at least d, and nil otherwise.
func (l *Lasting) For(d time.Duration) error {
	if l.last.Sub(l.first) < d {
		return nil
	}
	return l.err
}
