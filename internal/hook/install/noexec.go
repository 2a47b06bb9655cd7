package install

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// mountCheck judges a directory by the host's mount table. To run the hook in the driver's pod would prove nothing,
// because runc from 1.2 on clears noexec on a hostPath.
type mountCheck struct {
	hostTable string

	// changes is the open table, on which the kernel flags each mount and remount. It is nil until the table can be opened.
	changes []unix.PollFd
	// judged is set while verdict holds.
	judged  bool
	verdict error
}

// allowExec fails unless the host can run programs in dir. A busy node's table has thousands of lines, so it is read
// again only when it has changed.
func (c *mountCheck) allowExec(dir string) error {
	if changed := c.tableChanged(); c.judged && !changed {
		return c.verdict
	}
	c.judged = false
	host, err := readTable(c.hostTable)
	if err != nil {
		return fmt.Errorf("the host's mount table cannot be read: %w", err)
	}
	own, err := readTable("/proc/self/mountinfo")
	if err != nil {
		return err
	}
	resolved, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	c.verdict = judge(resolved, own, host)
	c.judged = true
	return c.verdict
}

// tableChanged is true also when that is not known.
func (c *mountCheck) tableChanged() bool {
	if c.changes == nil {
		// os.Open would hand the file to Go's poller, which would take the kernel's flag away.
		fd, err := unix.Open(c.hostTable, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err == nil {
			c.changes = []unix.PollFd{{Fd: int32(fd), Events: unix.POLLPRI}}
		}
		return true
	}
	flagged, err := unix.Poll(c.changes, 0)
	return err != nil || flagged > 0
}

func readTable(path string) ([]*mountinfo.Info, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return mountinfo.GetMountsFromReader(bytes.NewReader(text), nil)
}

// judge fails unless the host has this process's directory dir on a mount that allows programs.
func judge(dir string, own, host []*mountinfo.Info) error {
	ours := mountOf(dir, own)
	if ours == nil {
		return fmt.Errorf("%s is on no mount", dir)
	}
	place := placeOf(dir, ours)
	holdsPlace := func(m *mountinfo.Info) bool {
		return m.Major == ours.Major && m.Minor == ours.Minor && isWithin(place, m.Root)
	}

	var ways []*mountinfo.Info
	if direct := mountOf(dir, host); direct != nil && holdsPlace(direct) && placeOf(dir, direct) == place {
		ways = append(ways, direct)
	} else if ours.Mountpoint != "/" {
		// On the host the path leads through a link, as where the kubelet's root was moved to another disk. The link
		// cannot be seen from here, so every mount that shows the directory must allow programs.
		ways = slices.DeleteFunc(slices.Clone(host), func(m *mountinfo.Info) bool { return !holdsPlace(m) })
	}
	if len(ways) == 0 {
		return fmt.Errorf("%s is not a directory of the host", dir)
	}
	for _, m := range ways {
		if slices.Contains(strings.Split(m.Options, ","), "noexec") {
			return fmt.Errorf("the host has %s below %s, which is mounted noexec", dir, m.Mountpoint)
		}
	}
	return nil
}

// mountOf returns the mount that a path lies on, or nil. Of several at one place, the last covers the others.
func mountOf(path string, table []*mountinfo.Info) (deepest *mountinfo.Info) {
	for _, m := range table {
		if isWithin(path, m.Mountpoint) && (deepest == nil || len(m.Mountpoint) >= len(deepest.Mountpoint)) {
			deepest = m
		}
	}
	return deepest
}

// placeOf returns where a path on a mount lies in its file system. That is the same for the host and a container.
func placeOf(path string, m *mountinfo.Info) string {
	return filepath.Join(m.Root, strings.TrimPrefix(path, m.Mountpoint))
}

func isWithin(path, dir string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}
