// Package fabricready reads the Node's condition in which the scheduled check leaves its result.
package fabricready

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/rdma-shared/rdma-shared-driver/api"
)

// Of returns nil for a node that has never been checked, and for no node.
func Of(node *corev1.Node) *corev1.NodeCondition {
	if node == nil {
		return nil
	}
	if only := Only(node.Status.Conditions); len(only) > 0 {
		return &only[0]
	}
	return nil
}

// Only returns a new list without the other conditions.
func Only(conditions []corev1.NodeCondition) []corev1.NodeCondition {
	for _, condition := range conditions {
		if condition.Type == api.FabricReady {
			return []corev1.NodeCondition{condition}
		}
	}
	return nil
}
