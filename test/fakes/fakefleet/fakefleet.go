// Package fakefleet puts nodes and a RoCE fabric behind a fake API server, for "kubectl rdma check".
// Pods run as soon as they are created, and an exec answers as the check's scripts would.
package fakefleet

import (
	"fmt"
	"math"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/rdma-shared/rdma-shared-driver/internal/report"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
)

// Pool is the one that all nodes offer. They are node-0 and up, and their HCAs mlx5_0 and up.
const Pool = "rdma/roce"

// Options say what the fleet has, and what is wrong with it.
type Options struct {
	Nodes, Rails int
	// Legacy offers the pool as a device plugin does. PerHCA is for DRA.
	Legacy, PerHCA bool
	// HidesGIDs shows GIDs only to pods with hostNetwork, as NVIDIA's OFED does.
	HidesGIDs bool
	// Delay is how long each answer takes.
	Delay time.Duration
	// Denied are permissions that the user lacks, such as "create jobs".
	Denied []string
	// Fails is as in fakeapi.Options.
	Fails func(request string) int
	// Admit may refuse a pod, or change its status.
	Admit func(node int, pod *corev1.Pod) error
	// Report and Survey may change what the driver and the check's pod say of a node.
	Report func(node int, r *report.Report)
	Survey func(node int, lines string) string
	// PerftestOptions are those of perftest that every trial must have, after the HCA and its port. The default names the pod's GID.
	PerftestOptions string
	// Perftest returns what send.sh prints of a run, or "" for one that passes.
	Perftest func(from, to, rail int, large bool) string
}

// Fleet is a running one.
type Fleet struct {
	*fakeapi.Server
	options Options
	// pods has each pod of the check, by its name.
	pods sync.Map
}

// Start serves a fleet until the test ends.
func Start(t testing.TB, options Options) *Fleet {
	f := &Fleet{options: options}
	// A real server's pages are as large as the client asks for.
	f.Server = fakeapi.Start(t, "", fakeapi.Options{Delay: options.Delay, Denied: options.Denied, Fails: options.Fails, PageSize: math.MaxInt, Admit: f.admit, Exec: f.exec})
	for node := range options.Nodes {
		f.Put(f.node(node), f.driver(node))
		if !options.Legacy {
			f.Put(f.slice(node))
		}
	}
	return f
}

// Left names the objects that the client has created, and not deleted.
func (f *Fleet) Left() (left []string) {
	for _, created := range f.Created() {
		if object := created.(fakeapi.Object); f.Holds(object) {
			left = append(left, fmt.Sprintf("%T %s", object, object.GetName()))
		}
	}
	return left
}

// DeletePodOn deletes the check's pod on a node, as an eviction would.
func (f *Fleet) DeletePodOn(node int) {
	for _, stored := range f.pods.Range {
		if pod := stored.(*corev1.Pod); nodeOf(pod) == node && f.Holds(pod) {
			f.Delete(pod)
		}
	}
}

func (f *Fleet) admit(object runtime.Object) error {
	pod, isPod := object.(*corev1.Pod)
	if !isPod {
		return nil
	}
	node := nodeOf(pod)
	pod.Status = corev1.PodStatus{
		Phase:             corev1.PodRunning,
		PodIPs:            []corev1.PodIP{{IP: fmt.Sprintf("10.88.%d.%d", node/256, node%256)}},
		ContainerStatuses: []corev1.ContainerStatus{{Name: pod.Spec.Containers[0].Name, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}},
	}
	f.pods.Store(pod.Name, pod.DeepCopy())
	if f.options.Admit == nil {
		return nil
	}
	return f.options.Admit(node, pod)
}

func nodeOf(pod *corev1.Pod) int {
	return numberIn(pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchFields[0].Values[0])
}
