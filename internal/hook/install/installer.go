// Package install keeps a copy of rdma-hook on the host, and judges whether the runtime can run it there.
//
// A hook that cannot run fails every container that has it. So in doubt the copy counts as unusable.
package install

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdma-shared/rdma-shared-driver/internal/hook"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// retryPause follows a copy that has failed. Each try raises events in the directory, which prompt the next.
const retryPause = time.Second

// Installer looks after one copy. Install belongs to one goroutine at a time, and the other methods are safe for
// concurrent use. Usable also works on a nil Installer, which has no copy.
type Installer struct {
	source, dir string
	mounts      mountCheck
	status      watch.Value[status]

	// copied is the file as this process has left it, or nil.
	copied      fs.FileInfo
	copyFailure error
	nextTry     time.Time
}

type status struct {
	usable   bool
	problems []problem.Problem
}

// NewInstaller returns an installer that copies the hook from sourceDir to dir. The host's mount table is
// proc/1/mountinfo below hostRoot.
func NewInstaller(sourceDir, dir, hostRoot string) *Installer {
	return &Installer{
		source: filepath.Join(sourceDir, hook.Program),
		dir:    filepath.Clean(dir),
		mounts: mountCheck{hostTable: filepath.Join(hostRoot, "proc/1/mountinfo")},
	}
}

// Path returns where the copy is, for this process and on the host.
func (i *Installer) Path() string { return filepath.Join(i.dir, hook.Program) }

// Usable reports whether the last Install has left a copy that can run.
func (i *Installer) Usable() bool { return i != nil && i.status.Get().usable }

// Problems says why the last Install has left no such copy.
func (i *Installer) Problems() []problem.Problem { return i.status.Get().problems }

// Install makes the copy, or restores it. It is cheap while the copy and the host's mounts stay as they are.
func (i *Installer) Install() {
	err := i.keepCopy()
	if err == nil {
		err = i.mounts.allowExec(i.dir)
	}
	if err == nil {
		i.status.Set(status{usable: true})
		return
	}
	i.status.Set(status{problems: unusable(err)})
}

// Foresee returns the problems that Install would meet, as far as they show without writing anything.
func (i *Installer) Foresee() []problem.Problem {
	// Install makes the directory if that is absent.
	dir := i.dir
	for errors.Is(unix.Access(dir, unix.F_OK), fs.ErrNotExist) {
		dir = filepath.Dir(dir)
	}
	if err := unix.Access(dir, unix.W_OK); err != nil {
		return unusable(i.cannotCopy(err))
	}
	if err := i.mounts.allowExec(dir); err != nil {
		return unusable(err)
	}
	return nil
}

func (i *Installer) cannotCopy(err error) error {
	return fmt.Errorf("the program cannot be copied to %s: %w", i.dir, problem.Cause(err))
}

func unusable(err error) []problem.Problem {
	return []problem.Problem{{
		Reason:  problem.HookUnusable,
		Message: "containers get no hook, and so no memlock while NRI is away, because " + err.Error(),
		Remedy:  "set cdi.hookDir in the chart, or --hook-dir, to a directory of the host that can be written and allows programs; or set cdi.hook=false",
	}}
}

func (i *Installer) keepCopy() error {
	if i.isIntact() {
		return nil
	}
	if time.Now().Before(i.nextTry) {
		return i.copyFailure
	}
	program, err := os.Open(i.source)
	if err != nil {
		return fmt.Errorf("the program cannot be read: %w", err)
	}
	defer program.Close()
	i.copied, err = i.replace(program)
	if err == nil {
		return nil
	}
	i.copyFailure = i.cannotCopy(err)
	i.nextTry = time.Now().Add(retryPause)
	return i.copyFailure
}

// isIntact goes by the file's attributes, since to read megabytes at each poll would keep an idle driver busy.
func (i *Installer) isIntact() bool {
	now, err := os.Lstat(i.Path())
	if err != nil || i.copied == nil || !os.SameFile(now, i.copied) {
		return false
	}
	return now.Mode() == i.copied.Mode() && now.Size() == i.copied.Size() && now.ModTime().Equal(i.copied.ModTime())
}

// replace is atomic, so that the runtime never runs half a program, or one that is open for writing.
func (i *Installer) replace(program io.Reader) (fs.FileInfo, error) {
	if err := os.MkdirAll(i.dir, 0o755); err != nil {
		return nil, err
	}
	temp, err := os.CreateTemp(i.dir, "."+hook.Program+"-")
	if err != nil {
		return nil, err
	}
	defer os.Remove(temp.Name())
	_, err = io.Copy(temp, program)
	// Without Sync, a power cut could leave an empty program beside a CDI file that names it.
	if err := errors.Join(err, temp.Chmod(0o755), temp.Sync(), temp.Close()); err != nil {
		return nil, err
	}
	copied, err := os.Lstat(temp.Name())
	if err != nil {
		return nil, err
	}
	return copied, os.Rename(temp.Name(), i.Path())
}
