// Command kubelet-plugin shares a node's RDMA adapters among pods through Dynamic Resource Allocation.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"k8s.io/client-go/kubernetes"

	"github.com/rdma-shared/rdma-shared-driver/internal/agent/claims"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/daemon"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/metrics"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/nodeevents"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/placeholder"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/writer"
	"github.com/rdma-shared/rdma-shared-driver/internal/kubeletdir"
	"github.com/rdma-shared/rdma-shared-driver/pkg/dra"
)

type plugin struct {
	*daemon.Command
	options      dra.Options
	placeholders bool
}

func main() {
	p := &plugin{Command: daemon.NewCommand("kubelet-plugin", false)}
	p.options.PodUID = os.Getenv("POD_UID")
	p.Flags.StringVar((*string)(&p.options.Layout), "layout", string(dra.Auto), "how shares are published: capacity, slots or auto")
	p.Flags.IntVar(&p.options.MaxSlots, "max-slots", 128, "the most devices of one pool in the slots layout")
	p.Flags.BoolVar(&p.placeholders, "legacy-placeholders", false, "register a device plugin with no devices for each pool that one has served on this node before")
	p.NewPlanner = p.planner
	p.NewParts = p.parts
	os.Exit(p.Main(os.Args[1:]))
}

func (p *plugin) checkLayout() error {
	if !slices.Contains([]dra.Layout{dra.Auto, dra.Capacity, dra.Slots}, p.options.Layout) {
		return fmt.Errorf("--layout: unknown layout %q; use capacity, slots or auto", p.options.Layout)
	}
	if p.options.MaxSlots < 1 {
		return fmt.Errorf("--max-slots: %d is not allowed; use 1 or more", p.options.MaxSlots)
	}
	return nil
}

func (p *plugin) planner() (daemon.Planner, error) {
	if err := p.checkLayout(); err != nil {
		return nil, err
	}
	return dra.New(p.options), nil
}

func (p *plugin) parts(calls *metrics.Metrics) (daemon.Parts, error) {
	if p.NodeName == "" {
		return daemon.Parts{}, errors.New("--node-name is required")
	}
	if err := p.checkLayout(); err != nil {
		return daemon.Parts{}, err
	}
	api, err := p.Connect(p.NodeName)
	if err != nil {
		return daemon.Parts{}, err
	}
	clientset, err := kubernetes.NewForConfigAndClient(api.Config, api.HTTP)
	if err != nil {
		return daemon.Parts{}, err
	}
	hook, err := p.HookInstaller()
	if err != nil {
		return daemon.Parts{}, err
	}
	election := p.newElection()

	options := p.options
	options.NodeName = p.NodeName
	options.Client = clientset
	options.HostRoot = p.HostRoot
	options.KubeletRoot = p.KubeletRoot
	options.CDIDir = p.CDIDir
	options.Observe = calls.Observe
	options.Election = election
	options.NodeUID = api.Node.UID
	if hook != nil {
		options.Hook = hook
	}

	components := []daemon.Component{nodeevents.Component(clientset, api.Node, election)}
	if p.placeholders {
		components = append(components, placeholder.Components(p.KubeletRoot, api.Node, calls)...)
	}
	counter := &claims.Counter{Client: clientset}
	return daemon.Parts{Frontend: dra.New(options), Election: election, Hook: hook, API: api, Count: counter.Count, Components: components}, nil
}

func (p *plugin) newElection() *writer.Election {
	dir := kubeletdir.DRA(p.KubeletRoot)
	// In a pod this is a mount. If it cannot be made elsewhere, the front end says so when it makes its socket.
	_ = os.MkdirAll(dir, 0o750)
	self := p.Process()
	_, self.Socket = kubeletdir.DRASockets(p.KubeletRoot, p.options.PodUID)
	return &writer.Election{Dir: filepath.Join(dir, "writers"), Self: self}
}
