package fakefleet

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/naming"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
)

// numberIn returns the number at the end of a name, such as node-7 or mlx5_3.
func numberIn(name string) int {
	number, _ := strconv.Atoi(name[strings.LastIndexAny(name, "-_")+1:])
	return number
}

func nodeName(node int) string { return fmt.Sprint("node-", node) }

func hcaName(rail int) string { return fmt.Sprint("mlx5_", rail) }

// node has the label rack, which is the same for each four.
func (f *Fleet) node(number int) *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodeName(number), Labels: map[string]string{"rack": strconv.Itoa(number / 4)}}}
	if f.options.Legacy {
		node.Status.Capacity = corev1.ResourceList{Pool: resource.MustParse("63")}
		node.Status.Allocatable = node.Status.Capacity
	}
	return node
}

func (f *Fleet) listNodes(*http.Request) runtime.Object {
	var list corev1.NodeList
	for number := range f.options.Nodes {
		list.Items = append(list.Items, *f.node(number))
	}
	return &list
}

func (f *Fleet) getOrPatchNode(r *http.Request) runtime.Object {
	if r.Method == http.MethodPatch {
		patch, _ := io.ReadAll(r.Body)
		f.patches = append(f.patches, r.PathValue("name")+" "+string(patch))
	}
	return f.node(numberIn(r.PathValue("name")))
}

// listDrivers gives no other list of all pods anything, so no share is in use.
func (f *Fleet) listDrivers(r *http.Request) runtime.Object {
	plugin := "dra"
	if f.options.Legacy {
		plugin = "legacy"
	}
	_, onlyNode, _ := strings.Cut(r.FormValue("fieldSelector"), "spec.nodeName=")
	var list corev1.PodList
	for node := range f.options.Nodes {
		if r.FormValue("labelSelector") == "" || onlyNode != "" && onlyNode != nodeName(node) {
			continue
		}
		list.Items = append(list.Items, corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "system", Name: fmt.Sprint("driver-", node), Labels: map[string]string{"app.kubernetes.io/component": plugin}},
			Spec: corev1.PodSpec{
				NodeName:    nodeName(node),
				HostNetwork: true,
				Containers:  []corev1.Container{{Name: "main", Args: []string{"--node-name=" + nodeName(node)}}},
				Volumes:     []corev1.Volume{{VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/var/lib/kubelet/plugins_registry"}}}},
			},
		})
	}
	return &list
}

func (f *Fleet) listSlices(*http.Request) runtime.Object {
	var list resourceapi.ResourceSliceList
	if f.options.Legacy {
		return &list
	}
	device := func(name, hca string) resourceapi.Device {
		return resourceapi.Device{
			Name:     name,
			Capacity: map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{api.CapacityShares: {Value: resource.MustParse("63")}},
			Attributes: map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{
				api.AttributeResourcePrefix: {StringValue: new("rdma")},
				api.AttributeResourceName:   {StringValue: new("roce")},
				api.AttributeRdmaDevice:     {StringValue: &hca},
			},
		}
	}
	devices := []resourceapi.Device{device("shared-0", ""), device("shared-1", "")}
	if f.options.PerHCA {
		devices = nil
		for rail := range f.options.Rails {
			devices = append(devices, device(fmt.Sprint("pci-", rail), hcaName(rail)))
		}
	}
	for node := range f.options.Nodes {
		pool := resourceapi.ResourcePool{Name: nodeName(node) + "/" + naming.Unique("roce", Pool), ResourceSliceCount: 1}
		list.Items = append(list.Items, resourceapi.ResourceSlice{
			Spec: resourceapi.ResourceSliceSpec{Driver: api.DriverName, NodeName: new(nodeName(node)), Pool: pool, Devices: devices},
		})
	}
	return &list
}

func (f *Fleet) report(node int) *report.Report {
	r := &report.Report{Pools: []report.Pool{{Name: Pool, PerHCA: f.options.PerHCA, Healthy: true}}}
	for rail := range f.options.Rails {
		r.Pools[0].HCAs = append(r.Pools[0].HCAs, hcaName(rail))
		r.HCAs = append(r.HCAs, report.HCA{
			Name:     hcaName(rail),
			ID:       fmt.Sprint("pci-", rail),
			Function: report.Function{PCIAddress: fmt.Sprintf("0000:%02x:00.0", rail), Driver: "mlx5_core"},
			Ports:    []report.Port{{Number: 1, State: "ACTIVE", LinkLayer: "Ethernet"}},
		})
	}
	if f.options.Report != nil {
		f.options.Report(node, r)
	}
	return r
}
