package cdi

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
)

const (
	// rereadDelay keeps a directory that another driver writes to all the time from causing a read for each write.
	rereadDelay = 50 * time.Millisecond
	// overwriteDelay is how long a valid spec that somebody else has written stays. If that is a process that could not
	// join the election, the two must not overwrite each other as fast as they can.
	overwriteDelay = time.Second
)

// Keeper keeps spec files right. Set the exported fields first. All methods are safe for concurrent use.
type Keeper struct {
	Dir      string
	Election Election
	// Hook is nil if the files are to name no hook.
	Hook Hook

	// files are those of the last Set, with the hook if it is in use.
	files   watch.Value[[]*File]
	verdict watch.Value[Verdict]

	mu sync.Mutex // held while the files are compared or written
	// given are the files of the last Set, as they came.
	given []*File
	// hookPath is the hook that files name, or "".
	hookPath string
	// differing has the time since when each file that has not been written yet is not right, by its name.
	differing map[string]time.Time
}

// Set says what the files should be, and writes them if this process is the writer. If they cannot be written, it
// fails the first time, since --cdi-dir is then probably wrong. Later that shows in the verdict, and Run tries again.
func (k *Keeper) Set(files ...*File) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	first := k.given == nil
	k.given = files
	err := k.writeAll(k.prepareHook())
	if first && err != nil {
		return err
	}
	k.updateVerdict(err)
	return nil
}

// prepareHook returns the path of the hook that the files should name, or "". If this process is the writer, the
// program is in its place by then.
func (k *Keeper) prepareHook() string {
	if k.Hook == nil || !slices.ContainsFunc(k.given, (*File).needsHook) {
		return ""
	}
	if k.Election.IsWriter() {
		k.Hook.Install()
	}
	if !k.Hook.Usable() {
		return ""
	}
	return k.Hook.Path()
}

// writeAll makes the files afresh with a hook, and writes them if this process is the writer.
func (k *Keeper) writeAll(hookPath string) (err error) {
	var files []*File
	for _, given := range k.given {
		files = append(files, given.WithHook(hookPath))
	}
	k.hookPath = hookPath
	k.files.Set(files)
	if !k.Election.IsWriter() {
		return nil
	}
	for _, file := range files {
		err = errors.Join(err, file.Write(k.Dir))
	}
	return err
}

// Run repairs the files until ctx ends. They stay at exit, for containers that restart.
func (k *Keeper) Run(ctx context.Context) error {
	changed := watch.NewPrompt()
	dirs := []string{k.Dir}
	if k.Hook != nil {
		dirs = append(dirs, filepath.Dir(k.Hook.Path()))
	}
	if err := watch.Dirs(ctx, watch.Content, changed.Send, dirs...); err != nil {
		return err
	}
	for {
		roleChanged := k.Election.Changed()
		next := watch.Poll()
		if wait := k.repair(ctx); wait > 0 {
			next = time.After(wait)
		}
		// A write that fails half way raises events of its own, which must not start the next at once.
		events := changed
		if k.verdict.Get().Cause != "" {
			events = nil
		}
		select {
		case <-ctx.Done():
			return nil
		case <-events:
			time.Sleep(rereadDelay)
		case <-roleChanged:
		case <-next:
		}
	}
}

// repair writes the files that are not right. If it leaves one for now, it returns how soon to write it.
func (k *Keeper) repair(ctx context.Context) (wait time.Duration) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if hookPath := k.prepareHook(); hookPath != k.hookPath {
		k.updateVerdict(k.writeAll(hookPath))
		return 0
	}
	var failure error
	allRight := true
	for _, file := range k.files.Get() {
		found, err := file.compare(k.Dir)
		if err != nil {
			return 0
		}
		age := k.noteDiffering(file, found)
		allRight = allRight && found.right
		switch {
		case found.right || !k.Election.IsWriter():
		case found.valid && age < overwriteDelay && k.verdict.Get().Cause == "":
			wait = overwriteDelay - age
		default:
			failure = errors.Join(failure, k.restore(ctx, file))
		}
	}
	if !allRight || k.verdict.Get().Cause != "" {
		k.updateVerdict(failure)
	}
	return wait
}

func (k *Keeper) restore(ctx context.Context, file *File) error {
	if err := file.Write(k.Dir); err != nil {
		return err
	}
	delete(k.differing, file.name)
	klog.FromContext(ctx).Info("Restored the CDI spec", "file", filepath.Join(k.Dir, file.name))
	return nil
}

// noteDiffering returns for how long a file has not been right.
func (k *Keeper) noteDiffering(file *File, found comparison) time.Duration {
	if found.right {
		delete(k.differing, file.name)
		return 0
	}
	if k.differing == nil {
		k.differing = map[string]time.Time{}
	}
	if k.differing[file.name].IsZero() {
		k.differing[file.name] = time.Now()
	}
	return time.Since(k.differing[file.name])
}
