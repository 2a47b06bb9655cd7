package inpod

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// raiseMemlock never lowers the limit. A container with several pools has a hook for each, and so gets the most
// generous limit in whichever order they run.
func raiseMemlock(c *container, bytes uint64) error {
	// A limit in config.json is the choice of NRI or of the runtime's config, and stays.
	if slices.Contains(c.config.Process.Rlimits, rlimit{Type: "RLIMIT_MEMLOCK"}) {
		return nil
	}
	var limit unix.Rlimit
	if err := unix.Prlimit(c.Pid, unix.RLIMIT_MEMLOCK, nil, &limit); err != nil {
		return fmt.Errorf("read the memlock limit: %w", err)
	}
	limit.Cur = max(limit.Cur, bytes)
	limit.Max = max(limit.Max, bytes)
	if err := unix.Prlimit(c.Pid, unix.RLIMIT_MEMLOCK, &limit, nil); err != nil {
		return fmt.Errorf("raise the memlock limit: %w", err)
	}
	return nil
}
