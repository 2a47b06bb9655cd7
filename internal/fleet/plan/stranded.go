package plan

import (
	"slices"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
)

const (
	poolGoes    = "its pool goes"
	hookIsGone  = "its pool's network needs the hook, which would not run"
	poolEmpties = "its pool has no HCA left"
)

// strands returns why the upgrade would keep a holder from restarting, or "". One that cannot restart now is not its doing.
func (o *outlook) strands(holder cluster.Holder) string {
	if o.whyNoRestart(holder, o.before) != "" {
		return ""
	}
	return o.whyNoRestart(holder, o.after)
}

func (o *outlook) whyNoRestart(holder cluster.Holder, node reports) string {
	if holder.Plugin == cluster.DRA {
		return whyNoClaim(holder, node[cluster.DRA])
	}
	// The kubelet restarts a container only while a device plugin has its resource. In mode dra a placeholder does.
	if node[cluster.Legacy] == nil {
		if node.first().Pool(holder.Pool).Name == "" {
			return poolGoes
		}
		return ""
	}
	pool := node[cluster.Legacy].Pool(holder.Pool)
	switch {
	case pool.Name == "":
		return poolGoes
	case pool.PerHCA:
		return "the legacy plugin does not serve a pool with perHCA"
	case lacksHook(node[cluster.Legacy], holder.Pool) && o.legacyCDI:
		return hookIsGone
	case pool.Empty != "" && o.legacyCDI:
		return poolEmpties
	default:
		return ""
	}
}

// whyNoClaim follows the CDI file, which must go on defining the names that the claim was prepared with.
func whyNoClaim(holder cluster.Holder, r *report.Report) string {
	if r == nil {
		return "the DRA driver goes: the pod cannot start again after a reboot, and stays Terminating when deleted"
	}
	pool := r.Pool(holder.Pool)
	own := holder.OwnHCAs(r)
	switch {
	case pool.Name == "":
		return poolGoes
	case lacksHook(r, holder.Pool):
		return hookIsGone
	case pool.Empty != "", len(own) == 0 && len(pool.HCAs) == 0:
		return poolEmpties
	case len(own) > 0 && !pool.PerHCA:
		return "it has claimed single HCAs, and its pool loses perHCA"
	}
	for _, hca := range own {
		if !slices.Contains(pool.HCAs, hca) && !slices.Contains(cluster.CordonedIn(pool), hca) {
			return "its pool loses " + hca + ", which it has claimed"
		}
	}
	return ""
}
