package fakeapi

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
)

// kinds has all that the server serves, by API group. Each has the version v1.
var kinds = map[string][]string{
	"":                             {"Node", "Pod", "ConfigMap", "Event", "ResourceQuota"},
	"apps":                         {"DaemonSet"},
	"coordination.k8s.io":          {"Lease"},
	"batch":                        {"Job"},
	"networking.k8s.io":            {"ServiceCIDR"},
	"resource.k8s.io":              {"ResourceSlice", "ResourceClaim", "DeviceClass", "DeviceTaintRule"},
	"admissionregistration.k8s.io": {"ValidatingAdmissionPolicy"},
	"authorization.k8s.io":         {"SelfSubjectAccessReview"},
}

var clusterWide = []string{"Node", "ServiceCIDR", "ResourceSlice", "DeviceClass", "DeviceTaintRule", "ValidatingAdmissionPolicy", "SelfSubjectAccessReview"}

func resourceOf(kind schema.GroupVersionKind) schema.GroupVersionResource {
	resource, _ := meta.UnsafeGuessKindToResource(kind)
	return resource
}

// kindOf finds the kind of a resource, such as "pods".
func kindOf(group, resource string) (kind schema.GroupVersionKind, isServed bool) {
	for _, name := range kinds[group] {
		kind = schema.GroupVersionKind{Group: group, Version: "v1", Kind: name}
		if resourceOf(kind).Resource == resource {
			return kind, true
		}
	}
	return kind, false
}

// discover answers a request for the server's version or APIs, and reports whether it was one.
func (s *Server) discover(w http.ResponseWriter, r *http.Request) bool {
	path := r.URL.Path
	group := strings.TrimSuffix(strings.TrimPrefix(path, "/apis/"), "/v1")
	switch {
	case path == "/version":
		_ = json.NewEncoder(w).Encode(version.Info{GitVersion: cmp.Or(s.options.Version, "v1.37.2")})
	case path == "/api":
		reply(w, &metav1.APIVersions{Versions: []string{"v1"}}, nil)
	case path == "/apis":
		reply(w, groups(), nil)
	case path == "/api/v1":
		list := resourcesOf("")
		list.APIResources = append(list.APIResources, metav1.APIResource{Name: "pods/eviction", Kind: "Eviction", Group: "policy", Version: "v1"})
		reply(w, list, nil)
	case kinds[group] != nil:
		reply(w, resourcesOf(group), nil)
	default:
		return false
	}
	return true
}

func groups() *metav1.APIGroupList {
	list := &metav1.APIGroupList{}
	// The first is the core group, which is not listed here.
	for _, name := range slices.Sorted(maps.Keys(kinds))[1:] {
		only := metav1.GroupVersionForDiscovery{GroupVersion: name + "/v1", Version: "v1"}
		list.Groups = append(list.Groups, metav1.APIGroup{Name: name, Versions: []metav1.GroupVersionForDiscovery{only}, PreferredVersion: only})
	}
	return list
}

func resourcesOf(group string) *metav1.APIResourceList {
	groupVersion := schema.GroupVersion{Group: group, Version: "v1"}
	list := &metav1.APIResourceList{GroupVersion: groupVersion.String()}
	for _, kind := range kinds[group] {
		name := resourceOf(groupVersion.WithKind(kind)).Resource
		list.APIResources = append(list.APIResources, metav1.APIResource{Name: name, Kind: kind, Namespaced: !slices.Contains(clusterWide, kind)})
	}
	return list
}
