package inpod

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/rdma-shared/rdma-shared-driver/internal/hook"
)

// A port has one table of GIDs for the whole node, and NCCL, UCX and NVSHMEM take the first that sysfs calls RoCE v2.
// That is the node's, or another pod's. So the container gets a view: a tmpfs over the directory of versions, in
// which only the pod's own GIDs are v2.
//
// The hook is root on the host, and the pod chooses its own mounts and links. So each path is resolved inside the
// container's root, and all that follows goes by descriptor.

// versionsDir is below the directory of a port. It has a file for each index.
const versionsDir = "/gid_attrs/types"

// containerMounts is the mount namespace of a container.
type containerMounts struct {
	namespace, root *os.File
	// shared has the IDs of its mounts of sysfs, and whether each would pass a mount below it on to other namespaces.
	shared map[uint64]bool
	label  string
	// views are those that have been mounted, by their content. A pod mostly has the same index on all rails.
	views map[string]int
}

// mountViews gives a container the view of each port on which one of the interfaces has a GID.
func mountViews(c *container, interfaces []*podInterface) error {
	mounts, err := openMounts(c)
	if err != nil {
		return interfaces[0].fail(hook.NoGIDView, err)
	}
	if mounts == nil {
		return nil
	}
	for _, i := range interfaces {
		for _, port := range i.ports {
			if err := mounts.cover(port.dir+versionsDir, tableSize(port.dir), port.own); err != nil {
				return i.fail(hook.NoGIDView, err)
			}
		}
	}
	return nil
}

// openMounts returns nil for a container that has the node's mount namespace, since a view would be the node's too.
func openMounts(c *container) (*containerMounts, error) {
	namespace, err := os.Open(c.inProc("ns/mnt"))
	if err != nil {
		return nil, err
	}
	theirs, err := namespace.Stat()
	if err != nil {
		return nil, err
	}
	ours, err := os.Stat("/proc/thread-self/ns/mnt")
	if err != nil || os.SameFile(ours, theirs) {
		return nil, err
	}
	top, err := os.Open(c.inProc("root"))
	if err != nil {
		return nil, err
	}
	defer top.Close()
	m := &containerMounts{namespace: namespace, label: c.config.Linux.MountLabel, views: map[string]int{}}
	if m.root, err = openWithin(top, c.rootPath()); err != nil {
		return nil, err
	}
	m.shared, err = sharedMounts(c)
	return m, err
}

func sharedMounts(c *container) (map[uint64]bool, error) {
	table, err := os.Open(c.inProc("mountinfo"))
	if err != nil {
		return nil, err
	}
	defer table.Close()
	mounts, err := mountinfo.GetMountsFromReader(table, mountinfo.FSTypeFilter("sysfs"))
	shared := map[uint64]bool{}
	for _, mount := range mounts {
		shared[uint64(mount.ID)] = strings.Contains(mount.Optional, "shared:")
	}
	return shared, err
}

// openWithin opens a directory as if root were "/", so that no link leads out of it.
func openWithin(root *os.File, path string) (*os.File, error) {
	// The kernel gives up on a ".." if anything on the node is mounted or renamed meanwhile, and sysfs's links have several.
	const tries = 1000
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS}
	fd, err := unix.Openat2(int(root.Fd()), path, how)
	for try := 1; try < tries && errors.Is(err, unix.EAGAIN); try++ {
		fd, err = unix.Openat2(int(root.Fd()), path, how)
	}
	if err != nil {
		return nil, &os.PathError{Op: "openat2", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// cover mounts a view over a directory of sysfs, unless the pod has put something else there.
func (m *containerMounts) cover(dir string, size int, own []int) error {
	target, err := openWithin(m.root, dir)
	leadsNowhere := func(cause error) bool { return errors.Is(err, cause) }
	if slices.ContainsFunc([]error{unix.ENOENT, unix.ENOTDIR, unix.ELOOP, unix.EXDEV, unix.EACCES, unix.ENAMETOOLONG}, leadsNowhere) {
		return nil
	}
	if err != nil {
		return err
	}
	defer target.Close()
	if mayCover, err := m.mayCover(target, dir); err != nil || !mayCover {
		return err
	}
	content := fmt.Sprint(size, own)
	if view, isMounted := m.views[content]; isMounted {
		return m.within(func() error { return bind(view, target) })
	}
	view, err := newView(size, own, m.label)
	if err != nil {
		return fmt.Errorf("make a tmpfs: %w", err)
	}
	m.views[content] = view
	return m.within(func() error { return attach(view, target) })
}

// mayCover reports whether target really is dir, on a sysfs that keeps what is mounted on it to the container.
// A privileged pod can have the node's /sys with Bidirectional propagation.
func (m *containerMounts) mayCover(target *os.File, dir string) (bool, error) {
	var stat unix.Statx_t
	if err := unix.Statx(int(target.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &stat); err != nil {
		return false, fmt.Errorf("statx %s: %w", dir, err)
	}
	if stat.Mask&unix.STATX_MNT_ID == 0 {
		return false, errors.New("the kernel does not tell which mount a directory is on")
	}
	// Each network namespace has its own copy of an HCA's directories, so only the names can be compared.
	found, err := os.Readlink(fmt.Sprint("/proc/thread-self/fd/", target.Fd()))
	isShared, isSysfs := m.shared[stat.Mnt_id]
	return isSysfs && !isShared && strings.HasSuffix(found, strings.TrimPrefix(dir, "/sys/class")), err
}

// within runs a step on a thread of its own in the container's namespace, since the kernel mounts only in the caller's.
func (m *containerMounts) within(step func() error) error {
	done := make(chan error)
	go func() {
		// The thread stays locked, so it ends with this goroutine, and nothing else ever runs in the container's namespace.
		runtime.LockOSThread()
		// Threads that share their root directory cannot change their mount namespace.
		err := unix.Unshare(unix.CLONE_FS)
		if err == nil {
			err = unix.Setns(int(m.namespace.Fd()), unix.CLONE_NEWNS)
		}
		if err == nil {
			err = step()
		}
		done <- err
	}()
	return <-done
}

// attach puts a mount that is nowhere yet on a directory.
func attach(mount int, target *os.File) error {
	if err := unix.MoveMount(mount, "", int(target.Fd()), "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH); err != nil {
		return fmt.Errorf("mount on %s: %w", target.Name(), err)
	}
	return nil
}

// bind puts a mount that is attached on a second directory.
func bind(mount int, target *os.File) error {
	clone, err := unix.OpenTree(mount, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
	if err != nil {
		return fmt.Errorf("copy the mount for %s: %w", target.Name(), err)
	}
	defer unix.Close(clone)
	return attach(clone, target)
}
