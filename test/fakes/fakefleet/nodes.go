package fakefleet

import (
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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

func (f *Fleet) driver(node int) *corev1.Pod {
	plugin := "dra"
	if f.options.Legacy {
		plugin = "legacy"
	}
	labels := map[string]string{"app.kubernetes.io/part-of": "rdma-shared-driver", "app.kubernetes.io/component": plugin}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "system", Name: fmt.Sprint("driver-", node), Labels: labels},
		Spec: corev1.PodSpec{
			NodeName:    nodeName(node),
			HostNetwork: true,
			Containers:  []corev1.Container{{Name: "main", Args: []string{"--node-name=" + nodeName(node)}}},
			Volumes:     []corev1.Volume{{VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/var/lib/kubelet/plugins_registry"}}}},
		},
		Status: corev1.PodStatus{Phase: corev1.PodRunning},
	}
}

func (f *Fleet) slice(node int) *resourceapi.ResourceSlice {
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
	pool := resourceapi.ResourcePool{Name: nodeName(node) + "/" + naming.Unique("roce", Pool), ResourceSliceCount: 1}
	return &resourceapi.ResourceSlice{
		ObjectMeta: metav1.ObjectMeta{Name: nodeName(node)},
		Spec:       resourceapi.ResourceSliceSpec{Driver: api.DriverName, NodeName: new(nodeName(node)), Pool: pool, Devices: devices},
	}
}

func (f *Fleet) report(node int) *report.Report {
	r := &report.Report{Pools: []report.Pool{{Name: Pool, Settings: api.Settings{PerHCA: f.options.PerHCA}, Healthy: true}}}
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
