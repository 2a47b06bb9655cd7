package scheduled

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/fabricready"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/fabric"
)

// The reasons of the condition. They are stable names.
const (
	portsPassed   = "PortsPassed"
	portsFailed   = "PortsFailed"
	portsUntested = "PortsUntested"
)

// bootMark ends a condition's message, which is the only place that it has for the boot that was checked.
func bootMark(node *corev1.Node) string {
	return fmt.Sprintf(" (boot %.8s)", node.Status.NodeInfo.BootID)
}

func isOfThisBoot(condition *corev1.NodeCondition, node *corev1.Node) bool {
	return strings.HasSuffix(condition.Message, bootMark(node))
}

func isDue(node *corev1.Node, maxAge time.Duration) bool {
	last := fabricready.Of(node)
	return last == nil || last.Status != corev1.ConditionTrue || !isOfThisBoot(last, node) || time.Since(last.LastHeartbeatTime.Time) > maxAge
}

// conditionOf returns what a node's results make of its condition, or nil if that is to stay as it is.
func conditionOf(node *corev1.Node, results []fabric.Result) *corev1.NodeCondition {
	bad := slices.DeleteFunc(slices.Clone(results), func(r fabric.Result) bool { return !r.Verdict.IsBad() })
	untested := slices.DeleteFunc(slices.Clone(results), func(r fabric.Result) bool { return r.Verdict != fabric.Untested })
	last := fabricready.Of(node)
	next := &corev1.NodeCondition{Type: api.FabricReady, LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now()}
	switch {
	case len(bad) > 0:
		next.Status = corev1.ConditionFalse
		next.Reason = portsFailed
		next.Message = describe(bad)
	case len(results) > 0 && len(untested) == 0:
		next.Status = corev1.ConditionTrue
		next.Reason = portsPassed
		next.Message = "all ports have passed"
	case last != nil && last.Status == corev1.ConditionFalse && isOfThisBoot(last, node):
		// Nothing has shown that the port is mended, and Unknown would end its alert.
		return nil
	default:
		next.Status = corev1.ConditionUnknown
		next.Reason = portsUntested
		next.Message = describe(untested)
	}
	next.Message += bootMark(node)
	if last != nil && last.Status == next.Status {
		next.LastTransitionTime = last.LastTransitionTime
	}
	return next
}

// describe names each port once, though it may be in several pools. It is bounded, since every watcher of Nodes gets it.
func describe(results []fabric.Result) string {
	const mostPorts = 8
	if len(results) == 0 {
		return "the node offers no pool"
	}
	var ports, lines []string
	for _, r := range results {
		port := "the node"
		if r.HCA != "" {
			port = fmt.Sprintf("port %d of %s", r.Port, r.HCA)
		}
		if !slices.Contains(ports, port) {
			ports = append(ports, port)
			lines = append(lines, fmt.Sprintf("%s is %s: %.400s", port, r.Verdict, r.Cause))
		}
	}
	if len(lines) > mostPorts {
		lines = append(lines[:mostPorts], fmt.Sprintf("And %d more", len(lines)-mostPorts))
	}
	return strings.Join(lines, ". ")
}

// conditionPatch is a strategic merge patch, which leaves the conditions of other types alone.
type conditionPatch struct {
	Status struct {
		Conditions []corev1.NodeCondition `json:"conditions"`
	} `json:"status"`
}

func writeCondition(ctx context.Context, client *cluster.Client, node string, condition corev1.NodeCondition) error {
	var patch conditionPatch
	patch.Status.Conditions = []corev1.NodeCondition{condition}
	text, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	return cluster.Retry(ctx, func() error {
		_, err := client.CoreV1().Nodes().PatchStatus(ctx, node, text)
		return err
	})
}
