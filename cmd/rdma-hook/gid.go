package main

import (
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rdma-shared/rdma-shared-driver/internal/hook"
)

const gidPatience = 10 * time.Second

// awaitGID keeps a job from starting before its GID is there. NCCL would settle for the node's.
func (i *podInterface) awaitGID() error {
	deadline := time.Now().Add(gidPatience)
	for pause := time.Millisecond; !slices.ContainsFunc(i.rail.HCAs, i.hasGID); pause = min(2*pause, 200*time.Millisecond) {
		if time.Now().After(deadline) {
			return i.fail(hook.NoGID, errors.New(i.address.Addr().String()))
		}
		time.Sleep(pause)
	}
	return nil
}

func (i *podInterface) hasGID(hca string) bool {
	dir := filepath.Join("/sys/class/infiniband", hca, "ports")
	// An HCA that is gone has no ports, and so no GID.
	ports, _ := os.ReadDir(dir)
	return slices.ContainsFunc(ports, func(port fs.DirEntry) bool { return i.portHasGID(filepath.Join(dir, port.Name())) })
}

func (i *podInterface) portHasGID(port string) bool {
	for index := 0; ; index++ {
		entry := strconv.Itoa(index)
		text, err := readAttribute(port + "/gids/" + entry)
		if errors.Is(err, fs.ErrNotExist) {
			return false
		}
		gid, _ := netip.ParseAddr(text)
		if gid.Unmap() != i.address.Addr() {
			continue
		}
		// An address gets its RoCE v1 entry first, and jobs use v2.
		version, _ := readAttribute(port + "/gid_attrs/types/" + entry)
		netdev, _ := readAttribute(port + "/gid_attrs/ndevs/" + entry)
		if version == "RoCE v2" && netdev == i.link.Attrs().Name {
			return true
		}
	}
}

func readAttribute(file string) (string, error) {
	text, err := os.ReadFile(file)
	return strings.TrimSpace(string(text)), err
}
