package cdi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"syscall"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/rdma-shared/rdma-shared-driver/internal/hook"
	"github.com/rdma-shared/rdma-shared-driver/pkg/hooktask"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// read returns nil for a file that does not exist. It does not block if something has put a FIFO at path.
func read(path string) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, errors.New(path + " is not a file")
	}
	data := bytes.NewBuffer(make([]byte, 0, info.Size()+bytes.MinRead))
	_, err = data.ReadFrom(file)
	return data.Bytes(), err
}

// comparison is how the file on disk compares with the one that should be there.
type comparison struct {
	right bool
	// The rest is set only for a file that is not right.

	// valid is set if it is a spec of the kind, such as another version of the driver would write.
	valid bool
	// wrong has the devices that are not defined as they should be.
	wrong map[string]bool
	// misleads is set if one of those is defined, but gives other nodes.
	misleads bool
}

// compare fails only if the process cannot open any file now.
func (f *File) compare(dir string) (comparison, error) {
	data, err := read(filepath.Join(dir, f.name))
	if problem.IsShortage(err) {
		return comparison{}, err
	}
	if err == nil && bytes.Equal(data, f.data) && (data == nil) == (f.data == nil) {
		return comparison{right: true}, nil
	}
	defined := f.definitions(data)
	result := comparison{valid: len(defined) > 0, wrong: map[string]bool{}}
	for name, want := range f.definitions(f.data) {
		got, isDefined := defined[name]
		if !reflect.DeepEqual(want, got) {
			result.wrong[name] = true
			result.misleads = result.misleads || isDefined
		}
	}
	return result, nil
}

// parse returns an empty spec for data that is broken or of another kind, since that defines none of the file's names.
func (f *File) parse(data []byte) specs.Spec {
	var spec specs.Spec
	if json.Unmarshal(data, &spec) != nil || spec.Kind != f.kind {
		return specs.Spec{}
	}
	return spec
}

// definitions returns what each name in a file gives a container, apart from the hook's task beside the rails. Two processes
// disagree on that for a while in an upgrade, which is no reason to keep a pod from starting.
func (f *File) definitions(data []byte) map[string]specs.Spec {
	spec := f.parse(data)
	defined := map[string]specs.Spec{}
	for _, device := range spec.Devices {
		rails := writtenTask(device).Rails
		device.ContainerEdits.Hooks = withoutOurs(device.ContainerEdits.Hooks)
		if len(rails) > 0 {
			device.ContainerEdits.Hooks = append(device.ContainerEdits.Hooks, hookFor(hook.Program, hooktask.Task{Rails: rails}))
		}
		// The edits of the spec itself come with each of its devices.
		defined[device.Name] = specs.Spec{ContainerEdits: spec.ContainerEdits, Devices: []specs.Device{device}}
	}
	return defined
}

// Write makes the file in dir right. It does not touch one that is.
func (f *File) Write(dir string) error {
	found, err := f.compare(dir)
	if err == nil && !found.right {
		err = f.replace(dir)
	}
	if err == nil && f.replacesOriginals {
		err = removeOriginals(dir)
	}
	if err != nil {
		return fmt.Errorf("write the CDI spec: %w; --cdi-dir must be writable", err)
	}
	return nil
}

// replace is atomic, so that a runtime never reads half a file.
func (f *File) replace(dir string) error {
	if f.err != nil {
		return f.err
	}
	path := filepath.Join(dir, f.name)
	if f.data == nil {
		return os.Remove(path)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	temp, err := os.CreateTemp(dir, ".rdma-shared-*.tmp")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	_, err = temp.Write(f.data)
	err = errors.Join(err, temp.Chmod(0o644), temp.Close())
	if err != nil {
		return err
	}
	// A file cannot be renamed over a directory. This removes an empty one, and fails for anything else.
	_ = syscall.Rmdir(path)
	return os.Rename(temp.Name(), path)
}
