// Command legacy-plugin shares a node's RDMA adapters among pods through the device plugin API.
// It is a drop-in replacement for k8s-rdma-shared-dev-plugin.
package main

import (
	"os"

	"github.com/rdma-shared/rdma-shared-driver/internal/daemon"
	"github.com/rdma-shared/rdma-shared-driver/pkg/deviceplugin"
	"github.com/rdma-shared/rdma-shared-driver/pkg/metrics"
)

func main() {
	command := daemon.NewCommand("legacy-plugin", true)
	command.Omitted, command.SaveMemory = deviceplugin.Omitted, true
	plugins := &deviceplugin.Plugins{}
	command.Flags.BoolVar(&plugins.UseCDI, "use-cdi", false, "inject the device nodes through CDI")
	command.Flags.BoolVar(&plugins.ReportHealth, "report-health", false, "mark the devices of a pool that fails requireActive as unhealthy")
	command.Flags.BoolVar(&command.ShowVersion, "v", false, "print the version")

	os.Exit(command.Main(os.Args[1:], func(m *metrics.Metrics) (daemon.Frontend, error) {
		plugins.KubeletRoot, plugins.CDIDir, plugins.Metrics = command.KubeletRoot, command.CDIDir, m
		return plugins, nil
	}))
}
