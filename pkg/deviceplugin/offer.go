package deviceplugin

import (
	"errors"
	"strconv"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/rdma-shared/rdma-shared-driver/internal/naming"
	"github.com/rdma-shared/rdma-shared-driver/pkg/cdi"
	"github.com/rdma-shared/rdma-shared-driver/pkg/diagnosis"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

var errAwaitsNode = errors.New("no pool is handed out until the Node has been read, since it may cordon an HCA")

// offer is a pool as the kubelet sees it.
type offer struct {
	listing
	grant   *pluginapi.ContainerAllocateResponse
	refusal error // instead of grant
}

type listing struct {
	shares int
	health string
}

// offer needs mu to be held.
func (ps *Plugins) offer(p *pool.Pool) offer {
	o := offer{listing: listing{shares: ps.Offered(p), health: ps.health(p)}}
	switch {
	case ps.awaitsNode:
		o.refusal = status.Error(codes.Unavailable, errAwaitsNode.Error())
	case p.Empty != "":
		o.refusal = status.Errorf(codes.FailedPrecondition, "pool %s is empty: %s", p.Name(), diagnosis.WhyEmpty(ps.host, p))
	case ps.lacksCDI(p):
		o.refusal = status.Error(codes.FailedPrecondition, needsCDI(p).String())
	case ps.UseCDI:
		o.grant = grantByCDI(p)
	default:
		o.grant = grantDirectly(p.Grant(p.Access))
	}
	return o
}

// lacksCDI reports whether the pods of a pool would start without their interfaces.
func (ps *Plugins) lacksCDI(p *pool.Pool) bool { return !ps.UseCDI && len(p.Rails()) > 0 }

func needsCDI(p *pool.Pool) problem.Problem {
	return problem.Problem{
		Reason:  problem.NeedsHook,
		Pool:    p.Name(),
		Message: "pool " + p.Name() + " offers nothing, because its network needs the hook, which comes only through CDI",
		Remedy:  "set cdi.enabled=true in the chart, or pass --use-cdi",
	}
}

// health is Unhealthy whenever Allocate would fail, also without ReportHealth. The kubelet fails a pod for good
// if Allocate does, so new pods must go elsewhere.
func (ps *Plugins) health(p *pool.Pool) string {
	verdict, _ := ps.keeper().Follow()
	if ps.awaitsNode || verdict.Blocked[p.Name()] || ps.ReportHealth && p.Unhealthy() {
		return pluginapi.Unhealthy
	}
	return pluginapi.Healthy
}

func grantByCDI(p *pool.Pool) *pluginapi.ContainerAllocateResponse {
	name := cdi.Legacy.Name(p, nil, p.Access)
	return &pluginapi.ContainerAllocateResponse{
		CdiDevices: []*pluginapi.CDIDevice{{Name: name}},
		// Older runtimes read only the annotation. Its key is the pool's own, as the kubelet merges those of a container.
		Annotations: map[string]string{"cdi.k8s.io/rdma-shared_" + naming.Hash(p.Name()): name},
	}
}

// grantDirectly has no way to name the hook.
func grantDirectly(grant pool.Grant) *pluginapi.ContainerAllocateResponse {
	response := &pluginapi.ContainerAllocateResponse{Envs: grant.Env}
	for _, node := range grant.Nodes {
		response.Devices = append(response.Devices, &pluginapi.DeviceSpec{HostPath: node.Path, ContainerPath: node.Path, Permissions: "rwm"})
	}
	return response
}

// response lists the devices "0" to "shares-1". Kubelets have those IDs in their checkpoints from the original plugin.
func (l listing) response() *pluginapi.ListAndWatchResponse {
	devices := make([]pluginapi.Device, l.shares)
	response := &pluginapi.ListAndWatchResponse{Devices: make([]*pluginapi.Device, l.shares)}
	for i := range devices {
		devices[i].ID = strconv.Itoa(i)
		devices[i].Health = l.health
		response.Devices[i] = &devices[i]
	}
	return response
}
