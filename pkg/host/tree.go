package host

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	classDir      = "/sys/class/infiniband"
	netDir        = "/sys/class/net"
	virtualNetDir = "/sys/devices/virtual/net"
	devDir        = "/dev/infiniband"
)

// tree reads a host's /sys and /dev below a root. Its paths are those that the host itself would use.
// Any attribute can be missing or fail on read, and the two mean the same here, so it returns no errors.
type tree struct {
	root string // absolute, and empty for "/"
	// seen, unless nil, collects every path that was asked for.
	seen map[string]bool
}

func newTree(root string) tree { return tree{root: strings.TrimSuffix(root, "/")} }

func (t tree) locate(name string) string {
	if t.seen != nil {
		t.seen[name] = true
	}
	return t.root + name
}

// read returns an attribute. It takes three system calls where os.ReadFile takes nine, and a scan is little else.
func (t tree) read(name string) string {
	fd, err := unix.Open(t.locate(name), unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var buffer [256]byte
	n, _ := unix.Read(fd, buffer[:])
	return strings.TrimSpace(string(buffer[:max(n, 0)]))
}

// label returns an attribute of the form "4: ACTIVE" without its number.
func (t tree) label(name string) string {
	value := t.read(name)
	return strings.TrimSpace(value[strings.IndexByte(value, ':')+1:])
}

func (t tree) stat(name string) (fs.FileInfo, error) { return os.Lstat(t.locate(name)) }

func (t tree) exists(name string) bool {
	var stat unix.Stat_t
	return unix.Lstat(t.locate(name), &stat) == nil
}

// list returns the sorted names in a directory that start with prefix.
func (t tree) list(dir, prefix string) []string {
	fd, err := unix.Open(t.locate(dir), unix.O_RDONLY|unix.O_CLOEXEC|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	var all, names []string
	var buffer [8192]byte
	for n, _ := unix.ReadDirent(fd, buffer[:]); n > 0; n, _ = unix.ReadDirent(fd, buffer[:]) {
		_, _, all = unix.ParseDirent(buffer[:n], -1, all)
	}
	for _, name := range all {
		if strings.HasPrefix(name, prefix) {
			t.locate(dir + "/" + name)
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// follow returns where a link points, or "" if name is none. The directory of name must have no link in it.
func (t tree) follow(name string) string {
	target, err := os.Readlink(t.locate(name))
	switch {
	case err != nil:
		return ""
	case path.IsAbs(target):
		return path.Clean("/" + strings.TrimPrefix(target, t.root+"/"))
	default:
		return path.Join(path.Dir(name), target)
	}
}

// resolve is follow for a directory that may or may not be a link.
func (t tree) resolve(name string) string {
	if target := t.follow(name); target != "" {
		return target
	}
	return name
}
