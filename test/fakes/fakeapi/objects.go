package fakeapi

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes/scheme"
)

// Object is one of any kind.
type Object interface {
	runtime.Object
	metav1.Object
}

var objectPath = regexp.MustCompile(`^/(?:api|apis/([^/]+))/v1(?:/namespaces/([^/]+))?/([a-z]+)(?:/([^/]+))?(?:/([a-z]+))?$`)

// target is what the path of a request names.
type target struct {
	kind                         schema.GroupVersionKind
	resource                     schema.GroupVersionResource
	namespace, name, subresource string
}

func (s *Server) serveObjects(w http.ResponseWriter, r *http.Request) {
	parts := objectPath.FindStringSubmatch(r.URL.Path)
	if parts == nil {
		http.NotFound(w, r)
		return
	}
	kind, isServed := kindOf(parts[1], parts[3])
	at := target{kind: kind, resource: resourceOf(kind), namespace: parts[2], name: parts[4], subresource: parts[5]}
	switch {
	case !isServed:
		http.NotFound(w, r)
	case at.subresource == "exec":
		s.exec(w, r, at.name)
	case r.URL.Query().Has("watch"):
		s.watch(w, r, at)
	default:
		object, err := s.answer(r, at)
		reply(w, object, err)
	}
}

func (s *Server) answer(r *http.Request, at target) (runtime.Object, error) {
	switch {
	case r.Method == http.MethodGet && at.name == "":
		return s.list(r, at)
	case r.Method == http.MethodGet:
		return s.tracker.Get(at.resource, at.namespace, at.name)
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, err
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	switch {
	case r.Method == http.MethodDelete, at.subresource == "eviction":
		s.writes++
		return &metav1.Status{Status: metav1.StatusSuccess}, s.tracker.Delete(at.resource, at.namespace, at.name)
	case r.Method == http.MethodPatch:
		return s.patch(at, body)
	default:
		return s.createOrUpdate(r, at, body)
	}
}

func (s *Server) createOrUpdate(r *http.Request, at target, body []byte) (runtime.Object, error) {
	decoded, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, &at.kind, nil)
	if err != nil {
		return nil, err
	}
	switch object := decoded.(type) {
	case *authorizationv1.SelfSubjectAccessReview:
		object.Status.Allowed = s.allows(object.Spec.ResourceAttributes)
		return object, nil
	case *resourceapi.ResourceSlice:
		s.dropDisabledFields(object)
	}
	object := decoded.(Object)
	object.SetNamespace(at.namespace)
	switch {
	case r.URL.Query().Has("dryRun"):
		return object, nil
	case r.Method == http.MethodPost:
		return object, s.create(at, object)
	default:
		s.writes++
		return object, s.store(object)
	}
}

func (s *Server) create(at target, object Object) error {
	if object.GetName() == "" {
		object.SetName(object.GetGenerateName() + strconv.Itoa(s.writes))
	}
	if _, err := s.tracker.Get(at.resource, at.namespace, object.GetName()); err == nil {
		return apierrors.NewAlreadyExists(at.resource.GroupResource(), object.GetName())
	}
	if s.options.Admit != nil {
		if err := s.options.Admit(object); err != nil {
			return apierrors.NewForbidden(at.resource.GroupResource(), object.GetName(), err)
		}
	}
	object.SetUID(types.UID(fmt.Sprint("uid-", s.writes)))
	s.writes++
	s.created = append(s.created, object.DeepCopyObject())
	return s.store(object)
}

func (s *Server) patch(at target, patch []byte) (runtime.Object, error) {
	object, err := s.tracker.Get(at.resource, at.namespace, at.name)
	if err != nil {
		return nil, err
	}
	before, err := json.Marshal(withKind(object))
	if err != nil {
		return nil, err
	}
	after, err := strategicpatch.StrategicMergePatch(before, patch, object)
	if err != nil {
		return nil, err
	}
	patched, _, err := scheme.Codecs.UniversalDeserializer().Decode(after, nil, nil)
	if err != nil {
		return nil, err
	}
	s.writes++
	return patched, s.store(patched.(Object))
}

// store creates or replaces an object, and sets its resource version. The caller holds writing.
func (s *Server) store(object Object) error {
	resource := resourceOf(withKind(object).GetObjectKind().GroupVersionKind())
	// The tracker's first object has the version 2.
	s.versions[resource] = cmp.Or(s.versions[resource], 1) + 1
	object.SetResourceVersion(strconv.Itoa(s.versions[resource]))
	err := s.tracker.Update(resource, object, object.GetNamespace())
	if apierrors.IsNotFound(err) {
		return s.tracker.Create(resource, object, object.GetNamespace())
	}
	return err
}

// allows goes by the URL that a request with the permission would have.
func (s *Server) allows(asked *authorizationv1.ResourceAttributes) bool {
	resource := strings.TrimSuffix(asked.Resource+"/"+asked.Subresource, "/")
	url := "/v1/" + resource + "?"
	if asked.Namespace != "" {
		url = "/v1/namespaces/" + asked.Namespace + "/" + resource + "?"
	}
	return !matches(s.options.Forbidden, url) && !slices.Contains(s.options.Denied, asked.Verb+" "+resource)
}

func (s *Server) dropDisabledFields(slice *resourceapi.ResourceSlice) {
	for i := range slice.Spec.Devices {
		if s.options.NoCapacity {
			slice.Spec.Devices[i].AllowMultipleAllocations = nil
		}
		if s.options.NoTaints {
			slice.Spec.Devices[i].Taints = nil
		}
	}
}
