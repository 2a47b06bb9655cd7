package kubeletdir

import (
	"path/filepath"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/naming"
	"github.com/rdma-shared/rdma-shared-driver/internal/socket"
)

// DRASockets returns the paths of a DRA driver's two sockets. Every version names them so, which is how
// a process finds the sockets that a dead one has left.
func DRASockets(root, podUID string) (service, registration string) {
	suffix := ""
	if podUID != "" {
		// The whole UID would make the socket's path too long under some kubelet roots.
		suffix = "-" + naming.Hash(podUID)
	}
	service = filepath.Join(DRA(root), "dra"+suffix+".sock")
	registration = filepath.Join(Registry(root), api.DriverName+suffix+"-reg.sock")
	return service, registration
}

// AllDRASockets returns the sockets of every DRA driver of this name, whether it runs or not.
func AllDRASockets(root string) []string {
	return append(registrations(root), socket.Matching(DRA(root), "dra*.sock")...)
}

func registrations(root string) []string {
	withUID := socket.Matching(Registry(root), api.DriverName+"-????????-reg.sock")
	return append(withUID, socket.Matching(Registry(root), api.DriverName+"-reg.sock")...)
}
