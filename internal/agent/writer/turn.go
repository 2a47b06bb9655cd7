package writer

import (
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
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

// Turn says whether it is this process's turn to write. An Election keeps it up to date.
// A nil Turn is that of a process that is alone, and so always writes.
type Turn struct{ result watch.Value[result] }

// result is what one round of the election has found.
type result struct {
	role Role
	// owner is the process for whose release this one stands by.
	owner Process
	// hooksRefused is set while a process runs that does not accept hooks.
	hooksRefused bool
	problems     []problem.Problem
}

// Role returns the role now, and a channel that is closed when that may have changed.
// Before the process joins, the role is empty.
func (t *Turn) Role() (Role, <-chan struct{}) {
	if t == nil {
		return Writer, nil
	}
	now, changed := t.result.Follow()
	return now.role, changed
}

// Is reports whether the process has a role now.
func (t *Turn) Is(role Role) bool {
	now, _ := t.Role()
	return now == role
}

// Owner returns the process for whose release this one stands by.
func (t *Turn) Owner() Process { return t.result.Get().owner }

// AllAcceptHooks reports whether the CDI file may have hooks. The channel of Role also tells when this changes.
func (t *Turn) AllAcceptHooks() bool { return t == nil || !t.result.Get().hooksRefused }

// Problems returns what is wrong with the processes on the node.
func (t *Turn) Problems() []problem.Problem {
	if t == nil {
		return nil
	}
	return t.result.Get().problems
}
