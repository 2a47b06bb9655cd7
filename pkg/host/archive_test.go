package host_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
)

func TestReplayGivesTheSameScan(t *testing.T) {
	h := mixedHost(t)
	h.Write("/sys/class/infiniband/mlx5_0/node_desc", "secret-host mlx5_0")
	h.Write("/sys/class/infiniband/mlx5_10/ports/1/gids/0", "secret-address")
	h.Link("/sys/class/infiniband/loop", "/sys/class/infiniband/loop")
	var archive bytes.Buffer
	if err := host.Capture(h.Root, &archive); err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	if err := host.Replay(bytes.NewReader(archive.Bytes()), dir); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(host.Scan(h.Root), host.Scan(dir), sameAddresses); diff != "" {
		t.Error(diff)
	}
	unzipped, err := gzip.NewReader(&archive)
	if err != nil {
		t.Fatal(err)
	}
	if content, _ := io.ReadAll(unzipped); bytes.Contains(content, []byte("secret")) {
		t.Error("the archive has the host's name or address")
	}
}

// archiveOf makes an archive from lines: "name" for a file, "name/" for a directory, "name>target" for a
// symbolic link and "name=target" for a hard one.
func archiveOf(lines string) *bytes.Buffer {
	var out bytes.Buffer
	zipped, _ := gzip.NewWriterLevel(&out, gzip.NoCompression)
	archive := tar.NewWriter(zipped)
	for line := range strings.SplitSeq(lines, "\n") {
		header := &tar.Header{Name: line, Mode: 0o644}
		if name, target, ok := strings.Cut(line, ">"); ok {
			header = &tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}
		} else if name, target, ok := strings.Cut(line, "="); ok {
			header = &tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target}
		}
		_ = archive.WriteHeader(header)
	}
	_ = archive.Close()
	_ = zipped.Close()
	return &out
}

var escapes = []string{"../escaped", "a/../../escaped", "up>..\nup/escaped", "out>../escaped\nout", "a/b>..\nc>a/b/..", "hard=../escaped", "sys>/sys"}

// replayInside replays an archive two levels down, and fails the test if anything appears above.
func replayInside(t *testing.T, archive io.Reader) error {
	outer := t.TempDir()
	dir := filepath.Join(outer, "inner/target")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	err := host.Replay(archive, dir)
	for _, above := range []string{outer, outer + "/inner"} {
		if entries, _ := os.ReadDir(above); len(entries) != 1 {
			t.Errorf("written outside the target: %v", entries)
		}
	}
	if err == nil {
		host.Scan(dir)
	}
	return err
}

func TestReplayRefusesEscapes(t *testing.T) {
	for _, lines := range escapes {
		if replayInside(t, archiveOf(lines)) == nil {
			t.Errorf("accepted %q", lines)
		}
	}
	if replayInside(t, strings.NewReader("not an archive")) == nil {
		t.Error("accepted text")
	}
}

func FuzzReplay(f *testing.F) {
	for _, lines := range append(escapes, "sys/class/infiniband/a>../../devices/a\nsys/devices/a/ports/1/state\nsys/devices/a/device>..") {
		f.Add(lines)
	}
	f.Fuzz(func(t *testing.T, lines string) {
		_ = replayInside(t, archiveOf(lines))
		_ = replayInside(t, strings.NewReader(lines))
	})
}

func TestReplayWritesNothingOfAnArchivePastALimit(t *testing.T) {
	var wide strings.Builder
	for i := range 4000 {
		fmt.Fprintf(&wide, "%d/%sfile\n", i, strings.Repeat("d/", 60))
	}
	for lines, want := range map[string]string{
		strings.Repeat("d/", 30000) + "file": "deeper than the limit of 64",
		wide.String() + "last":               "more than the limit of 200000",
		"a/b/\nlink>a/b\nlink/file":          "below a symbolic link",
	} {
		dir := t.TempDir()
		err := host.Replay(archiveOf("first\n"+lines), dir)
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
		if written, _ := os.ReadDir(dir); len(written) > 0 {
			t.Errorf("%s: %d entries were written", want, len(written))
		}
	}
}
