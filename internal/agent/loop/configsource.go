package loop

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
	"github.com/rdma-shared/rdma-shared-driver/pkg/config"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

const (
	// configSettle is how long a changed file must stay the same before it is taken. The first half of a
	// config can be a valid one whose last pool has no selectors, and so takes every HCA.
	configSettle = 500 * time.Millisecond
	// openGracePeriod is how long a program may keep a changed file open for writing before that is a problem.
	openGracePeriod = 10 * time.Second
)

// configSource follows the config file, and keeps the last good config. It belongs to one goroutine.
type configSource struct {
	path          string
	defaultAccess api.Access
	// hasNode says whether the Node is followed, as a nodeSelector needs.
	hasNode bool
	// settled fires when a changed file should be looked at again.
	settled <-chan time.Time

	good             *config.File
	rejected         error // why the file is not the good config; nil if it is
	reloads, rejects int

	judged     reading // what was last taken or rejected
	draft      reading // what may be half written
	draftSince time.Time
	heldOpen   problem.Lasting
}

// reading is the file at one moment.
type reading struct {
	text     []byte
	err      error
	modified time.Time
}

func (r reading) sameContent(other reading) bool {
	if r.err != nil && other.err != nil {
		return r.err.Error() == other.err.Error()
	}
	return r.err == nil && other.err == nil && bytes.Equal(r.text, other.text)
}

func (s *configSource) read() reading {
	var r reading
	r.text, r.err = config.Read(s.path)
	if info, err := os.Stat(s.path); err == nil {
		r.modified = info.ModTime()
	}
	return r
}

func (s *configSource) parse(r reading) (*config.File, error) {
	if r.err != nil {
		return nil, r.err
	}
	file, err := config.ParseWithDefaultAccess(s.path, r.text, s.defaultAccess)
	if err != nil {
		return nil, err
	}
	for _, p := range file.Pools {
		if len(p.NodeSelector) > 0 && !s.hasNode {
			return nil, fmt.Errorf("%s: pool %s has a nodeSelector, but this process does not read its Node; pass --node-name, as the chart does in its next rollout",
				s.path, p.Name())
		}
	}
	return file, nil
}

// start reads the first config. It waits while a program has the file open for writing.
func (s *configSource) start(ctx context.Context) (err error) {
	if s.checkClosed() != nil {
		klog.FromContext(ctx).Info("Waiting until the program that writes the config has closed it", "file", s.path)
	}
	for s.checkClosed() != nil {
		if !watch.Sleep(ctx, configSettle) {
			return ctx.Err()
		}
	}
	s.judged = s.read()
	s.good, err = s.parse(s.judged)
	return err
}

// look reads the file, and reports whether the config or its problems have changed.
func (s *configSource) look(ctx context.Context) (changed bool) {
	now := s.read()
	if problem.IsShortage(now.err) {
		return false
	}
	if now.sameContent(s.judged) {
		s.draftSince = time.Time{}
		return s.noteOpen(nil)
	}
	// A file that is written again and again can show the same first half twice, but not with the same time.
	if s.draftSince.IsZero() || !now.sameContent(s.draft) || !now.modified.Equal(s.draft.modified) {
		s.draft = now
		s.draftSince = time.Now()
	}
	if wait := configSettle - time.Since(s.draftSince); wait > 0 {
		s.settled = time.After(wait)
		return false
	}
	if err := s.checkClosed(); err != nil {
		s.settled = time.After(configSettle)
		return s.noteOpen(err)
	}
	// The writer may have finished and closed the file just after it was read.
	if !s.read().sameContent(now) {
		s.settled = time.After(configSettle)
		return false
	}
	s.noteOpen(nil)
	s.judge(ctx, now)
	return true
}

// noteOpen records whether the file is open for writing, and reports whether that begins or ends a problem.
func (s *configSource) noteOpen(err error) (changed bool) {
	before := s.heldOpen.For(openGracePeriod) != nil
	s.heldOpen.Note(err)
	after := s.heldOpen.For(openGracePeriod) != nil
	return before != after
}

func (s *configSource) judge(ctx context.Context, now reading) {
	s.judged = now
	s.draftSince = time.Time{}
	file, err := s.parse(now)
	s.rejected = err
	if err != nil {
		s.rejects++
		return
	}
	s.good = file
	s.reloads++
	klog.FromContext(ctx).Info("Read a new config", "file", s.path)
}

// checkClosed fails if some process has the file open for writing, however long it pauses: the kernel then
// refuses a read lease. Only the file's owner may ask for one, so for others the wait for configSettle must do.
func (s *configSource) checkClosed() error {
	// To open a pipe once more would take it away from the reader.
	if info, err := os.Stat(s.path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	fd, err := unix.Open(s.path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	// Closing the file gives the lease back.
	defer unix.Close(fd)
	_, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK)
	if errors.Is(err, unix.EAGAIN) && !onNetworkFS(fd) {
		return errors.New(s.path + " has changed, but a program still has it open for writing")
	}
	return nil
}

// onNetworkFS reports whether a file is on NFS or SMB, which refuse a lease also when nobody writes.
func onNetworkFS(fd int) bool {
	var stat unix.Statfs_t
	if unix.Fstatfs(fd, &stat) != nil {
		return false
	}
	return stat.Type == unix.NFS_SUPER_MAGIC || stat.Type == unix.SMB2_SUPER_MAGIC || stat.Type == unix.CIFS_SUPER_MAGIC
}

func (s *configSource) problems() (problems []problem.Problem) {
	if s.rejected != nil {
		problems = append(problems, problem.Problem{
			Reason:  problem.ConfigRejected,
			Message: s.rejected.Error(),
			Remedy:  "the last good config stays until the file is fixed",
		})
	}
	if err := s.heldOpen.For(openGracePeriod); err != nil {
		problems = append(problems, problem.Problem{
			Reason:  problem.ConfigOpen,
			Message: err.Error(),
			Remedy:  "the last good config stays until that program closes the file",
		})
	}
	return problems
}
