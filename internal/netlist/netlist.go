// Package netlist reads the kernel's lists of links, addresses and routes while they change.
package netlist

import (
	"errors"

	"github.com/vishvananda/netlink"
)

const tries = 20

// RetryInterrupted asks again for a list that a change has interrupted, as is usual while many pods start. Such a list may
// lack an item that was there all the time.
func RetryInterrupted[Item any](list func() ([]Item, error)) ([]Item, error) {
	items, err := list()
	for try := 1; try < tries && errors.Is(err, netlink.ErrDumpInterrupted); try++ {
		items, err = list()
	}
	return items, err
}
