// Package problem describes what an admin should mend, and logs each such thing once.
package problem

import (
	"context"
	"log/slog"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
)

// Problem is something that does not stop the driver, but that an admin should know.
type Problem struct {
	// Reason names the kind of problem for programs, and is the reason of its Event if it has one.
	Reason  string `json:"reason"`
	Message string `json:"message"`
	Remedy  string `json:"remedy"`
}

// The reasons that more than one package knows.
const (
	PoolEmpty      = "RDMAPoolEmpty"
	PoolUnhealthy  = "RDMAPoolUnhealthy"
	PoolLeftOut    = "RDMAPoolLeftOut"
	ConfigRejected = "RDMAConfigRejected"
	ConfigWarning  = "RDMAConfigWarning"
	ModuleMissing  = "RDMAModuleMissing"
)

func (p Problem) String() string { return p.Message + "; " + p.Remedy }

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

// Log writes each problem as a warning, a level that klog's contextual API lacks.
func Log(ctx context.Context, problems ...Problem) {
	logger := slog.New(logr.ToSlogHandler(klog.FromContext(ctx)))
	for _, p := range problems {
		logger.WarnContext(ctx, "Found a problem", "reason", p.Reason, "problem", p.Message, "remedy", p.Remedy)
	}
}
