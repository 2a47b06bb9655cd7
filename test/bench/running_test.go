//go:build lab

package bench

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakekubelet"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeruntime"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

func forBoth(b *testing.B, run func(*testing.B, driver)) {
	for _, plugin := range []string{"legacy", "dra"} {
		b.Run(plugin, func(b *testing.B) { run(b, startDriver(b, plugin, fakehost.IB(b, 8), h.Rails(8, 1000))) })
	}
}

// memory returns a line of /proc/PID/status, in MiB.
func (d driver) memory(b *testing.B, name string) (mib float64) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", d.Process.Process.Pid))
	h.Must(b, err)
	_, rest, _ := strings.Cut(string(status), name+":")
	_, err = fmt.Sscan(rest, &mib)
	h.Must(b, err)
	return mib / 1024
}

func (d driver) cpu(b *testing.B) (total time.Duration) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", d.Process.Process.Pid))
	for _, thread := range threads {
		text, err := os.ReadFile(thread)
		h.Must(b, err)
		var running time.Duration
		_, err = fmt.Sscan(string(text), &running)
		h.Must(b, err)
		total += running
	}
	return total
}

// evict takes a program out of the page cache. A fault maps all the cached pages around it, so a file that was
// written or read as a whole just before would add up to 8 MiB of unused code to a process's resident memory.
func evict(b *testing.B, program string) {
	file, err := os.Open(program)
	h.Must(b, err)
	defer file.Close()
	h.Must(b, file.Sync())
	h.Must(b, unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
}

// Each change is a port that goes down or up, and a SIGHUP so as not to wait for the poll.
func BenchmarkMemory(b *testing.B) {
	b.Setenv("GOMAXPROCS", "2") // As in the image.
	evict(b, legacyBinary)
	evict(b, draBinary)
	forBoth(b, func(b *testing.B, d driver) {
		bound := map[string]float64{"legacy": 30, "dra": 42}[d.plugin]
		// The kernel pages code in only when it is used, so the driver first does its usual work.
		d.Get("/metrics")
		d.Get("/readyz")
		d.api.SetLabels(map[string]string{"a": "b"})
		if d.plugin == "legacy" {
			_, err := d.Kubelet.Allocate("rdma/rail0", "0")
			h.Must(b, err)
		}
		d.podResources.Grant("pod", []string{"rdma/rail0"}, nil)
		for range 100 {
			h.Equal(b, "limits", 1, len(d.runtime.Adjust(fakeruntime.Container("pod", "uverbs0"))))
		}
		time.Sleep(3 * time.Second)
		hold(b, d.memory(b, "VmRSS"), bound, "MiB-at-start")
		log, err := os.Open(d.LogFile)
		h.Must(b, err)
		defer log.Close()
		_, err = log.Seek(0, io.SeekEnd)
		h.Must(b, err)
		for i := 1; i <= 10000; i++ {
			d.Host.SetState("mlx5_0", []string{fakehost.Active, fakehost.Down}[i%2])
			h.Must(b, d.Process.Process.Signal(syscall.SIGHUP))
			for text := ""; !strings.Contains(text, "Resolved a pool"); time.Sleep(200 * time.Microsecond) {
				more, err := io.ReadAll(log)
				h.Must(b, err)
				text += string(more)
			}
			if i == 1000 || i == 10000 {
				d.waitForShares(b, 1000)
				time.Sleep(5 * time.Second)
				hold(b, d.memory(b, "VmRSS"), bound, fmt.Sprint("MiB-after-", i))
			}
		}
		report(b, d.memory(b, "RssAnon"), "MiB-of-it-private")
	})
}

// The window holds one periodic update.
func BenchmarkIdle(b *testing.B) {
	forBoth(b, func(b *testing.B, d driver) {
		const window = 65 * time.Second
		time.Sleep(3 * time.Second)
		cpu := d.cpu(b)
		writes := d.api.Writes()
		time.Sleep(window)
		hold(b, 100*float64(d.cpu(b)-cpu)/float64(window), 0.1, "%-of-a-core")
		hold(b, float64(d.api.Writes()-writes), 0, "API-writes")
	})
}

// The slowest of five tries, from a change to the kubelet or the API server knowing of it.
func BenchmarkReaction(b *testing.B) {
	forBoth(b, func(b *testing.B, d driver) {
		slowest := map[string]time.Duration{}
		measure := func(what string, want int, change func()) {
			slowest[what] = max(slowest[what], timed(func() { change(); d.waitForShares(b, want) }))
		}
		for range 5 {
			measure("HCA", 0, func() { d.Host.Remove("mlx5_0") })
			measure("HCA", 1000, func() { d.Host.Add(fakehost.HCA{Name: "mlx5_0", Netdevs: []string{"ib0"}}) })
			measure("config", 7, func() { d.SetConfig(h.Rails(7, 7)) })
			measure("config", 1000, func() { d.SetConfig(h.Rails(8, 1000)) })
			time.Sleep(2 * time.Second) // Past the rescans, so that only the poll can find the next.
			measure("port", 0, func() { d.Host.SetState("mlx5_0", fakehost.Down) })
			measure("port", 1000, func() { d.Host.SetState("mlx5_0", fakehost.Active) })
		}
		for what, bound := range map[string]float64{"HCA": 1, "config": 1, "port": 3} {
			hold(b, slowest[what].Seconds(), bound, what+"-s")
		}
	})
}

func BenchmarkKubeletRestart(b *testing.B) {
	for way, options := range map[string]fakekubelet.Options{"registry": {}, "kubelet.sock": {NoRegistry: true}} {
		n := h.NewNode(b, fakehost.IB(b, 1), options, h.Rails(1, 1000))
		n.Start(legacyBinary).WaitForStatus("/readyz", 200)
		var slowest time.Duration
		for _, down := range []time.Duration{0, 100, 310, 450, 1000, 6000} {
			n.Kubelet.Stop()
			time.Sleep(down * time.Millisecond)
			slowest = max(slowest, timed(func() {
				n.Kubelet.Resume()
				h.Eventually(b, "capacity", 1000, func() int { return n.Kubelet.Allocatable("rdma/rail0") })
			}))
		}
		hold(b, slowest.Seconds(), 1, way+"-s")
	}
}
