// Command legacy-plugin shares a node's RDMA adapters among pods through the device plugin API.
// It is a drop-in replacement for k8s-rdma-shared-dev-plugin.
package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/daemon"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/metrics"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/usage"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/writer"
	"github.com/rdma-shared/rdma-shared-driver/internal/kubeletdir"
	"github.com/rdma-shared/rdma-shared-driver/pkg/deviceplugin"
)

type plugin struct {
	*daemon.Command
	plugins deviceplugin.Plugins
}

func main() {
	args, err := daemon.Dispatch(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	p := &plugin{Command: daemon.NewCommand("legacy-plugin", true)}
	// The original plugin gives every node of an HCA, and its configs must give the same here.
	p.DefaultAccess = api.AccessFull
	p.Flags.BoolVar(&p.plugins.UseCDI, "use-cdi", false, "inject the device nodes through CDI")
	p.Flags.BoolVar(&p.plugins.ReportHealth, "report-health", false, "mark the devices of a pool that fails requireActive or minActiveHCAs as unhealthy")
	p.Flags.BoolVar(&p.ShowVersion, "v", false, "print the version")
	p.NewPlanner = func() (daemon.Planner, error) { return &p.plugins, nil }
	p.NewParts = p.parts
	os.Exit(p.Main(args))
}

func (p *plugin) parts(calls *metrics.Metrics) (daemon.Parts, error) {
	p.plugins.KubeletRoot = p.KubeletRoot
	p.plugins.CDIDir = p.CDIDir
	p.plugins.Observe = calls.Observe
	parts := daemon.Parts{Frontend: &p.plugins, Count: usage.CountDevices}
	var err error
	// Without CDI there is no file to share, so several Helm releases can serve a node side by side.
	if p.plugins.UseCDI {
		// A kubelet that starts deletes the sockets in this directory, and leaves directories alone.
		dir := filepath.Join(kubeletdir.DevicePlugins(p.KubeletRoot), "rdma-shared-writers")
		parts.Election = &writer.Election{Dir: dir, Self: p.Process()}
		parts.Hook, err = p.HookInstaller()
		if err != nil {
			return daemon.Parts{}, err
		}
		p.plugins.Election = parts.Election
	}
	if parts.Hook != nil {
		p.plugins.Hook = parts.Hook
	}
	if p.NodeName != "" {
		parts.API, err = p.Connect(p.NodeName)
	}
	return parts, err
}
