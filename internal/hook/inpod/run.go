// Package inpod is the hook's work in a pod: the limit on locked memory, the interfaces and their routes, and the
// view of the GID table.
package inpod

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/rdma-shared/rdma-shared-driver/internal/hook"
	"github.com/rdma-shared/rdma-shared-driver/pkg/hooktask"
)

// Main does the task in the hook's arguments, for the container that standard input describes. It returns the exit status.
func Main(args []string) int {
	task := hook.Parse(args)
	err := run(task, os.Stdin)
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, hook.Program+":", err)
	return exitStatus(task, err)
}

func run(task hooktask.Task, stdin io.Reader) error {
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
func exitStatus(task hooktask.Task, err error) int {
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
