package inpod

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdma-shared/rdma-shared-driver/internal/hook"
	"github.com/rdma-shared/rdma-shared-driver/internal/routing"
)

const gidTimeout = 10 * time.Second

// The versions of a GID, as sysfs spells them.
const (
	roceV1 = "IB/RoCE v1"
	roceV2 = "RoCE v2"
)

// port is a port of an HCA, by its directory in sysfs.
type port struct {
	dir string
	// own are the indexes of the pod's RoCE v2 GIDs.
	own []int
}

// awaitGIDs keeps a job from starting before its GIDs are there, and notes where they are. NCCL would settle for the node's.
func (i *podInterface) awaitGIDs() error {
	addresses, err := i.routableAddresses()
	if err != nil {
		return i.fail(hook.Unexpected, err)
	}
	deadline := time.Now().Add(gidTimeout)
	for pause := time.Millisecond; !i.findGIDs(addresses); pause = min(2*pause, 200*time.Millisecond) {
		if time.Now().After(deadline) {
			return i.fail(hook.NoGID, errors.New(strings.Trim(fmt.Sprint(addresses), "[]")))
		}
		time.Sleep(pause)
	}
	return nil
}

// routableAddresses returns the one that the hook has given. An interface from CNI can have several, or none.
func (i *podInterface) routableAddresses() (routable []netip.Addr, err error) {
	addresses, err := listAddresses(i.podLinks, i.link, netlink.FAMILY_ALL)
	for _, a := range addresses {
		if a.Scope == unix.RT_SCOPE_UNIVERSE && a.Flags&unix.IFA_F_TENTATIVE == 0 {
			routable = append(routable, routing.Prefix(a.IPNet).Addr())
		}
	}
	return routable, err
}

// findGIDs reports whether a port has all the addresses.
func (i *podInterface) findGIDs(addresses []netip.Addr) bool {
	if len(addresses) == 0 {
		return true
	}
	for _, hca := range i.rail.HCAs {
		ports := filepath.Join("/sys/class/infiniband", hca, "ports")
		// An HCA that is gone has no ports, and so no GID.
		numbers, _ := os.ReadDir(ports)
		for _, number := range numbers {
			dir := filepath.Join(ports, number.Name())
			if own := i.indexesOf(addresses, dir); len(own) == len(addresses) {
				i.ports = append(i.ports, port{dir, own})
			}
		}
	}
	return len(i.ports) > 0
}

func (i *podInterface) indexesOf(addresses []netip.Addr, port string) (indexes []int) {
	for index := 0; len(indexes) < len(addresses); index++ {
		entry := strconv.Itoa(index)
		text, err := readAttribute(port + "/gids/" + entry)
		if errors.Is(err, fs.ErrNotExist) {
			break
		}
		gid, _ := netip.ParseAddr(text)
		if !slices.Contains(addresses, gid.Unmap()) {
			continue
		}
		// An address gets its RoCE v1 entry first, and jobs use v2.
		version, _ := readAttribute(port + "/gid_attrs/types/" + entry)
		netdev, _ := readAttribute(port + "/gid_attrs/ndevs/" + entry)
		if version == roceV2 && netdev == i.link.Attrs().Name {
			indexes = append(indexes, index)
		}
	}
	return indexes
}

// tableSize returns how many GIDs a port can have. A search is much quicker than a list of them.
func tableSize(port string) int {
	const mostGIDs = 1 << 16
	return sort.Search(mostGIDs, func(index int) bool { return unix.Access(port+"/gids/"+strconv.Itoa(index), unix.F_OK) != nil })
}

func readAttribute(file string) (string, error) {
	text, err := os.ReadFile(file)
	return strings.TrimSpace(string(text)), err
}
