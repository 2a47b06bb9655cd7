package cdi

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
)

// repairTimeout is how long a call of the kubelet waits for the file to be repaired.
const repairTimeout = 2500 * time.Millisecond

// Check fails unless a runtime would now resolve a qualified name to the right nodes. It reads the file, so
// that it misses no change, and gives the writer a moment to repair it. It writes nothing.
func (k *Keeper) Check(ctx context.Context, qualified string) error {
	kind, name, _ := strings.Cut(qualified, "=")
	deadline := time.Now().Add(repairTimeout)
	for {
		err := k.resolves(kind, name)
		if err == nil {
			return nil
		}
		if cause := k.verdict.Get().Cause; cause != "" {
			return fmt.Errorf("%w: %s", err, cause)
		}
		if time.Now().After(deadline) || !watch.Sleep(ctx, rereadDelay) {
			return err
		}
	}
}

func (k *Keeper) resolves(kind, name string) error {
	for _, file := range k.files.Get() {
		if file.kind != kind || file.pools[name] == "" {
			continue
		}
		if file.withheld[name] {
			return errors.New(k.hookProblem(file.pools[name]).String())
		}
		found, err := file.compare(k.Dir)
		if err != nil {
			return fmt.Errorf("check the CDI spec: %w", err)
		}
		if found.wrong[name] {
			return fmt.Errorf("%s does not give the nodes of pool %s", filepath.Join(k.Dir, file.name), file.pools[name])
		}
		return nil
	}
	return fmt.Errorf("the CDI name %s=%s is no longer defined", kind, name)
}
