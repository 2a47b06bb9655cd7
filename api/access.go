package api

import "slices"

// Access says which of an HCA's device nodes a container gets.
type Access string

// The access levels. Each includes the one before it.
const (
	AccessVerbs Access = "verbs" // uverbs and rdma_cm
	AccessMAD   Access = "mad"   // and umad
	AccessFull  Access = "full"  // and issm
)

// AccessLevels returns all levels, narrowest first.
func AccessLevels() []Access { return []Access{AccessVerbs, AccessMAD, AccessFull} }

// Narrow returns the narrower of a and b.
func (a Access) Narrow(b Access) Access {
	if levels := AccessLevels(); slices.Index(levels, b) < slices.Index(levels, a) {
		return b
	}
	return a
}
