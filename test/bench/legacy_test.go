//go:build lab

package bench

import (
	"fmt"
	"os/exec"
	"syscall"
	"testing"
	"time"

	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakekubelet"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

// starter returns a function that starts the plugin with 8 pools of 1,000, and times it until some are listed.
func starter(b *testing.B, hcas, listed int) func() time.Duration {
	n := h.NewNode(b, fakehost.IB(b, hcas), fakekubelet.Options{}, h.Rails(8, 1000))
	count := func() (pools int) {
		for i := range 8 {
			if len(n.Kubelet.Plugin(fmt.Sprint("rdma/rail", i)).Devices) == 1000 {
				pools++
			}
		}
		return pools
	}
	return func() time.Duration {
		var p *h.Process
		took := timed(func() {
			for p = n.Start(legacyBinary); count() < listed; {
				<-n.Kubelet.Changed
			}
		})
		p.WaitForStatus("/readyz", 200)
		p.Stop(syscall.SIGTERM)
		h.Eventually(b, "pools", 0, count)
		return took
	}
}

func BenchmarkStartOn80Against8(b *testing.B) { compare(b, 31, 3, starter(b, 8, 1), starter(b, 80, 1)) }

func BenchmarkStartAgainstVersion(b *testing.B) {
	version := func() time.Duration {
		return timed(func() { h.Must(b, exec.Command(legacyBinary, "--version").Run()) })
	}
	b.Run("first pool", func(b *testing.B) { compare(b, 31, 5, version, starter(b, 8, 1)) })
	b.Run("all pools", func(b *testing.B) { compare(b, 31, unbounded, version, starter(b, 8, 8)) })
}

func BenchmarkAllocateAgainstAnEmptyCall(b *testing.B) {
	d := startDriver(b, "legacy", fakehost.IB(b, 8), h.Rails(8, 1000))
	client := pluginapi.NewDevicePluginClient(d.Kubelet.Plugin("rdma/rail0").Conn)
	request := &pluginapi.AllocateRequest{ContainerRequests: []*pluginapi.ContainerAllocateRequest{{DevicesIds: []string{"0"}}}}
	compare(b, 10001, 1.3, func() time.Duration {
		return timed(func() { _, err := client.GetDevicePluginOptions(b.Context(), &pluginapi.Empty{}); h.Must(b, err) })
	}, func() time.Duration {
		return timed(func() { _, err := client.Allocate(b.Context(), request); h.Must(b, err) })
	})
}
