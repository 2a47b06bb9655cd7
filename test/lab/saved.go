package lab

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"

	"github.com/rdma-shared/rdma-shared-driver/test/checkout"
)

// A guest boots once, up to where containerd has the images. Its memory and disks are then saved in the cache, and
// every node of every lab resumes a copy. So tests share a boot, and still none sees what another has done.

// savedLink is the name of the saved guest in a lab's directory.
const savedLink = "saved"

const driverImage = "image/rdma-shared-driver-0.0.0-dev.oci.tar"

// labDisk has the files of the guest's /lab, with their places in the cache. Those that only some tests use are
// there once setup.sh has made them.
var labDisk = []struct{ name, cached string }{
	{"kubelet", "kubernetes/kubelet"},
	{"containerd", "kubernetes/containerd"},
	{"containerd-shim-runc-v2", "kubernetes/containerd-shim-runc-v2"},
	{"ctr", "kubernetes/ctr"},
	{"tools.tar", "workload/tools.tar"},
	{filepath.Base(driverImage), driverImage},
	{"old/kubelet", "kubernetes-1.34/env/bin/kubelet"},
	{"new-runc", "runc/env/bin/runc"},
	{"new-seccomp", "runc/env/lib/libseccomp.so.2"},
	{"mpi.tar", "mpi/mpi.tar"},
	{"libraries.tar", "libraries/libraries.tar"},
	{"released.tar", "release/rdma-shared-driver-released.oci.tar"},
	{"frr.tar", "frr/frr.tar"},
	{"pyverbs.tar", "pyverbs/pyverbs.tar"},
	{"rdma-check.tar", "check-image/rdma-check-lab.oci.tar"},
}

// CheckImage is the image in rdma-check.tar, which "make e2e" builds as "make dist" does.
const CheckImage = "localhost/rdma-check:lab"

func exists(name string) bool {
	_, err := os.Stat(name)
	return err == nil
}

// savedGuestDir returns the place in the cache for a guest of today's ingredients.
func (l *Lab) savedGuestDir() (string, error) {
	qemuVersion, err := l.run("", qemu(), "--version")
	if err != nil {
		return "", err
	}
	image, err := os.ReadFile(checkout.Cached(driverImage))
	if err != nil {
		return "", err
	}
	sum := sha256.New()
	fmt.Fprintln(sum, qemuVersion, machine(), nics, sha256.Sum256(image))
	// The driver's image is written anew for each run, and all else only when it changes.
	files := []string{"guest/disk.img"}
	for _, file := range labDisk {
		files = append(files, file.cached)
	}
	for _, file := range files {
		if info, err := os.Stat(checkout.Cached(file)); err == nil && file != driverImage {
			fmt.Fprintln(sum, file, info.Size(), info.ModTime().UnixNano())
		}
	}
	return checkout.Cached(fmt.Sprintf("saved/%x", sum.Sum(nil)[:8])), nil
}

// ensureSavedGuest links the saved guest into the lab's directory. If there is none, it makes one in place of any older one.
func (l *Lab) ensureSavedGuest() error {
	dir, err := l.savedGuestDir()
	if err != nil {
		return err
	}
	if err := os.Symlink(dir, l.path(savedLink)); err != nil {
		return err
	}
	if exists(dir + "/memory") {
		return nil
	}
	if err := os.RemoveAll(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := l.makeLabDisk(dir + "/lab.img"); err != nil {
		return err
	}
	l.Say("Booting a guest, to be saved for this lab and later ones")
	g := &guest{lab: l, name: "the guest"}
	defer l.Kill(g.file("qemu"))
	err = g.boot(func() error {
		l.Kill(g.file("qemu"))
		if _, err := l.run("", "cp", checkout.Cached("guest/disk.img"), dir+"/root.img"); err != nil {
			return err
		}
		return g.runQEMU()
	})
	if err != nil {
		return err
	}
	if err := g.saveMemory(dir + "/memory.new"); err != nil {
		return err
	}
	return os.Rename(dir+"/memory.new", dir+"/memory")
}

func (l *Lab) makeLabDisk(image string) error {
	dir := l.path("lab-disk")
	defer os.RemoveAll(dir)
	for _, file := range labDisk {
		if !exists(checkout.Cached(file.cached)) {
			continue
		}
		if _, err := l.run("", "install", "-D", checkout.Cached(file.cached), filepath.Join(dir, file.name)); err != nil {
			return err
		}
	}
	_, err := l.run("", "/sbin/mkfs.ext4", "-q", "-O", "^has_journal", "-d", dir, image, "1G")
	return err
}

// saveMemory migrates the guest into a file. The guest does not run afterwards.
func (g *guest) saveMemory(name string) error {
	listener, err := net.Listen("unix", g.path("migration.sock"))
	if err != nil {
		return err
	}
	defer listener.Close()
	if _, err := g.monitor("migrate_set_parameter max-bandwidth 10G"); err != nil {
		return err
	}
	if _, err := g.monitor("migrate -d unix:" + g.file("migration.sock")); err != nil {
		return err
	}
	stream, err := listener.Accept()
	if err != nil {
		return err
	}
	defer stream.Close()
	file, err := os.Create(name)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := io.Copy(file, stream); err != nil {
		return err
	}
	return g.waitForMonitor("info migrate", "completed")
}
