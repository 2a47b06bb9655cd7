package config

import (
	"math"

	"github.com/rdma-shared/rdma-shared-driver/api"
)

const (
	handlesKey = "handles"
	objectsKey = "objects"
	// maxPodLimit is one below the number that the kernel takes as no limit.
	maxPodLimit = math.MaxInt32 - 1
)

// podLimits refuses an unknown key, since to ignore it would lift a limit.
func (r *reader) podLimits(f field) api.PodLimits {
	if f.Node == nil {
		return api.PodLimits{}
	}
	values := r.strictMapping(f, handlesKey, objectsKey)
	return api.PodLimits{Handles: r.limit(values[handlesKey], maxPodLimit), Objects: r.limit(values[objectsKey], maxPodLimit)}
}

// limit refuses a key without a value, since the default is the widest.
func (r *reader) limit(f field, high int) int {
	if f.Node != nil && !f.present() {
		r.fail(f, "it has no value", "write a whole number, or remove the key for no limit")
	}
	return r.integer(f, 0, 1, high)
}
