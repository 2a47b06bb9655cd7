package main

import (
	"fmt"
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/cmd/kubectl-rdma/internal/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/spelling"
)

// filter is the pools and the node that the user has named. What is empty stands for all.
type filter struct {
	pools []string
	node  string
}

func (f filter) hasPool(pool string) bool { return len(f.pools) == 0 || slices.Contains(f.pools, pool) }

func (f filter) has(pool, node string) bool {
	return f.hasPool(pool) && (f.node == "" || f.node == node)
}

// check refuses a name that the cluster does not have. After a typo, an empty answer would read as "nobody uses it".
func (f filter) check(view *cluster.View, use *cluster.Use) error {
	// With fewer rights, a name may be right and yet not be seen.
	if !view.SeesNodes {
		return nil
	}
	// Pods can outlast their pool, and claims their Node.
	heldOnNode := slices.ContainsFunc(use.Holders, func(h cluster.Holder) bool { return h.Node == f.node })
	if f.node != "" && view.Nodes[f.node] == nil && !heldOnNode {
		return fmt.Errorf(`--node: there is no node %q; "kubectl get nodes" lists them`, f.node)
	}
	if !view.SeesSlices {
		return nil
	}
	known := view.Pools()
	for _, pool := range f.pools {
		held := slices.ContainsFunc(use.Holders, func(h cluster.Holder) bool { return h.Pool == pool })
		if held || slices.Contains(known, pool) {
			continue
		}
		if len(known) == 0 {
			return fmt.Errorf("there is no pool %q, nor any other; check that the driver is installed", pool)
		}
		return fmt.Errorf("there is no pool %q; did you mean %s?", pool, spelling.Nearest(pool, known))
	}
	return nil
}
