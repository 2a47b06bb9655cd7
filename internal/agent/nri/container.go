package nri

import (
	"fmt"
	"slices"
	"strings"

	nriapi "github.com/containerd/nri/pkg/api"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/podlimits"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/podresources"
	"github.com/rdma-shared/rdma-shared-driver/internal/hook"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
)

const (
	rlimitMemlock = "RLIMIT_MEMLOCK"
	uverbsPrefix  = "/dev/infiniband/uverbs"
	// memlockMark is an annotation on the containers that have got their limit. Runtimes from before 2026 do not
	// tell a running container's limits. To forge it only hides a problem about the forger's own container.
	memlockMark = api.DriverName + "/memlock"
)

// container is what the runtime tells of a container. Only what the kubelet has put there decides on a limit:
// a pod can forge its annotations and its environment.
type container struct {
	*nriapi.Container
	pod *nriapi.PodSandbox
}

func (c container) String() string {
	return fmt.Sprintf("container %s of pod %s/%s", c.GetName(), c.pod.GetNamespace(), c.pod.GetName())
}

func (c container) sandbox() podlimits.Sandbox {
	return podlimits.Sandbox{
		ID:           c.pod.GetId(),
		Name:         podresources.Name{Namespace: c.pod.GetNamespace(), Name: c.pod.GetName()},
		UID:          c.pod.GetUid(),
		CgroupParent: c.pod.GetLinux().GetCgroupParent(),
	}
}

func isUverbs(d *nriapi.LinuxDevice) bool { return strings.HasPrefix(d.GetPath(), uverbsPrefix) }

func (c container) hasRDMA() bool { return slices.ContainsFunc(c.GetLinux().GetDevices(), isUverbs) }

func (c container) stopped() bool { return c.GetState() == nriapi.ContainerState_CONTAINER_STOPPED }

// mayNeedMemlock is false for a container that has a limit already: from the runtime's config, from another
// plugin, or from another process of this driver.
func (c container) mayNeedMemlock() bool {
	isMemlock := func(l *nriapi.POSIXRlimit) bool { return l.GetType() == rlimitMemlock }
	return c.hasRDMA() && !slices.ContainsFunc(c.GetRlimits(), isMemlock)
}

// mayHaveMissedMemlock is mayNeedMemlock for a container that has been made already.
func (c container) mayHaveMissedMemlock() bool {
	return c.GetAnnotations()[memlockMark] == "" && c.mayNeedMemlock()
}

// privileged reports whether the container may open every device. It has all nodes of the host, with or without a share.
func (c container) privileged() bool {
	allowsAll := func(rule *nriapi.LinuxDeviceCgroup) bool {
		return rule.GetAllow() && rule.GetMajor() == nil && rule.GetAccess() == "rwm"
	}
	return slices.ContainsFunc(c.GetLinux().GetResources().GetDevices(), allowsAll)
}

// hookLimit returns the highest limit that the container's hooks set, or 0 if it has none.
func (c container) hookLimit() (bytes uint64) {
	for _, h := range c.GetHooks().GetCreateRuntime() {
		if hook.Is(h.GetPath()) {
			bytes = max(bytes, hook.Parse(h.GetArgs()).Memlock)
		}
	}
	return bytes
}

// hasNodesWithoutCDI reports whether a device plugin has handed the container an HCA as plain nodes. Their cgroup
// rules tell: the legacy plugin allows "rwm", as the original does, and CDI devices allow "rw".
func (c container) hasNodesWithoutCDI() bool {
	for _, rule := range c.GetLinux().GetResources().GetDevices() {
		isRuleOf := func(d *nriapi.LinuxDevice) bool {
			return isUverbs(d) && d.GetMajor() == rule.GetMajor().GetValue() && d.GetMinor() == rule.GetMinor().GetValue()
		}
		if rule.GetAccess() == "rwm" && slices.ContainsFunc(c.GetLinux().GetDevices(), isRuleOf) {
			return true
		}
	}
	return false
}

func (c container) hasHCA(hca *host.HCA) bool {
	return slices.ContainsFunc(c.GetLinux().GetDevices(), func(d *nriapi.LinuxDevice) bool {
		isNode := func(node host.Node) bool { return node.Path == d.GetPath() }
		return isUverbs(d) && slices.ContainsFunc(hca.Nodes, isNode)
	})
}

// hasNodesOf reports whether the container has all that one share of a pool gives.
func (c container) hasNodesOf(p *pool.Pool) bool {
	if p.PerHCA {
		return slices.ContainsFunc(p.Matched(), c.hasHCA)
	}
	lacks := func(hca *host.HCA) bool { return !c.hasHCA(hca) }
	return p.Empty == "" && !slices.ContainsFunc(p.HCAs, lacks)
}

// poolsByCDI returns the IDs of the pools in the container's CDI names. Not every runtime tells those.
func (c container) poolsByCDI() map[string]bool {
	ids := map[string]bool{}
	for _, device := range c.GetCDIDevices() {
		// A name is <driver>/<kind>=<access>_<ID>, and may go on with _<HCA>.
		name, ours := strings.CutPrefix(device.GetName(), api.DriverName+"/")
		if parts := strings.Split(name, "_"); ours && len(parts) > 1 {
			ids[parts[1]] = true
		}
	}
	return ids
}
