// Command kubelet-plugin shares a node's RDMA adapters among pods through Dynamic Resource Allocation.
package main

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/rdma-shared/rdma-shared-driver/internal/daemon"
	"github.com/rdma-shared/rdma-shared-driver/internal/placeholder"
	"github.com/rdma-shared/rdma-shared-driver/pkg/dra"
	"github.com/rdma-shared/rdma-shared-driver/pkg/metrics"
)

func main() {
	command := daemon.NewCommand("kubelet-plugin", false)
	options := dra.Options{PodUID: os.Getenv("POD_UID")}
	kubeconfig := command.Flags.String("kubeconfig", "", "a kubeconfig file; without one, the pod's service account is used")
	command.Flags.StringVar(&options.NodeName, "node-name", "", "the name of this node; required")
	command.Flags.StringVar((*string)(&options.Layout), "layout", string(dra.Auto), "how shares are published: capacity, slots or auto")
	command.Flags.IntVar(&options.MaxSlots, "max-slots", 128, "the most devices of one pool in the slots layout")
	placeholders := command.Flags.Bool("legacy-placeholders", false, "register a device plugin with no devices for each pool that one has served on this node before")

	os.Exit(command.Main(os.Args[1:], func(m *metrics.Metrics) (_ daemon.Frontend, err error) {
		switch {
		case options.NodeName == "":
			return nil, errors.New("--node-name is required")
		case !slices.Contains([]dra.Layout{dra.Auto, dra.Capacity, dra.Slots}, options.Layout):
			return nil, fmt.Errorf("--layout: unknown layout %q; use capacity, slots or auto", options.Layout)
		case options.MaxSlots < 1:
			return nil, fmt.Errorf("--max-slots: %d is not allowed; use 1 or more", options.MaxSlots)
		}
		if options.Client, err = newClient(*kubeconfig); err != nil {
			return nil, fmt.Errorf("configure the Kubernetes client: %w; outside a pod, pass --kubeconfig", err)
		}
		options.HostRoot, options.KubeletRoot, options.CDIDir, options.Metrics = command.HostRoot, command.KubeletRoot, command.CDIDir, m
		if *placeholders {
			return placeholder.Add(dra.New(options)), nil
		}
		return dra.New(options), nil
	}))
}

func newClient(kubeconfig string) (kubernetes.Interface, error) {
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(
		&clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}, &clientcmd.ConfigOverrides{}).ClientConfig()
	if err != nil {
		return nil, err
	}
	// Each claim costs one GET, and a job can start a node's worth of pods at once.
	config.QPS, config.Burst = 200, 1000
	config.UserAgent = "rdma-shared-driver/" + daemon.Version()
	return kubernetes.NewForConfig(config)
}
