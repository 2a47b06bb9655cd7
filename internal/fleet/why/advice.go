package why

import (
	"context"
	"fmt"
)

// This file words the advice to run a command. A tenant may not run most of them, and is told whom to ask.

func (q *question) runInspect(ctx context.Context, node string) string {
	return run("kubectl rdma inspect "+node, q.MayAskDriver(ctx, node))
}

// runWith is for a command that needs a permission on the whole cluster.
func (q *question) runWith(ctx context.Context, permission, command string) string {
	lacking, err := q.MayNot(ctx, "", permission)
	return run(command, err == nil && len(lacking) == 0)
}

func run(command string, userMay bool) string {
	if userMay {
		return fmt.Sprintf("run %q", command)
	}
	return fmt.Sprintf("ask an admin to run %q", command)
}

// remedyFor returns the usual one for a cause, which holds for a pool on a node.
func (q *question) remedyFor(ctx context.Context, cause Cause, pool, node string) string {
	switch cause {
	case Full:
		return fmt.Sprintf("wait, or have an admin raise rdmaHcaMax. To see who has the shares, %s.", q.runWith(ctx, "list pods", "kubectl rdma pods -A "+pool))
	case Cordoned:
		return fmt.Sprintf("when the HCAs are fit again, %s.", q.runWith(ctx, "patch nodes", "kubectl rdma uncordon "+node))
	case Unhealthy:
		return q.runInspect(ctx, node) + ", which names the ports that are down."
	case Tainted:
		return `have an admin delete the rule in "kubectl get devicetaintrules", or tolerate its key and effect in a claim.`
	case Empty:
		return q.runInspect(ctx, node) + ", which says why no HCA is in the pool."
	case Impossible:
		return askForLess
	default:
		return "check the pod's nodeSelector and tolerations, the pool's nodeSelector, and that the driver runs there. A new pool can take a minute to appear."
	}
}
