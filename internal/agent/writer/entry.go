package writer

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// Process is what a process tells the others about itself. Other versions read this, so fields may only be added.
type Process struct {
	// Release names the Helm release. If it is empty, the process counts as one of any release.
	Release     string `json:"release"`
	HTTPAddress string `json:"httpAddress"`
	// Socket is the path of the socket on which a DRA driver answers the kubelet. A driver of commit 69bba5f takes a
	// socket that no entry names for that of a process that holds no election.
	Socket string `json:"socket"`
}

// storedProcess is the content of an entry. Without the two fields, a driver of commit 69bba5f would leave the hook
// out of its CDI file, and would never take this process for stopped.
type storedProcess struct {
	Process
	AcceptsHooks bool `json:"acceptsHooks"`
	HasHeartbeat bool `json:"hasHeartbeat"`
}

// entry is the file of one process. Its name is a number that is higher than that of any earlier process.
// The process holds a lock on it, which the kernel drops however the process ends.
type entry struct {
	Process
	number  int
	running bool
	// modified is the time of the last heartbeat, in nanoseconds.
	modified int64
}

func entryPath(dir string, number int) string { return filepath.Join(dir, strconv.Itoa(number)) }

// readEntries returns the entries in dir, oldest first.
func readEntries(dir string) ([]entry, error) {
	files, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var entries []entry
	for _, file := range files {
		number, err := strconv.Atoi(file.Name())
		if err != nil || !file.Type().IsRegular() {
			continue
		}
		e, err := readEntry(dir, number)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		entries = append(entries, e)
	}
	slices.SortFunc(entries, func(a, b entry) int { return a.number - b.number })
	return entries, nil
}

func readEntry(dir string, number int) (entry, error) {
	file, err := os.Open(entryPath(dir, number))
	if err != nil {
		return entry{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return entry{}, err
	}
	e := entry{number: number, modified: info.ModTime().UnixNano()}
	err = unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB)
	e.running = errors.Is(err, unix.EWOULDBLOCK)
	// A power cut can leave the file empty. It then stands for a process of no particular release.
	_ = json.NewDecoder(io.LimitReader(file, 64<<10)).Decode(&e.Process)
	return e, nil
}

// ownEntry is the entry of this process.
type ownEntry struct {
	file   *os.File // nil while there is none
	number int      // 0 until there has been one
}

// removeFrom returns the entries of other processes. It forgets this one if somebody has deleted it.
func (o *ownEntry) removeFrom(dir string, entries []entry) []entry {
	if o.file == nil {
		return entries
	}
	held, heldErr := o.file.Stat()
	listed, listedErr := os.Stat(entryPath(dir, o.number))
	if heldErr != nil || listedErr != nil || !os.SameFile(held, listed) {
		o.file.Close()
		o.file = nil
		return entries
	}
	return slices.DeleteFunc(entries, func(e entry) bool { return e.number == o.number })
}

// ensure makes the entry, or makes it again under the same number.
func (o *ownEntry) ensure(dir string, self Process, others []entry) error {
	if o.file != nil {
		return nil
	}
	number := o.number
	if number == 0 {
		number = 1
		for _, other := range others {
			number = max(number, other.number+1)
		}
	}
	if info, err := os.Lstat(entryPath(dir, number)); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%d is not a file", number)
	}
	file, err := createEntry(dir, number, self)
	if err != nil {
		return err
	}
	*o = ownEntry{file: file, number: number}
	return nil
}

// createEntry makes an entry appear complete and locked. It fails with fs.ErrExist if another process was
// quicker to take the number. The entry counts as running until the returned file is closed.
func createEntry(dir string, number int, self Process) (*os.File, error) {
	if err := os.Mkdir(dir, 0o750); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	file, err := os.CreateTemp(dir, ".new-")
	if err != nil {
		return nil, err
	}
	defer os.Remove(file.Name())

	err = unix.Flock(int(file.Fd()), unix.LOCK_EX)
	if err == nil {
		err = json.NewEncoder(file).Encode(storedProcess{Process: self, AcceptsHooks: true, HasHeartbeat: true})
	}
	if err == nil {
		err = os.Link(file.Name(), entryPath(dir, number))
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}
