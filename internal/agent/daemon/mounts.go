package daemon

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"

	"github.com/rdma-shared/rdma-shared-driver/internal/kubeletdir"
)

// sharedDirs returns the host's directories in which the driver meets the kubelet and the runtime.
func (c *Command) sharedDirs() []string {
	root := c.KubeletRoot
	dirs := []string{c.CDIDir, kubeletdir.Registry(root), kubeletdir.DRA(root), kubeletdir.DevicePlugins(root)}
	if c.nriSocket != "" {
		dirs = append(dirs, filepath.Dir(c.nriSocket), kubeletdir.PodResources(root))
	}
	if c.hookDir != "" {
		// The chart mounts the parent, so that the driver can make the directory itself again.
		dirs = append(dirs, c.hookDir, filepath.Dir(c.hookDir))
	}
	return dirs
}

// checkMounts returns a Poll that fails when the host's directory behind one of a container's mounts is deleted
// or moved. The mount stays on the old directory, where nobody looks, and only a new container gets a new one.
// It returns nil if none of dirs is a mount.
func checkMounts(dirs []string) func(context.Context) error {
	atStart := mountSources(dirs)
	if len(atStart) == 0 {
		return nil
	}
	return func(context.Context) error {
		for dir, source := range mountSources(dirs) {
			if before, known := atStart[dir]; known && source != before {
				return fmt.Errorf("the host's directory at %s was deleted or moved; exiting, so that a new container mounts it again", dir)
			}
		}
		return nil
	}
}

// mountSources returns, for each of dirs that is a mount, where it lies in its file system. The kernel adds
// "//deleted" to one that is gone.
func mountSources(dirs []string) map[string]string {
	// If the table cannot be read now, it is read again at the next poll.
	mounts, _ := mountinfo.GetMounts(nil)
	sources := map[string]string{}
	for _, mount := range mounts {
		if slices.Contains(dirs, mount.Mountpoint) {
			sources[mount.Mountpoint] = mount.Root
		}
	}
	return sources
}
