// Package problem describes what an admin should fix. reasons.go lists every kind of problem.
package problem

import (
	"errors"
	"slices"
)

// Problem is something that an admin should know, and what to do about it.
type Problem struct {
	// Reason names the kind of problem for programs, and is the reason of its Event if it has one.
	Reason  string `json:"reason"`
	Message string `json:"message"`
	Remedy  string `json:"remedy"`
	// Pool is the name of the pool that the problem is about, if any.
	Pool string `json:"pool,omitempty"`
	// HCA and Port are those that the problem is about, if any.
	HCA  string `json:"hca,omitempty"`
	Port int    `json:"port,omitempty"`
	// Pod gets an Event of the problem too, unless it is zero.
	Pod Pod `json:"-"`
}

// Pod names a pod.
type Pod struct{ Namespace, Name, UID string }

func (p Problem) String() string { return p.Message + "; " + p.Remedy }

// Has reports whether this kind of problem has an effect.
func (p Problem) Has(effect Effect) bool { return kinds[p.Reason].effects&effect != 0 }

// Find returns the first problem of a kind.
func Find(problems []Problem, reason string) (Problem, bool) {
	i := slices.IndexFunc(problems, func(p Problem) bool { return p.Reason == reason })
	if i < 0 {
		return Problem{}, false
	}
	return problems[i], true
}

// Readiness returns the problems that make the driver not ready as one error, or nil if there is none.
func Readiness(problems []Problem) error {
	var errs []error
	for _, p := range problems {
		if p.Has(NotReady) {
			errs = append(errs, errors.New(p.String()))
		}
	}
	return errors.Join(errs...)
}

// Set remembers the problems that hold now. The zero value is empty. It is not safe for concurrent use.
type Set struct{ known map[Problem]bool }

// Replace makes problems the content of the set, and returns those that are new.
func (s *Set) Replace(problems []Problem) (added []Problem) {
	next := make(map[Problem]bool, len(problems))
	for _, p := range problems {
		if !s.known[p] && !next[p] {
			added = append(added, p)
		}
		next[p] = true
	}
	s.known = next
	return added
}
