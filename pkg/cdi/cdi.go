// Package cdi names and writes the CDI spec through which a container runtime injects a pool's device nodes.
//
// Its functions write once. The front ends also keep their files right for as long as they run.
package cdi

import (
	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/internal/cdispec"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
)

// Kind is the kind of a spec. Each binary has its own, so that both can run on a node.
type Kind string

// The kinds of the two binaries.
const (
	DRA    Kind = api.DriverName + "/dra"
	Legacy Kind = api.DriverName + "/legacy"
)

// Name returns the qualified name of a pool's device, or of the device of one HCA of a perHCA pool.
// The kubelet checkpoints these names, so they must never change.
func (k Kind) Name(p *pool.Pool, hca *host.HCA, access api.Access) string {
	return string(k) + "=" + cdispec.DeviceName(p, hca, access)
}

// Write makes the kind's file in dir define the pools. The file outlives the process, for containers that restart.
// It names no hook, and so leaves out the pools whose pods get interfaces.
func (k Kind) Write(dir string, pools []pool.Pool) error {
	return cdispec.OfPools(string(k), pools).WithHook("").Write(dir)
}

// WriteOriginal defines the names of k8s-rdma-shared-dev-plugin, nvidia.com/net-rdma=<PCI address>, which the
// kubelet replays when a container that it admitted restarts. It removes other specs of that kind.
func WriteOriginal(dir string, pools []pool.Pool) error {
	return cdispec.OfOriginal(pools).Write(dir)
}
