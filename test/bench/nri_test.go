//go:build lab

package bench

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	nriapi "github.com/containerd/nri/pkg/api"
	"github.com/containerd/nri/pkg/stub"

	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeruntime"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

// emptyPluginSocket, in the environment, turns the test binary into an NRI plugin that does nothing.
const emptyPluginSocket = "EMPTY_NRI_PLUGIN"

type emptyPlugin struct{}

func (emptyPlugin) CreateContainer(context.Context, *nriapi.PodSandbox, *nriapi.Container) (*nriapi.ContainerAdjustment, []*nriapi.ContainerUpdate, error) {
	return nil, nil, nil
}

func TestMain(m *testing.M) {
	socket := os.Getenv(emptyPluginSocket)
	if socket == "" {
		m.Run()
		return
	}
	plugin, err := stub.New(emptyPlugin{}, stub.WithPluginName("empty"), stub.WithPluginIdx("99"), stub.WithSocketPath(socket))
	if err == nil {
		err = plugin.Run(context.Background())
	}
	fmt.Println(err)
}

func BenchmarkCreateContainerAgainstAnEmptyPlugin(b *testing.B) {
	b.Setenv("GOMAXPROCS", "2") // As in the image.
	empty := fakeruntime.New(b).Start()
	plugin := exec.CommandContext(b.Context(), os.Args[0])
	plugin.Env = append(os.Environ(), emptyPluginSocket+"="+empty.Socket)
	h.Must(b, plugin.Start())
	b.Cleanup(func() { _ = plugin.Wait() })
	empty.WaitForPlugins(1)

	create := func(runtime *fakeruntime.Runtime, wantLimits int, nodes ...string) func() time.Duration {
		return func() time.Duration {
			c := fakeruntime.Container("pod", nodes...)
			return timed(func() {
				if limits := runtime.Adjust(c); len(limits) != wantLimits {
					b.Fatal(limits)
				}
			})
		}
	}
	for _, name := range []string{"legacy", "dra"} {
		d := startDriver(b, name, fakehost.IB(b, 8), h.Rails(8, 1000))
		d.podResources.Grant("pod", []string{"rdma/rail0"}, nil)
		b.Run(name+"/no share", func(b *testing.B) { compare(b, 10001, 1.3, create(empty, 0), create(d.runtime, 0)) })
		nodes := []string{"uverbs0", "umad0", "issm0", "rdma_cm"}
		b.Run(name+"/a share", func(b *testing.B) {
			compare(b, 1001, unbounded, create(empty, 0, nodes...), create(d.runtime, 1, nodes...))
		})
	}
}
