//go:build lab

package bench

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/rdma-shared/rdma-shared-driver/pkg/config"
	"github.com/rdma-shared/rdma-shared-driver/pkg/diagnosis"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

// scanner returns a function that scans a host and resolves pools of one HCA each, the last of which takes all.
func scanner(b *testing.B, made *fakehost.Host, pools int) func() time.Duration {
	file, err := config.Parse("c", []byte(h.Rails(pools-1, 1000)+"  - {resourceName: all, rdmaHcaMax: 1000, selectors: {vendors: [15b3]}}"))
	h.Must(b, err)
	return func() time.Duration {
		return timed(func() { diagnosis.Problems(pool.Resolve(file.Config, host.Scan(made.Root), nil)) })
	}
}

func BenchmarkScan800Against80(b *testing.B) {
	compare(b, 31, 12, scanner(b, fakehost.IB(b, 80), 8), scanner(b, fakehost.IB(b, 800), 8))
}

func BenchmarkReadsOf8PoolsAgainst1(b *testing.B) {
	made := fakehost.IB(b, 80)
	total := func() (calls float64) {
		text, err := os.ReadFile("/proc/self/io")
		h.Must(b, err)
		var bytes int
		_, err = fmt.Sscanf(string(text), "rchar: %d\nwchar: %d\nsyscr: %f", &bytes, &bytes, &calls)
		h.Must(b, err)
		return calls
	}
	reads := func(pools int) float64 {
		scan := scanner(b, made, pools)
		fewest := 1e9
		for range 5 { // The runtime reads now and then, too.
			before := total()
			scan()
			fewest = min(fewest, total()-before)
		}
		return fewest
	}
	one := reads(1)
	eight := reads(8)
	hold(b, eight/one, 1, "ratio")
	report(b, eight, "reads")
}
