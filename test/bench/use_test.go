//go:build lab

package bench

import (
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/rdma-shared/rdma-shared-driver/test/checkout"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeruntime"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

// The bare listing is the quickest that a client can do: the three lists at once, in protobuf, on an open connection.
func BenchmarkStatusAgainstABareListing(b *testing.B) {
	const nodes, claims = 1000, 10000
	config := h.Rails(1, 1000)
	published := startDriver(b, "dra", fakehost.IB(b, 1), config).api.Slices()
	allocated, err := h.NewScheduler(h.Classes(b, config)).Try(b.Context(), published, oneShare())
	h.Must(b, err)
	l := startControlPlane(b, config)
	// These would only compete for the processors, and the second would take back claims that have no pod.
	l.Kill("kube-scheduler")
	l.Kill("kube-controller-manager")
	ctx := b.Context()
	addNodes(b, l, nodes, published)
	each(b, claims, 16, func(i int) error {
		client := l.Client.ResourceV1().ResourceClaims("default")
		claim, err := client.Create(ctx, &resourceapi.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("claim-", i)}, Spec: allocated.Spec}, create)
		if err != nil {
			return err
		}
		claim.Status = *allocated.Status.DeepCopy()
		result := &claim.Status.Allocation.Devices.Results[0]
		result.Pool = strings.Replace(result.Pool, h.NodeName, fmt.Sprint("node-", i%nodes), 1)
		claim.Status.ReservedFor = []resourceapi.ResourceClaimConsumerReference{{Resource: "pods", Name: claim.Name, UID: claim.UID}}
		_, err = client.UpdateStatus(ctx, claim, metav1.UpdateOptions{})
		return err
	})

	rest, err := clientcmd.BuildConfigFromFlags("", l.Kubeconfig)
	h.Must(b, err)
	rest.QPS = -1
	rest.ContentType = runtime.ContentTypeProtobuf
	client := kubernetes.NewForConfigOrDie(rest)
	list := func() {
		var group errgroup.Group
		all := metav1.ListOptions{}
		group.Go(func() error { _, err := client.CoreV1().Nodes().List(ctx, all); return err })
		group.Go(func() error { _, err := client.ResourceV1().ResourceSlices().List(ctx, all); return err })
		group.Go(func() error { _, err := client.ResourceV1().ResourceClaims("").List(ctx, all); return err })
		h.Must(b, group.Wait())
	}
	var mostKiB int64
	status := func() {
		// The kernel starts a child's peak at its parent's size, so this may overstate it.
		cmd := exec.Command(checkout.Cached("plugin/kubectl-rdma"), "status", "--kubeconfig", l.Kubeconfig)
		out, err := cmd.Output()
		h.Must(b, err)
		h.Contains(b, strings.Join(strings.Fields(string(out[:200])), " "), "rdma/rail0 1000 1000000 10000 990000")
		mostKiB = max(mostKiB, cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)
	}
	compare(b, 21, 1.5, func() time.Duration { return timed(list) }, func() time.Duration { return timed(status) })
	hold(b, float64(mostKiB)/1024, 300, "MiB")
}

func BenchmarkScrapeOf250PodsAgainst25(b *testing.B) {
	b.Setenv("GOMAXPROCS", "2") // As in the image.
	config := "configList: [{resourceName: rail0, rdmaHcaMax: 1000, podLimits: {handles: 16, objects: 5000}}]"
	scrapeWith := func(b *testing.B, plugin string, pods int) func() time.Duration {
		host := fakehost.IB(b, 8)
		host.Write("/sys/fs/cgroup/cgroup.controllers", "rdma")
		d := startDriver(b, plugin, host, config, "--pod-metrics")
		scheduler := h.NewScheduler(h.Classes(b, config))
		for i := range pods {
			name := fmt.Sprint("pod-", i)
			fakeruntime.AddCgroup(host, name, strings.Fields("mlx5_0 mlx5_1 mlx5_2 mlx5_3 mlx5_4 mlx5_5 mlx5_6 mlx5_7")...)
			d.podResources.Grant(name, []string{"rdma/rail0"}, nil)
			if plugin == "dra" {
				claim, err := scheduler.Try(b.Context(), d.api.Slices(), oneShare())
				h.Must(b, err)
				d.api.Put(claim)
				d.podResources.GrantClaim(name, claim)
			}
			d.runtime.Create(fakeruntime.Container(name, "uverbs0"))
		}
		_, body := d.Get("/metrics")
		h.Equal(b, "used", fmt.Sprint(pods), h.Sample(body, `pool_shares_used{pool="rdma/rail0"}`))
		h.Equal(b, "limits", 8*pods, strings.Count(body, "\nrdma_shared_pod_hca_objects_limit{"))
		return func() time.Duration {
			// The driver holds back a scrape that comes sooner than this after the last.
			time.Sleep(100 * time.Millisecond)
			return timed(func() { d.Get("/metrics") })
		}
	}
	for _, plugin := range []string{"legacy", "dra"} {
		b.Run(plugin, func(b *testing.B) { compare(b, 31, 12, scrapeWith(b, plugin, 25), scrapeWith(b, plugin, 250)) })
	}
}
