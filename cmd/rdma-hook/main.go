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
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/rdma-shared/rdma-shared-driver/internal/hook"
)

func main() {
	task := hook.Parse(os.Args[1:])
	if err := run(task, os.Stdin); err != nil {
		fmt.Fprintln(os.Stderr, hook.Program+":", err)
		os.Exit(exitStatus(task, err))
	}
}

func run(task hook.Task, stdin io.Reader) error {
	container, err := readContainer(stdin)
	if err != nil {
		return err
	}
	// A job that needs little memory runs well with the runtime's limit. So a limit that cannot be set, as under a
	// rootless runtime, does not stop the container.
	if err := raiseMemlock(container, task.Memlock); err != nil {
		fmt.Fprintln(os.Stderr, hook.Program+":", err)
	}
	if len(task.Rails) == 0 {
		return nil
	}
	return connect(container, task)
}

// exitStatus stops the container only if it would run without its interfaces.
func exitStatus(task hook.Task, err error) int {
	var failed *railError
	switch {
	case len(task.Rails) == 0:
		return 0
	case errors.As(err, &failed):
		return int(failed.failure)
	default:
		return int(hook.Unexpected)
	}
}
