package integration

import (
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

// The first half is a valid config, of a pool with every HCA.
const firstHalf, secondHalf = "configList:\n  - resourceName: rail0\n    rdmaHcaMax: 5\n", "    devices: [ib0]\n"

func TestAHalfWrittenConfigNeverApplies(t *testing.T) {
	withBoth(t, twoHCAs, firstHalf+secondHalf, func(t *testing.T, s served) {
		s.waitForShares("rail0", 5)
		h.Must(t, os.Remove(s.ConfigFile))
		// The pauses are the input here: a slow writer.
		for _, pause := range []time.Duration{150, 150, 150, 150, 150, 150, 1500} {
			file, err := os.Create(s.ConfigFile)
			h.Must(t, err)
			_, err = file.WriteString(firstHalf)
			h.Must(t, err)
			time.Sleep(pause * time.Millisecond)
			_, err = file.WriteString(secondHalf)
			h.Must(t, err)
			h.Must(t, file.Close())
			time.Sleep(300 * time.Millisecond)
		}
		writeFile(t, s.ConfigFile, strings.Replace(firstHalf, "5", "6", 1)+secondHalf)
		s.waitForShares("rail0", 6)
		h.Equal(t, "states with both HCAs", 0, strings.Count(s.Log(), "[mlx5_0 mlx5_1]"))
	})
}

func TestTheLastGoodScanOutlastsALackOfFiles(t *testing.T) {
	withBoth(t, twoHCAs, h.Rails(1, 5), func(t *testing.T, s served) {
		s.WaitForStatus("/readyz", 200)
		var limit unix.Rlimit
		pid := s.Process.Process.Pid
		h.Must(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &limit))
		h.Must(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 0, Max: limit.Max}, nil))
		h.Must(t, s.Process.Process.Signal(syscall.SIGHUP))
		s.WaitForLog("the host cannot be read: too many open files")
		h.Equal(t, "nodes", s.firstHCA, s.nodes())
		s.waitForShares("rail0", 5)

		h.Must(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &limit, nil))
		s.WaitForStatus("/readyz", 200)
		for _, wrong := range []string{"is empty", "RDMAConfigRejected"} {
			h.Equal(t, "lines with "+wrong, 0, strings.Count(s.Log(), wrong))
		}
	})
}

func TestADownPortStaysDownWhenItCannotBeRead(t *testing.T) {
	withBoth(t, twoHCAs, h.Rails(1, 5), func(t *testing.T, s served) {
		const ports = "/sys/class/infiniband/mlx5_0/ports"
		healthy := func() string { return s.Metric(`pool_healthy{pool="rdma/rail0"}`) }
		s.Host.SetState("mlx5_0", fakehost.Down)
		h.Eventually(t, "health", "0", healthy)
		for _, lost := range []string{ports + "/1/state", ports} {
			s.Host.Delete(lost)
			waitForScans(t, s.Process)
			h.Equal(t, "health without "+lost, "0", healthy())
		}
		s.Host.SetState("mlx5_0", fakehost.Active)
		h.Eventually(t, "health", "1", healthy)
	})
}
