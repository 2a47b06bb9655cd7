package cdi

import "github.com/rdma-shared/rdma-shared-driver/pkg/problem"

// Election says which of the driver's processes on a node writes the files. Two run side by side in an upgrade.
type Election interface {
	// IsWriter reports whether this process does, and IsFollower whether a newer one of the same installation does.
	IsWriter() bool
	IsFollower() bool
	// Changed returns a channel that is closed when either may have changed.
	Changed() <-chan struct{}
}

// Hook keeps the program on the host that gives containers their memlock and interfaces.
type Hook interface {
	// Install puts the program at Path, or restores it.
	Install()
	Path() string
	// Usable reports whether the last Install has left a program that can run. If not, Problems says why.
	Usable() bool
	Problems() []problem.Problem
}
