package cdi

import (
	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/rdma-shared/rdma-shared-driver/internal/hook"
	"github.com/rdma-shared/rdma-shared-driver/pkg/hooktask"
)

// hookTimeout, in seconds, is far longer than all the waits of a hook that makes interfaces.
const hookTimeout = 90

// writtenTask returns what the hook does for a device that was read from a file.
func writtenTask(device specs.Device) hooktask.Task {
	for _, h := range device.ContainerEdits.Hooks {
		if isOurs(h) {
			return hook.Parse(h.Args)
		}
	}
	return hooktask.Task{}
}

func isOurs(h *specs.Hook) bool { return h != nil && hook.Is(h.Path) }

func withoutOurs(hooks []*specs.Hook) (others []*specs.Hook) {
	for _, h := range hooks {
		if !isOurs(h) {
			others = append(others, h)
		}
	}
	return others
}

func (f *File) needsHook() bool {
	for _, task := range f.tasks {
		if !task.IsZero() {
			return true
		}
	}
	return false
}

// WithHook returns the file in which each device with a task runs the hook at path. If path is "", none does, and
// the devices that come with interfaces are left out: no container may run without those.
func (f *File) WithHook(path string) *File {
	if !f.needsHook() || f.data == nil {
		return f
	}
	hooked := *f
	hooked.withheld = map[string]bool{}
	var devices []specs.Device
	for _, device := range f.parse(f.data).Devices {
		task := f.tasks[device.Name]
		if path == "" && len(task.Rails) > 0 {
			hooked.withheld[device.Name] = true
			continue
		}
		if path != "" && !task.IsZero() {
			device.ContainerEdits.Hooks = []*specs.Hook{hookFor(path, task)}
		}
		devices = append(devices, device)
	}
	hooked.define(devices)
	return &hooked
}

func hookFor(path string, task hooktask.Task) *specs.Hook {
	h := &specs.Hook{HookName: "createRuntime", Path: path, Args: hook.Args(task)}
	if len(task.Rails) > 0 {
		h.Timeout = new(hookTimeout)
	}
	return h
}
