// Package hook has the arguments of rdma-hook, which the driver writes into CDI devices and the program reads,
// and the exit statuses that kubectl rdma explains.
//
// A CDI file outlives the process that wrote it, so the program must understand the arguments of every earlier
// version. The package links next to nothing, because the program runs at each start of a container.
package hook

import (
	"net/netip"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/rdma-shared/rdma-shared-driver/pkg/blocks"
	"github.com/rdma-shared/rdma-shared-driver/pkg/hooktask"
)

// Program is the name of the hook, in the image and on the host.
const Program = "rdma-hook"

// parentFlag begins a rail, and the flags below it describe that rail.
const (
	memlockFlag = "--memlock"
	rangeFlag   = "--range"
	avoidFlag   = "--avoid"
	noViewFlag  = "--no-gid-view"
	parentFlag  = "--parent"
	typeFlag    = "--type"
	addressFlag = "--address"
	hostsFlag   = "--hosts"
	podsFlag    = "--pods"
	hcaFlag     = "--hca"
)

// Is reports whether path is that of this hook, in whichever directory.
func Is(path string) bool { return filepath.Base(path) == Program }

// Args returns the command line that gives the hook a task. It starts with the program's name.
func Args(t hooktask.Task) []string {
	args := []string{Program}
	add := func(flag, value string) { args = append(args, flag+"="+value) }
	if t.Memlock == hooktask.Unlimited {
		add(memlockFlag, "unlimited")
	} else {
		add(memlockFlag, strconv.FormatUint(t.Memlock, 10))
	}
	for _, other := range t.OtherRanges {
		add(rangeFlag, formatRange(other))
	}
	for _, network := range t.Avoid {
		add(avoidFlag, network.String())
	}
	if t.NoGIDView {
		args = append(args, noViewFlag)
	}
	for _, rail := range t.Rails {
		add(parentFlag, rail.Parent)
		add(typeFlag, rail.Type)
		add(addressFlag, rail.Address.String())
		add(hostsFlag, rail.Hosts.String())
		if !rail.IsIPv6() {
			add(podsFlag, rail.Pods.String())
		}
		for _, hca := range rail.HCAs {
			add(hcaFlag, hca)
		}
	}
	return args
}

// Parse returns the task of a command line. It passes over what it does not understand: in a rollback, the CDI file
// has a later version's arguments for a moment, and an error would fail the container.
func Parse(args []string) (task hooktask.Task) {
	for _, arg := range args {
		flag, value, _ := strings.Cut(arg, "=")
		switch {
		case flag == memlockFlag && value == "unlimited":
			task.Memlock = hooktask.Unlimited
		case flag == memlockFlag:
			if bytes, err := strconv.ParseUint(value, 10, 64); err == nil {
				task.Memlock = bytes
			}
		case flag == rangeFlag:
			if other := parseRange(value); other.IsValid() {
				task.OtherRanges = append(task.OtherRanges, other)
			}
		case flag == avoidFlag:
			if network, err := netip.ParsePrefix(value); err == nil {
				task.Avoid = append(task.Avoid, network)
			}
		case flag == noViewFlag:
			task.NoGIDView = true
		case flag == parentFlag:
			task.Rails = append(task.Rails, hooktask.Rail{Parent: value})
		case len(task.Rails) > 0:
			setField(&task.Rails[len(task.Rails)-1], flag, value)
		}
	}
	return task
}

func formatRange(r blocks.Range) string {
	if r.IsIPv6() {
		return r.Hosts.String()
	}
	return r.Hosts.String() + "," + r.Pods.String()
}

func parseRange(value string) (r blocks.Range) {
	hosts, pods, _ := strings.Cut(value, ",")
	r.Hosts, _ = netip.ParsePrefix(hosts)
	r.Pods, _ = netip.ParsePrefix(pods)
	return r
}

// setField leaves a prefix that it cannot read invalid, which Complete then tells.
func setField(r *hooktask.Rail, flag, value string) {
	switch flag {
	case typeFlag:
		r.Type = value
	case addressFlag:
		r.Address, _ = netip.ParsePrefix(value)
	case hostsFlag:
		r.Hosts, _ = netip.ParsePrefix(value)
	case podsFlag:
		r.Pods, _ = netip.ParsePrefix(value)
	case hcaFlag:
		r.HCAs = append(r.HCAs, value)
	}
}
