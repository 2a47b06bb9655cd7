package host

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// Capture writes all that a scan of root looks at to w, as a gzipped tar archive for Replay.
// Device nodes become empty files. It has the addresses and routes of RoCE netdevs. GIDs, serial numbers and host names stay out.
func Capture(root string, w io.Writer) error {
	t := newTree(root)
	t.seen = map[string]bool{"/sys/class": true}
	s := newScanner(t, nil)
	for _, hca := range s.scan().HCAs {
		if hca.PCIAddress != "" {
			// The scan does not use this link, but the DRA driver reads the PCIe root from it.
			t.keep("/sys/bus/pci/devices/" + hca.PCIAddress)
		}
	}
	if t.shortage != nil {
		return t.shortage
	}
	names := slices.Collect(maps.Keys(t.seen))
	t.seen = nil
	entries := map[string]*tar.Header{}
	for _, name := range names {
		t.collect(entries, name)
	}
	network := networkFiles(s.host)
	for name := range network {
		entries[name] = &tar.Header{Name: name[1:], Typeflag: tar.TypeReg, Mode: 0o644}
	}

	zipped := gzip.NewWriter(w)
	archive := tar.NewWriter(zipped)
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		header := entries[name]
		content := ""
		if header.Typeflag == tar.TypeReg {
			content = cmp.Or(network[name], s.publicContent(name))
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

// publicContent returns what a capture holds of a file: nothing that would identify the host.
func (s *scanner) publicContent(name string) string {
	if !strings.HasPrefix(name, "/sys/") {
		return ""
	}
	// The VPD has the card's serial number. Only the mark matters to a scan.
	if path.Base(name) == "vpd" {
		if s.vpd[path.Dir(name)].marked {
			return managementMark + "\n"
		}
		return ""
	}
	content := s.read(name)
	// A GID has an address in it. To a scan it only matters whether it is zero.
	if path.Base(path.Dir(name)) == "gids" && content != zeroGID {
		return ""
	}
	// node_desc usually holds the host's name. Only siw's fixed text matters to a scan.
	if path.Base(name) == "node_desc" && content != siwDescription {
		return ""
	}
	return content + "\n"
}

// collect adds name to entries, with every directory and link on the way to it.
// It returns where name really is, or "" if it does not exist.
func (t *tree) collect(entries map[string]*tar.Header, name string) string {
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
	// Links can form a loop, so each is followed only the first time that it is seen.
	if !known {
		t.collect(entries, target)
	}
	return target
}
