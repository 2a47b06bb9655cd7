// Package checkout finds the project's files and its cache of test programs.
package checkout

import (
	"cmp"
	"os"
	"path/filepath"
)

// Path returns a path below the module's root, in or below which the process runs.
func Path(elements ...string) string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return filepath.Join(dir, filepath.Join(elements...))
}

// Chart returns the chart's directory.
func Chart() string { return Path("deployments/helm/rdma-shared-driver") }

// Cached returns a path in the cache that test/lab/setup.sh fills.
func Cached(elements ...string) string {
	user, _ := os.UserCacheDir()
	return filepath.Join(cmp.Or(os.Getenv("LAB_CACHE"), filepath.Join(user, "rdma-shared-driver")), filepath.Join(elements...))
}
