package fakeapi

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"
)

// Put creates or replaces objects, as an admin or a controller would.
func (s *Server) Put(objects ...Object) {
	s.writing.Lock()
	defer s.writing.Unlock()
	for _, object := range objects {
		s.must(s.store(object.DeepCopyObject().(Object)))
	}
}

// Delete deletes an object, unless it has gone already.
func (s *Server) Delete(object Object) {
	s.writing.Lock()
	defer s.writing.Unlock()
	resource := resourceOf(withKind(object).GetObjectKind().GroupVersionKind())
	_ = s.tracker.Delete(resource, object.GetNamespace(), object.GetName())
}

// AddManifests puts the objects of some YAML documents.
func (s *Server) AddManifests(manifests string) {
	for manifest := range strings.SplitSeq(manifests, "\n---\n") {
		text, err := yaml.YAMLToJSON([]byte("---\n" + manifest))
		if err == nil && string(text) == "null" {
			continue
		}
		object, _, decodeErr := scheme.Codecs.UniversalDeserializer().Decode(text, nil, nil)
		if err := cmp.Or(err, decodeErr); err != nil {
			s.t.Fatal(err, "\n", manifest)
		}
		if claim, isClaim := object.(*resourceapi.ResourceClaim); isClaim {
			complete(claim)
		}
		s.Put(object.(Object))
	}
}

// complete gives a claim the defaults that the API server would, and names for its requests.
func complete(claim *resourceapi.ResourceClaim) {
	setDefaults := func(mode *resourceapi.DeviceAllocationMode, count *int64) {
		*mode = cmp.Or(*mode, resourceapi.DeviceAllocationModeExactCount)
		if *mode == resourceapi.DeviceAllocationModeExactCount {
			*count = cmp.Or(*count, 1)
		}
	}
	for i := range claim.Spec.Devices.Requests {
		request := &claim.Spec.Devices.Requests[i]
		request.Name = cmp.Or(request.Name, fmt.Sprint("r", i))
		if request.Exactly != nil {
			setDefaults(&request.Exactly.AllocationMode, &request.Exactly.Count)
		}
		for j := range request.FirstAvailable {
			way := &request.FirstAvailable[j]
			way.Name = fmt.Sprint("s", j)
			setDefaults(&way.AllocationMode, &way.Count)
		}
	}
}

// All returns copies of the objects of the same kind as example, by namespace and name.
func All[Kind Object](s *Server, example Kind) (objects []Kind) {
	kind := withKind(example).GetObjectKind().GroupVersionKind()
	list, err := s.tracker.List(resourceOf(kind), kind, "")
	s.must(err)
	for _, item := range sortedItems(list) {
		objects = append(objects, item.(Kind))
	}
	return objects
}

// Created returns all that clients have created, in order.
func (s *Server) Created() []runtime.Object {
	s.writing.Lock()
	defer s.writing.Unlock()
	return slices.Clone(s.created)
}

// Holds reports whether an object is there now.
func (s *Server) Holds(object Object) bool {
	resource := resourceOf(withKind(object.DeepCopyObject()).GetObjectKind().GroupVersionKind())
	_, err := s.tracker.Get(resource, object.GetNamespace(), object.GetName())
	return err == nil
}

// Writes returns how often clients have changed an object.
func (s *Server) Writes() int {
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.writes
}
