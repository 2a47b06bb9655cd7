package host

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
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
	// seen, unless nil, collects the paths that a capture must hold.
	seen map[string]bool
	// shortage is set once a read has failed for a lack of file descriptors or memory. Such a failure says
	// nothing about the host, so what has been read through this tree cannot be trusted.
	shortage error
}

func newTree(root string) *tree { return &tree{root: strings.TrimSuffix(root, "/")} }

// keep makes a path part of the capture, if one is being made.
func (t *tree) keep(name string) {
	if t.seen != nil {
		t.seen[name] = true
	}
}

// use returns where a path is on this machine. A capture keeps each path that a scan uses.
func (t *tree) use(name string) string {
	t.keep(name)
	return t.root + name
}

// open never blocks, not even on a FIFO in a copied tree.
func (t *tree) open(name string, flags int) (fd int, ok bool) {
	fd, err := unix.Open(t.use(name), flags|unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	t.check(err)
	return fd, err == nil
}

func (t *tree) check(err error) {
	if err != nil && problem.IsShortage(err) {
		t.shortage = err
	}
}

// read returns an attribute. It takes three system calls where os.ReadFile takes nine, and a scan is little else.
func (t *tree) read(name string) string {
	fd, ok := t.open(name, 0)
	if !ok {
		return ""
	}
	defer unix.Close(fd)
	var buffer [1024]byte
	n, err := unix.Read(fd, buffer[:])
	t.check(err)
	return strings.TrimSpace(string(buffer[:max(n, 0)]))
}

// label returns an attribute of the form "4: ACTIVE" without its number.
func (t *tree) label(name string) string {
	value := t.read(name)
	return strings.TrimSpace(value[strings.IndexByte(value, ':')+1:])
}

func (t *tree) stat(name string) (fs.FileInfo, error) { return os.Lstat(t.use(name)) }

func (t *tree) exists(name string) bool {
	var stat unix.Stat_t
	return unix.Lstat(t.use(name), &stat) == nil
}

// isDir does not follow a link at the end of name.
func (t *tree) isDir(name string) bool {
	var stat unix.Stat_t
	return unix.Lstat(t.use(name), &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR
}

// list returns the sorted names in a directory that start with prefix.
func (t *tree) list(dir, prefix string) []string {
	fd, ok := t.open(dir, unix.O_DIRECTORY)
	if !ok {
		return nil
	}
	defer unix.Close(fd)
	var all []string
	var buffer [8192]byte
	for {
		n, err := unix.ReadDirent(fd, buffer[:])
		t.check(err)
		if n <= 0 {
			break
		}
		_, _, all = unix.ParseDirent(buffer[:n], -1, all)
	}
	var names []string
	for _, name := range all {
		if strings.HasPrefix(name, prefix) {
			t.keep(dir + "/" + name)
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// follow returns where a link points, or "" if name is none. The directory of name must have no link in it.
func (t *tree) follow(name string) string {
	target, err := os.Readlink(t.use(name))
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
func (t *tree) resolve(name string) string {
	if target := t.follow(name); target != "" {
		return target
	}
	return name
}
