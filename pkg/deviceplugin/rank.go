package deviceplugin

import (
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdma-shared/rdma-shared-driver/internal/socket"
)

// rank decides which of two processes serves a pool: the higher one. It is the time from the node's boot to the
// start of the process, which no change of the clock can reorder, or one of the constants.
//
// A process shows its rank as the modification time of its sockets, so these are dated 1970.
type rank time.Duration

const (
	// nobody is the rank at a path where no process listens.
	nobody rank = iota
	// lastResort is the rank of a process that hands out nothing. It only keeps the pool known to the kubelet, which
	// stops restarting the pool's containers five minutes after its plugin has gone.
	lastResort
)

// rankOfNow returns the rank of a process that starts now.
func rankOfNow() rank {
	var sinceBoot unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &sinceBoot) // Every kernel that Go runs on has this clock.
	return rank(sinceBoot.Nano())
}

func (r rank) asTime() time.Time { return time.Unix(0, int64(r)) }

// rankAt returns the rank of the process that has the socket at path.
func rankAt(path string) rank {
	info, err := os.Lstat(path)
	if err != nil || socket.Dead(path) {
		return nobody
	}
	return rank(info.ModTime().UnixNano())
}
