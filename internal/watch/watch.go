// Package watch turns changes in directories into prompts to look again.
package watch

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/fsnotify/fsnotify"
)

// retryInterval is how often a directory that is absent is looked for. Watching its parent instead would
// wake us for every write to /dev/null.
const retryInterval = 400 * time.Millisecond

// Prompt is a signal that never blocks its sender: prompts that nobody has taken yet merge into one.
type Prompt chan struct{}

// NewPrompt returns a Prompt with nothing pending.
func NewPrompt() Prompt { return make(Prompt, 1) }

// Send makes a prompt pending.
func (p Prompt) Send() {
	select {
	case p <- struct{}{}:
	default:
	}
}

// Dirs calls changed, until ctx ends, when one of ops happens in one of dirs. A directory may be absent, and
// may come and go. No change after Dirs has returned is missed.
func Dirs(ctx context.Context, ops fsnotify.Op, changed func(), dirs ...string) error {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return fmt.Errorf("watch %v: %w; raise the sysctl fs.inotify.max_user_instances", dirs, err)
	}
	var retry <-chan time.Time
	addMissing := func() (added bool) {
		retry = nil
		for _, dir := range dirs {
			switch {
			case slices.Contains(watcher.WatchList(), dir):
			case watcher.Add(dir) == nil:
				added = true
			default:
				retry = time.After(retryInterval)
			}
		}
		return added
	}
	addMissing()
	go func() {
		defer watcher.Close()
		for {
			select {
			case <-ctx.Done():
				return
			case event := <-watcher.Events:
				if event.Has(ops) {
					addMissing()
					changed()
				}
			case <-watcher.Errors: // The queue overflowed, so anything may have happened.
				addMissing()
				changed()
			case <-retry:
				if addMissing() {
					changed()
				}
			}
		}
	}()
	return nil
}

// Entries are the operations that add or remove a directory's entries.
const Entries = fsnotify.Create | fsnotify.Remove | fsnotify.Rename

// Content is Entries and writes to those entries.
const Content = Entries | fsnotify.Write
