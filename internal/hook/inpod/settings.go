package inpod

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
)

// setting is a file below /proc/sys/net, with a place for the interface's name, and its value.
type setting struct{ file, value string }

var forIPv4 = []setting{
	// With rails in one subnet, each must answer and ask for its own address alone, and take packets that the
	// main table would send back over another.
	{"ipv4/conf/%s/arp_ignore", "1"},
	{"ipv4/conf/%s/arp_announce", "2"},
	{"ipv4/conf/%s/rp_filter", "2"},
	// NVSHMEM connects a pod's rails with each other. The kernel would drop their ARP, since it comes from a local address.
	{"ipv4/conf/%s/accept_local", "1"},
}

// Any IPv6 address, also a link-local one, would take as many entries of the HCA's GID table as the pod's own.
var withoutIPv6 = []setting{{"ipv6/conf/%s/disable_ipv6", "1"}}

var withIPv6 = []setting{
	// An advertisement would add an address, and a default route that takes the pod's ordinary traffic.
	{"ipv6/conf/%s/accept_ra", "0"},
	// The addresses are random. To look for a duplicate would take a second, in which they have no GID.
	{"ipv6/conf/%s/accept_dad", "0"},
	// The hook adds the link-local address itself, which no setting of the whole pod can then delay or leave out.
	{"ipv6/conf/%s/addr_gen_mode", "1"},
	// Some CNI plugins turn IPv6 off for all interfaces of a pod, also for later ones.
	{"ipv6/conf/%s/disable_ipv6", "0"},
}

func (i *podInterface) configure() error {
	ofIPv6 := withoutIPv6
	if i.needsIPv6() {
		ofIPv6 = withIPv6
	}
	for _, setting := range slices.Concat(forIPv4, ofIPv6) {
		err := os.WriteFile("/proc/sys/net/"+fmt.Sprintf(setting.file, i.link.Attrs().Name), []byte(setting.value), 0)
		// A kernel without IPv6 has no files for it.
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
