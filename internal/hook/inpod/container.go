package inpod

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// container is what the runtime tells of the container: its state, and some of its config.json.
type container struct {
	// Pid is that of the container's first process.
	Pid int `json:"pid"`
	// Bundle is the directory of config.json.
	Bundle string `json:"bundle"`

	config struct {
		Process struct{ Rlimits []rlimit }
		Root    struct{ Path string }
		Linux   struct{ MountLabel string }
	}
}

type rlimit struct{ Type string }

func readContainer(state io.Reader) (*container, error) {
	c := &container{}
	if err := json.NewDecoder(state).Decode(c); err != nil {
		return nil, fmt.Errorf("read the container's state: %w", err)
	}
	if c.Pid <= 0 {
		return nil, errors.New("the container's state has no pid")
	}
	text, err := os.ReadFile(filepath.Join(c.Bundle, "config.json"))
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, &c.config); err != nil {
		return nil, fmt.Errorf("read the container's config.json: %w", err)
	}
	return c, nil
}

// inProc returns the path of one of the files that /proc has for the container's process.
func (c *container) inProc(name string) string { return fmt.Sprintf("/proc/%d/%s", c.Pid, name) }

// rootPath returns where the container's files are. The runtime makes that its root only after this hook.
func (c *container) rootPath() string {
	if filepath.IsAbs(c.config.Root.Path) {
		return c.config.Root.Path
	}
	return filepath.Join(c.Bundle, c.config.Root.Path)
}
