package pool

import (
	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
)

// applyCordon finds the HCAs that the Node's annotation names.
func (r *resolver) applyCordon() {
	if r.Node == nil || r.Node.Cordon == "" {
		return
	}
	byName := map[string][]*host.HCA{}
	for _, c := range r.candidates {
		for _, selector := range namingSelectors {
			for _, name := range c.values[selector] {
				byName[name] = append(byName[name], c.HCA)
			}
		}
	}
	r.cordoned = map[*host.HCA]bool{}
	for _, typed := range wording.Names(r.Node.Cordon) {
		name := typed
		if address, isAddress := wording.PCIAddress(typed); isAddress {
			name = address
		}
		for _, hca := range byName[name] {
			r.cordoned[hca] = true
		}
		if len(byName[name]) == 0 {
			r.UnmatchedCordons = append(r.UnmatchedCordons, typed)
		}
	}
}
