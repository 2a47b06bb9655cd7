package host

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

const (
	maxArchiveEntries = 200_000
	maxArchiveFile    = 4096 // a sysfs attribute is at most a page
	maxArchiveBytes   = 256 << 20
)

// Capture writes all that a scan of root looks at to w, as a gzipped tar archive for Replay.
// Device nodes become empty files. GIDs and host names stay out.
func Capture(root string, w io.Writer) error {
	t := newTree(root)
	t.seen = map[string]bool{"/sys/class": true}
	for _, hca := range scan(t).HCAs {
		if hca.PCIAddress != "" {
			t.locate("/sys/bus/pci/devices/" + hca.PCIAddress) // The PCIe root is read from this link.
		}
	}
	names := slices.Collect(maps.Keys(t.seen))
	t.seen = nil
	entries := map[string]*tar.Header{}
	for _, name := range names {
		t.collect(entries, name)
	}

	zipped := gzip.NewWriter(w)
	archive := tar.NewWriter(zipped)
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		header, content := entries[name], ""
		if header.Typeflag == tar.TypeReg && strings.HasPrefix(name, "/sys/") && path.Base(path.Dir(name)) != "gids" {
			// node_desc usually holds the host's name.
			if content = t.read(name) + "\n"; path.Base(name) == "node_desc" && content != siwDescription+"\n" {
				content = ""
			}
		}
		header.Size = int64(len(content))
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.WriteString(archive, content); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), zipped.Close())
}

// collect adds name to entries, with every directory and link on the way to it.
// It returns where name really is, or "" if it does not exist.
func (t tree) collect(entries map[string]*tar.Header, name string) string {
	if name == "/" {
		return name
	}
	dir := t.collect(entries, path.Dir(name))
	if dir == "" {
		return ""
	}
	name = path.Join(dir, path.Base(name))
	info, err := t.stat(name)
	if err != nil {
		return ""
	}
	header := &tar.Header{Name: name[1:], Typeflag: tar.TypeReg, Mode: int64(info.Mode().Perm())}
	_, known := entries[name]
	entries[name] = header
	if info.IsDir() {
		header.Typeflag = tar.TypeDir
	}
	target := t.follow(name)
	if target == "" {
		return name
	}
	header.Typeflag = tar.TypeSymlink
	header.Linkname, _ = filepath.Rel(dir, target)
	if !known { // Once only, since links can form a loop.
		t.collect(entries, target)
	}
	return target
}

// Replay unpacks an archive made by Capture into dir, which is empty. It writes nothing outside dir,
// and refuses an archive with a link that leads out of it.
func Replay(r io.Reader, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	zipped, err := gzip.NewReader(r)
	if err != nil {
		return err
	}
	archive := tar.NewReader(io.LimitReader(zipped, maxArchiveBytes))
	var links []string
	for count := 0; ; count++ {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		if count == maxArchiveEntries {
			return fmt.Errorf("more than the limit of %d entries", maxArchiveEntries)
		}
		if err := unpack(root, header, archive); err != nil {
			return fmt.Errorf("entry %q: %w", header.Name, err)
		}
		if header.Typeflag == tar.TypeSymlink {
			links = append(links, header.Name)
		}
	}
	for _, link := range links {
		if _, err := root.Stat(link); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ELOOP) {
			return fmt.Errorf("entry %q: %w", link, err)
		}
	}
	return nil
}

func unpack(root *os.Root, header *tar.Header, content io.Reader) error {
	name := path.Clean(header.Name)
	if err := root.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	switch {
	case header.Typeflag == tar.TypeDir:
		return root.MkdirAll(name, 0o755)
	case header.Typeflag == tar.TypeSymlink:
		return root.Symlink(header.Linkname, name)
	case header.Typeflag != tar.TypeReg || header.Size > maxArchiveFile:
		return fmt.Errorf("not a directory, a symbolic link or a file of at most %d bytes", maxArchiveFile)
	}
	data, err := io.ReadAll(content)
	if err != nil {
		return err
	}
	if err := root.WriteFile(name, data, 0o600); err != nil {
		return err
	}
	return root.Chmod(name, fs.FileMode(header.Mode).Perm()|0o400)
}
