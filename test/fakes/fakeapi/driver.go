package fakeapi

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/rdma-shared/rdma-shared-driver/test/harness"
)

// This file has what the tests of a running driver do with its Node, its slices and its Events.

// StartWithNode starts a server that has the Node of the harness, with the UID "first".
func StartWithNode(t testing.TB, options Options) *Server {
	s := Start(t, "", options)
	s.CreateNode("first")
	return s
}

// CreateNode makes the Node anew, with nothing allocatable.
func (s *Server) CreateNode(uid types.UID) {
	s.Put(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: harness.NodeName, UID: uid}})
}

// DeleteNode deletes the Node.
func (s *Server) DeleteNode() { s.Delete(s.node()) }

func (s *Server) node() *corev1.Node { return All(s, &corev1.Node{})[0] }

// SetAllocatable sets what the Node lists.
func (s *Server) SetAllocatable(allocatable corev1.ResourceList) {
	node := s.node()
	node.Status.Allocatable = allocatable
	s.Put(node)
}

// SetLabels replaces the Node's labels.
func (s *Server) SetLabels(labels map[string]string) {
	node := s.node()
	node.Labels = labels
	s.Put(node)
}

// SetAnnotations replaces the Node's annotations.
func (s *Server) SetAnnotations(annotations map[string]string) {
	node := s.node()
	node.Annotations = annotations
	s.Put(node)
}

// Slices returns the ResourceSlices, by name.
func (s *Server) Slices() []*resourceapi.ResourceSlice { return All(s, &resourceapi.ResourceSlice{}) }

// Devices returns the devices of a pool, by its resourceName.
func (s *Server) Devices(name string) (devices []resourceapi.Device) {
	for _, slice := range s.Slices() {
		for _, device := range slice.Spec.Devices {
			if *device.Attributes["resourceName"].StringValue == name {
				devices = append(devices, device)
			}
		}
	}
	return devices
}

// Shares returns the shares of a pool's untainted devices, in either layout.
func (s *Server) Shares(name string) (shares int) {
	for _, device := range s.Devices(name) {
		if capacity := device.Capacity["shares"].Value; len(device.Taints) == 0 {
			shares += max(int(capacity.Value()), 1)
		}
	}
	return shares
}

// DeleteSlices does what a kubelet does when it starts.
func (s *Server) DeleteSlices() {
	for _, slice := range s.Slices() {
		s.Delete(slice)
	}
}

// Events returns each Event that a client has created, as "Kind name Reason: message".
func (s *Server) Events() (events []string) {
	for _, object := range s.Created() {
		if event, isEvent := object.(*corev1.Event); isEvent {
			events = append(events, fmt.Sprintf("%s %s %s: %s", event.InvolvedObject.Kind, event.InvolvedObject.Name, event.Reason, event.Message))
		}
	}
	return events
}
