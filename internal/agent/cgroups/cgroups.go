// Package cgroups reads and writes the rdma controller's files in the cgroups of pods.
package cgroups

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rdma-shared/rdma-shared-driver/api"
)

// ErrReadOnly says that the process has the host's cgroups on a read-only mount.
var ErrReadOnly = errors.New("the cgroups are mounted read-only")

// Root is the directory at which the host's cgroups are mounted.
type Root string

// Below returns the root of the host below hostRoot.
func Below(hostRoot string) Root { return Root(filepath.Join(hostRoot, "sys/fs/cgroup")) }

// Check fails unless limits can be written.
func (r Root) Check() error {
	controllers, err := os.ReadFile(string(r) + "/cgroup.controllers")
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return errors.New("the host does not use cgroup v2")
	case err != nil:
		return err
	case !slices.Contains(strings.Fields(string(controllers)), "rdma"):
		return errors.New("the kernel has no rdma cgroup controller")
	case errors.Is(unix.Access(string(r), unix.W_OK), unix.EROFS):
		return ErrReadOnly
	default:
		return nil
	}
}

// Pod is the directory of a pod's cgroup.
type Pod string

// Pod returns a pod's cgroup, given its UID and the cgroup parent that the runtime has for it. It fails if that is not
// the pod's own, as with a kubelet that has cgroupsPerQOS off: a limit there would hit other pods.
func (r Root) Pod(uid, parent string) (Pod, error) {
	name := path.Base(parent)
	// In the name of a systemd slice a dash starts a level, so the UID has underscores there.
	own := strings.TrimSuffix(strings.ReplaceAll(name, "_", "-"), ".slice")
	if uid == "" || !strings.HasSuffix(own, "pod"+uid) {
		return "", fmt.Errorf("its cgroup %q is not its own", parent)
	}
	if name == parent && strings.HasSuffix(name, ".slice") {
		parent = slicePath(name)
	}
	return Pod(string(r) + path.Clean("/"+parent)), nil
}

// slicePath returns where systemd keeps a slice: a-b.slice is in a.slice.
func slicePath(slice string) (dir string) {
	parts := strings.Split(strings.TrimSuffix(slice, ".slice"), "-")
	for i := range parts {
		dir += "/" + strings.Join(parts[:i+1], "-") + ".slice"
	}
	return dir
}

// Gone reports whether the cgroup has been removed, as it is when its pod has ended.
func (p Pod) Gone() bool {
	_, err := os.Stat(string(p))
	return errors.Is(err, fs.ErrNotExist)
}

// Counts are the numbers of one HCA in a file. One that the file does not give, or gives as "max", is nil.
type Counts struct{ Handles, Objects *int }

// Used returns what the pod uses, by HCA.
func (p Pod) Used() (map[string]Counts, error) { return p.read("rdma.current") }

// Limits returns the pod's limits, by HCA. It has every HCA that the kernel has.
func (p Pod) Limits() (map[string]Counts, error) { return p.read("rdma.max") }

// read takes lines such as "mlx5_0 hca_handle=2 hca_object=max".
func (p Pod) read(file string) (map[string]Counts, error) {
	text, err := os.ReadFile(string(p) + "/" + file)
	if err != nil {
		return nil, err
	}
	all := map[string]Counts{}
	for line := range strings.Lines(string(text)) {
		fields := strings.Fields(line)
		if len(fields) > 0 {
			all[fields[0]] = Counts{Handles: count(fields, "hca_handle="), Objects: count(fields, "hca_object=")}
		}
	}
	return all, nil
}

func count(fields []string, key string) *int {
	for _, field := range fields {
		text, found := strings.CutPrefix(field, key)
		if n, err := strconv.Atoi(text); found && err == nil {
			return &n
		}
	}
	return nil
}

// Are reports whether the counts of rdma.max are these limits.
func (c Counts) Are(limits api.PodLimits) bool {
	is := func(found *int, limit int) bool {
		return found == nil && limit == 0 || found != nil && *found == limit && limit != 0
	}
	return is(c.Handles, limits.Handles) && is(c.Objects, limits.Objects)
}

// Limit sets the pod's limits on one HCA. Linux 6.1 misreads a write of two lines, and reports no error.
func (p Pod) Limit(hca string, limits api.PodLimits) error {
	word := func(limit int) string {
		if limit == 0 {
			return "max"
		}
		return strconv.Itoa(limit)
	}
	// The kernel takes each write as a command, and leaves the lines of other HCAs as they are.
	file, err := os.OpenFile(string(p)+"/rdma.max", os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, "%s hca_handle=%s hca_object=%s\n", hca, word(limits.Handles), word(limits.Objects))
	return errors.Join(err, file.Close())
}
