package deviceplugin

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
)

var (
	errSocketGone     = errors.New("the socket was deleted")
	errSocketReplaced = errors.New("another process has the socket")
)

// socket is a listening socket at a path that an older or newer plugin pod uses too.
type socket struct {
	*net.UnixListener
	path string
	file fs.FileInfo
}

// listen makes a socket appear at path, already listening. It displaces another only if takeOver is set.
func listen(path string, takeOver bool) (*socket, error) {
	// The kubelet ignores names that start with a dot.
	temp := filepath.Join(filepath.Dir(path), "."+rand.Text()[:12])
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: temp})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	defer os.Remove(temp)
	place := os.Link
	if takeOver {
		place = os.Rename
	}
	file, err := os.Lstat(temp)
	if err == nil {
		err = place(temp, path)
	}
	if err != nil {
		listener.Close()
		if errors.Is(err, fs.ErrExist) {
			err = errSocketReplaced
		}
		return nil, err
	}
	return &socket{listener, path, file}, nil
}

// check fails unless the file at the path is still this socket. It is valid only until Close, after which
// the inode's number can be reused.
func (s *socket) check() error {
	file, err := os.Lstat(s.path)
	switch {
	case err != nil:
		return errSocketGone
	case !os.SameFile(file, s.file):
		return errSocketReplaced
	default:
		return nil
	}
}

func (s *socket) unlink() {
	if s.check() == nil {
		os.Remove(s.path)
	}
}
