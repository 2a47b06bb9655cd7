package writer

import (
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// Role is what a process may do.
type Role string

// The roles.
const (
	// Writer writes the CDI file and the slices.
	Writer Role = "writer"
	// Follower only answers the kubelet, because a newer process writes.
	Follower Role = "follower"
	// Standby does nothing, because another release serves the node.
	Standby Role = "standby"
)

// result is what one round of the election has found.
type result struct {
	role Role
	// owner is the process for whose release this one stands by.
	owner    Process
	problems []problem.Problem
}

// Role returns the role now, and a channel that is closed when that may have changed.
// Before the process joins, the role is empty.
func (e *Election) Role() (Role, <-chan struct{}) {
	if e == nil {
		return Writer, nil
	}
	now, changed := e.result.Follow()
	return now.role, changed
}

// Is reports whether the process has a role now.
func (e *Election) Is(role Role) bool {
	now, _ := e.Role()
	return now == role
}

// IsWriter reports whether this process writes now.
func (e *Election) IsWriter() bool { return e.Is(Writer) }

// IsFollower reports whether a newer process of the same Helm release writes now.
func (e *Election) IsFollower() bool { return e.Is(Follower) }

// Changed returns a channel that is closed when the role may have changed.
func (e *Election) Changed() <-chan struct{} {
	_, changed := e.Role()
	return changed
}

// Owner returns the process for whose Helm release this one stands by.
func (e *Election) Owner() Process { return e.result.Get().owner }

// Problems returns what is wrong with the processes on the node.
func (e *Election) Problems() []problem.Problem {
	if e == nil {
		return nil
	}
	return e.result.Get().problems
}
