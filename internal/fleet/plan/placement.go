package plan

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

// placesDriverOn reports whether the chart's DaemonSets would have a pod on a node. One that runs there already
// stays in spite of a NoSchedule taint.
func (i *installation) placesDriverOn(node *corev1.Node, runsThere bool) bool {
	// All of them have the same rules.
	pod := i.drivers[0].Pod
	// An affinity that cannot be parsed matches no node, also for the scheduler.
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
	_, repelled := scheduling.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, pod.Spec.Tolerations, func(taint *corev1.Taint) bool {
		// A DaemonSet's pods tolerate the taints of a node that is cordoned or not ready.
		if strings.HasPrefix(taint.Key, "node.kubernetes.io/") {
			return false
		}
		return taint.Effect == corev1.TaintEffectNoExecute || taint.Effect == corev1.TaintEffectNoSchedule && !runsThere
	}, true)
	return matches && !repelled
}
