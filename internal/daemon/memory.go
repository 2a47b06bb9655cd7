package daemon

import (
	"runtime"
	"runtime/debug"
	"time"
)

// saveMemory trades speed for memory, which suits a process that answers a few calls a minute.
// Call the result after each change.
func saveMemory() (changed func()) {
	runtime.GOMAXPROCS(1)
	// This runs when the start or a burst of changes is over. Go would let a heap of 1 MiB grow to 4, and keep that.
	settled := time.AfterFunc(time.Second, func() {
		debug.SetGCPercent(25)
		debug.FreeOSMemory()
	})
	return func() { settled.Reset(time.Second) }
}
