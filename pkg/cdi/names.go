package cdi

import (
	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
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
	return string(k) + "=" + deviceName(p, hca, access)
}

// deviceName starts with a letter, as CDI before 0.5.0 demands.
func deviceName(p *pool.Pool, hca *host.HCA, access api.Access) string {
	name := string(access) + "_" + p.ID()
	if hca != nil {
		name += "_" + hca.ID
	}
	return name
}
