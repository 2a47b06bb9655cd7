package cluster

import (
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
)

// Withheld returns why new containers do not get an HCA that a pool's selectors match. It returns false for a member,
// and for an HCA that is not meant for the pool.
func Withheld(pool report.Pool, hca string) (report.Rejection, bool) {
	for _, rejection := range pool.Rejected {
		if rejection.HCA == hca && slices.Contains([]api.Selector{report.CordonCheck, report.NetworkCheck, "uverbs"}, rejection.Selector) {
			return rejection, true
		}
	}
	return report.Rejection{}, false
}
