package host

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// This file finds the devices that have a uverbs node and an ACTIVE port, and yet reach no other host.

const (
	// These are the values of HCA.Isolated.
	nvSwitchManagement = "an NVSwitch management function"
	withoutRoCE        = "an Ethernet device without RoCE"

	mellanox  = "15b3"
	connectX7 = "1021"
	// managementMark is in a vendor field of the PCI Vital Product Data (VPD) of a card that manages NVSwitches.
	// Nothing else tells such a card from a rail's.
	managementMark = "SMDL=SW_MNG"
	// maxVPDBytes is all that PCI can address.
	maxVPDBytes = 32 << 10
	// vpdTries bounds the reads of a VPD that fails, each of which can wait for a time-out in the kernel.
	vpdTries = 3
)

// vpd is what the reads of a function's VPD have found so far.
type vpd struct {
	marked bool
	// settled is set when another read would be of no use.
	settled  bool
	failures int
}

// lacksRoCE reports whether an HCA is an Ethernet device with an empty GID table and no umad entry. That is a
// function with RoCE turned off, or one in switchdev mode. A copy of sysfs without the table does not tell.
func (s *scanner) lacksRoCE(hca string, first Port) bool {
	if first.LinkLayer != "Ethernet" || first.GIDs > 0 || s.umad.listed[hca] {
		return false
	}
	table := portDir(hca, first.Number) + "/gids"
	return s.isDir(table) && len(s.list(table, "")) == 0
}

// markNVSwitchManagement marks all functions of a card of which one has the mark, since only some may carry it.
func (s *scanner) markNVSwitchManagement() {
	var candidates []*HCA
	var unread []string
	markedCards := map[string]bool{}
	for i := range s.host.HCAs {
		hca := &s.host.HCAs[i]
		if !mayManageNVSwitches(hca) {
			continue
		}
		candidates = append(candidates, hca)
		marked, err := s.hasManagementMark(s.functionDirs[hca.Name])
		if marked {
			markedCards[cardOf(hca.PCIAddress)] = true
		}
		if errors.Is(err, fs.ErrPermission) && hca.DeviceID == connectX7 {
			unread = append(unread, hca.Name)
		}
	}
	for _, hca := range candidates {
		if markedCards[cardOf(hca.PCIAddress)] {
			hca.Isolated = nvSwitchManagement
		}
	}
	if len(unread) > 0 {
		s.problem(problem.VPDUnreadable, "the vpd file of "+wording.List(unread)+" may not be read, so an NVSwitch management function would count as a rail",
			"run as root, as the chart's pods do")
	}
}

func mayManageNVSwitches(hca *HCA) bool {
	isInfiniBand := len(hca.Ports) > 0 && hca.Ports[0].LinkLayer == "InfiniBand"
	return isInfiniBand && hca.VendorID == mellanox && hca.FunctionType == physical && hca.PCIAddress != ""
}

// cardOf returns a PCI address, or a path that ends in one, without the number of the function.
func cardOf(function string) string { return strings.TrimSuffix(function, path.Ext(function)) }

// hasManagementMark reads a function's VPD, unless an earlier scan has. A read asks the card's firmware for every
// four bytes, and is slow.
func (s *scanner) hasManagementMark(function string) (bool, error) {
	known := s.earlierVPD[function]
	if known.settled {
		s.vpd[function] = known
		return known.marked, nil
	}
	file, err := os.OpenFile(s.use(function+"/vpd"), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		s.check(err)
		return false, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxVPDBytes))
	if err != nil {
		known.failures++
	}
	known.marked = bytes.Contains(data, []byte(managementMark))
	known.settled = known.marked || err == nil || known.failures == vpdTries
	s.vpd[function] = known
	return known.marked, err
}
