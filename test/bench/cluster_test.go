//go:build lab

package bench

import (
	"encoding/json"
	"fmt"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	drapb "k8s.io/kubelet/pkg/apis/dra/v1"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakekubelet"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
	"github.com/rdma-shared/rdma-shared-driver/test/lab"
)

var create = metav1.CreateOptions{}

func startControlPlane(b *testing.B, config string) *lab.Lab {
	ctx, stop := signal.NotifyContext(b.Context(), syscall.SIGINT, syscall.SIGTERM)
	b.Cleanup(stop)
	// The scheduler's default of 50 requests a second would be all that is measured.
	l, err := lab.Start(ctx, lab.Options{NoGuest: true, Scheduler: []string{"--kube-api-qps=5000", "--kube-api-burst=5000"}})
	h.Must(b, err)
	b.Cleanup(l.Close)
	for _, class := range h.Classes(b, config) {
		_, err := l.Client.ResourceV1().DeviceClasses().Create(ctx, class, create)
		h.Must(b, err)
	}
	return l
}

// each runs n calls, at most limit at a time.
func each(b *testing.B, n, limit int, call func(i int) error) {
	var group errgroup.Group
	group.SetLimit(limit)
	for i := range n {
		group.Go(func() error { return call(i) })
	}
	h.Must(b, group.Wait())
}

func addNode(b *testing.B, l *lab.Lab, name string) error {
	room := corev1.ResourceList{"cpu": resource.MustParse("64"), "memory": resource.MustParse("1Ti"), "pods": resource.MustParse("250")}
	_, err := l.Client.CoreV1().Nodes().Create(b.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name},
		Status: corev1.NodeStatus{Capacity: room, Allocatable: room}}, create)
	return err
}

// addNodes adds node-0 and up, each with a copy of the published slices.
func addNodes(b *testing.B, l *lab.Lab, nodes int, published []*resourceapi.ResourceSlice) {
	each(b, nodes, 8, func(i int) error {
		name := fmt.Sprint("node-", i)
		err := addNode(b, l, name)
		for j := 0; j < len(published) && err == nil; j++ {
			slice := &resourceapi.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(name, "-", j)}, Spec: *published[j].Spec.DeepCopy()}
			slice.Spec.NodeName = &name
			slice.Spec.Pool.Name = strings.Replace(slice.Spec.Pool.Name, h.NodeName, name, 1)
			_, err = l.Client.ResourceV1().ResourceSlices().Create(b.Context(), slice, create)
		}
		return err
	})
}

func oneShare() resourceapi.DeviceClaim {
	return resourceapi.DeviceClaim{Requests: []resourceapi.DeviceRequest{h.Request("rdma", "rail0.rdma", 1, 0)}}
}

func BenchmarkPrepareAgainstGETs(b *testing.B) {
	const claims = 250
	config := h.Rails(1, 1000)
	l := startControlPlane(b, config)
	h.Must(b, addNode(b, l, h.NodeName))
	n := h.NewNode(b, fakehost.IB(b, 1), fakekubelet.Options{}, config)
	n.Start(draBinary, "--node-name", h.NodeName, "--kubeconfig", l.Kubeconfig).WaitForStatus("/readyz", 200)
	published := startDriver(b, "dra", fakehost.IB(b, 1), config).api.Slices()
	scheduler := h.NewScheduler(h.Classes(b, config))
	client := l.Client.ResourceV1().ResourceClaims("default")
	var requests []*drapb.NodePrepareResourcesRequest
	for range claims {
		claim, err := scheduler.Try(b.Context(), published, oneShare())
		h.Must(b, err)
		stored, err := client.Create(b.Context(), claim, create)
		h.Must(b, err)
		stored.Status = claim.Status
		_, err = client.UpdateStatus(b.Context(), stored, metav1.UpdateOptions{})
		h.Must(b, err)
		requests = append(requests, &drapb.NodePrepareResourcesRequest{Claims: []*drapb.Claim{{Namespace: "default", Name: stored.Name, Uid: string(stored.UID)}}})
	}

	written := watch.NewPrompt()
	h.Must(b, watch.Dirs(b.Context(), watch.Content, written.Send, n.CDIDir, n.Kubelet.Root+"/plugins/"+api.DriverName))
	plugin := drapb.NewDRAPluginClient(n.Kubelet.Plugin(api.DriverName).Conn)
	atOnce := func(call func(i int) error) func() time.Duration {
		return func() time.Duration {
			time.Sleep(time.Second) // For the driver's rate limiter to fill up again.
			return timed(func() { each(b, claims, claims, call) })
		}
	}
	compare(b, 11, 1.5, atOnce(func(i int) error {
		_, err := client.Get(b.Context(), requests[i].GetClaims()[0].GetName(), metav1.GetOptions{})
		return err
	}), atOnce(func(i int) error {
		response, err := plugin.NodePrepareResources(b.Context(), requests[i])
		if err == nil && len(response.GetClaims()[requests[i].GetClaims()[0].GetUid()].GetDevices()) != 1 {
			err = fmt.Errorf("%v", response)
		}
		return err
	}))
	hold(b, float64(len(written)), 0, "files-written")
}

func BenchmarkAllocatorFailingAgainstSucceeding(b *testing.B) {
	config := h.Rails(8, 1000)
	d := startDriver(b, "dra", fakehost.IB(b, 8), config)
	h.Eventually(b, "slices", 8, func() int { return len(d.api.Slices()) })
	published := d.api.Slices()
	classes := h.Classes(b, config)
	var devices resourceapi.DeviceClaim
	for i := range 8 {
		devices.Requests = append(devices.Requests, h.Request(fmt.Sprint("r", i), fmt.Sprintf("rail%d.rdma", i), 1, 0))
	}
	free := h.NewScheduler(classes)
	exhausted := h.NewScheduler(classes)
	all, err := exhausted.Try(b.Context(), published, resourceapi.DeviceClaim{Requests: []resourceapi.DeviceRequest{h.Request("r", "rail7.rdma", 1, 1000)}})
	h.Must(b, err)
	exhausted.Hold(all)
	try := func(scheduler *h.Scheduler, want bool) func() time.Duration {
		return func() time.Duration {
			return timed(func() {
				if claim, err := scheduler.Try(b.Context(), published, devices); err != nil || claim != nil != want {
					b.Fatal(claim, err)
				}
			})
		}
	}
	compare(b, 201, 5, try(free, true), try(exhausted, false))
}

// The real scheduler places 200 pods on 1,000 Node objects, each of which has the slices of one pool of 1,000.
func BenchmarkScheduler(b *testing.B) {
	const nodes, pods = 1000, 200
	config := h.Rails(1, 1000)
	for _, layout := range []string{"capacity", "slots"} {
		b.Run(layout, func(b *testing.B) {
			d := startDriver(b, "dra", fakehost.IB(b, 1), config, "--layout", layout)
			h.Eventually(b, "all slices", true, func() bool { s := d.api.Slices(); return len(s) == int(s[0].Spec.Pool.ResourceSliceCount) })
			published := d.api.Slices()
			text, err := json.Marshal(published)
			h.Must(b, err)
			report(b, float64(len(text)), "JSON-bytes/node")

			l := startControlPlane(b, config)
			ctx := b.Context()
			addNodes(b, l, nodes, published)
			each(b, pods, 8, func(i int) error {
				_, err := l.Client.ResourceV1().ResourceClaims("default").Create(ctx, &resourceapi.ResourceClaim{
					ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("claim-", i)}, Spec: resourceapi.ResourceClaimSpec{Devices: oneShare()}}, create)
				return err
			})
			rate := func(kind string) float64 {
				return pods / timed(func() {
					each(b, pods, 8, func(i int) error {
						name := fmt.Sprint(kind, "-", i)
						pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{
							Containers: []corev1.Container{{Name: "main", Image: "none"}}, Tolerations: []corev1.Toleration{{Operator: "Exists"}}}}
						if kind == "claim" {
							pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "rdma", ResourceClaimName: &name}}
						}
						_, err := l.Client.CoreV1().Pods("default").Create(ctx, pod, create)
						return err
					})
					h.Must(b, l.Wait("all pods to be placed", 15*time.Minute, func() error {
						left, err := l.Client.CoreV1().Pods("default").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=", Limit: 1})
						if err == nil && len(left.Items) > 0 {
							err = fmt.Errorf("%s is not placed", left.Items[0].Name)
						}
						return err
					}))
				}).Seconds()
			}
			rate("warm-up")
			plain := rate("plain")
			claimed := rate("claim")
			report(b, plain, "plain-pods/s")
			report(b, claimed, "claim-pods/s")
			report(b, claimed/plain, "ratio")
		})
	}
}
