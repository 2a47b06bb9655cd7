// Command rdma-hook raises a container's limit on locked memory, gives its pod an interface on each RoCE HCA, and
// shows it only that pod's GIDs as RoCE v2.
//
//	rdma-hook --memlock=unlimited|BYTES [--range=HOSTS,PODS]... [--avoid=CIDR]... [--no-gid-view]
//		[--parent=NETDEV --type=macvlan|ipvlan --address=CIDR --hosts=CIDR --pods=CIDR --hca=NAME...]... <state.json
//
// The container runtime runs it on the host as a createRuntime hook, before the container's program starts. It takes
// its task from its arguments and the container from the runtime, and nothing from what a pod can set.
package main

import (
	"os"

	"github.com/rdma-shared/rdma-shared-driver/internal/hook/inpod"
)

func main() {
	os.Exit(inpod.Main(os.Args[1:]))
}
