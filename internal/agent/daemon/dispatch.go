package daemon

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// Dispatch returns the arguments that are meant for legacy-plugin.
//
// That is the image's entrypoint, as the original plugin is of its own, so a pod may give it just flags. But a pod
// may also have args that start with a program of the image. If that is another program, it replaces this process.
func Dispatch(args []string) ([]string, error) {
	if len(args) == 0 || args[0] == "" || args[0][0] == '-' {
		return args, nil
	}
	switch name := filepath.Base(args[0]); name {
	case "legacy-plugin", "k8s-rdma-shared-dp":
		return args[1:], nil
	case "kubelet-plugin", "rdma-probe":
		self, err := os.Executable()
		if err != nil {
			return nil, err
		}
		program := filepath.Join(filepath.Dir(self), name)
		return nil, fmt.Errorf("run %s: %w", program, syscall.Exec(program, args, os.Environ()))
	default:
		return args, nil
	}
}
