package inpod

import (
	"errors"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// newView returns a read-only tmpfs with the versions of so many GIDs. It is mounted nowhere yet.
func newView(size int, own []int, label string) (int, error) {
	context, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return 0, err
	}
	defer unix.Close(context)
	err = errors.Join(unix.FsconfigSetString(context, "source", "rdma-gid-view"), unix.FsconfigSetString(context, "mode", "0755"))
	if label != "" {
		// Under SELinux the container could not read the files otherwise.
		err = errors.Join(err, unix.FsconfigSetString(context, "context", label))
	}
	if err := errors.Join(err, unix.FsconfigCreate(context)); err != nil {
		return 0, err
	}
	view, err := unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV|unix.MOUNT_ATTR_NOEXEC)
	if err != nil {
		return 0, err
	}
	if err := writeVersions(view, size, own); err != nil {
		return 0, err
	}
	return view, errors.Join(unix.FsconfigSetFlag(context, "ro"), unix.FsconfigReconfigure(context))
}

// writeVersions calls the empty entries v1 too, since a later pod may fill them. Files of one version are links to
// the first, because each file would take a page of memory.
func writeVersions(dir, size int, own []int) (err error) {
	first := map[string]string{}
	for index := range size {
		name := strconv.Itoa(index)
		version := roceV1
		if slices.Contains(own, index) {
			version = roceV2
		}
		if original, exists := first[version]; exists {
			err = unix.Linkat(dir, original, dir, name, 0)
		} else {
			first[version] = name
			err = writeAttribute(dir, name, version)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func writeAttribute(dir int, name, value string) error {
	fd, err := unix.Openat(dir, name, unix.O_CREAT|unix.O_EXCL|unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	_, err = unix.Write(fd, []byte(value+"\n"))
	// The mode is set apart, since the runtime's umask is not ours to choose.
	return errors.Join(err, unix.Fchmod(fd, 0o444))
}
