// Package hook has the arguments of rdma-hook, which the driver writes into CDI devices and the program reads,
// and the exit statuses that kubectl rdma explains.
//
// A CDI file outlives the process that wrote it, so the program must understand the arguments of every earlier
// version. The package links next to nothing, because the program runs at each start of a container.
package hook

import (
	"math"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/rdma-shared/rdma-shared-driver/internal/blocks"
)

// Program is the name of the hook, in the image and on the host.
const Program = "rdma-hook"

// Unlimited is the kernel's value for a limit that is none.
const Unlimited uint64 = math.MaxUint64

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

// Task is all that the hook is to do for one container. The zero Task is to do nothing.
type Task struct {
	// Memlock is the limit on locked memory that the container should have at least, in bytes.
	Memlock uint64
	// Rails are the interfaces that the container's pod should have.
	Rails []Rail
	// OtherRanges are the entries of the pool that none of the rails has. The pod gets routes into them too.
	OtherRanges []blocks.Range
	// Avoid has networks that no route over a rail may cover, such as the cluster's Services.
	Avoid []netip.Prefix
	// NoGIDView lets the container see the versions of all GIDs as they are.
	NoGIDView bool
}

// Ranges returns each entry of the pool once.
func (t Task) Ranges() []blocks.Range {
	ranges := slices.Clone(t.OtherRanges)
	for _, rail := range t.Rails {
		if !slices.Contains(ranges, rail.Range) {
			ranges = append(ranges, rail.Range)
		}
	}
	return ranges
}

// Rail is one interface of a pod.
type Rail struct {
	// Parent is the node's netdev below the interface.
	Parent string
	// Type is macvlan or ipvlan.
	Type string
	// Address is the parent's, with the length of its subnet. It lies in Hosts.
	Address netip.Prefix
	blocks.Range
	// HCAs are those below the parent. There are several below a bond, and only the active one gets the GID.
	HCAs []string
}

// Is reports whether path is that of this hook, in whichever directory.
func Is(path string) bool { return filepath.Base(path) == Program }

// IsZero reports whether there is nothing to do.
func (t Task) IsZero() bool { return t.Memlock == 0 && len(t.Rails) == 0 }

// Args returns the command line that gives the hook a task. It starts with the program's name.
func (t Task) Args() []string {
	args := []string{Program}
	add := func(flag, value string) { args = append(args, flag+"="+value) }
	if t.Memlock == Unlimited {
		add(memlockFlag, "unlimited")
	} else {
		add(memlockFlag, strconv.FormatUint(t.Memlock, 10))
	}
	for _, other := range t.OtherRanges {
		add(rangeFlag, other.Hosts.String()+","+other.Pods.String())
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
		add(podsFlag, rail.Pods.String())
		for _, hca := range rail.HCAs {
			add(hcaFlag, hca)
		}
	}
	return args
}

// Parse returns the task of a command line. It passes over what it does not understand: in a rollback, the CDI file
// has a later version's arguments for a moment, and an error would fail the container.
func Parse(args []string) (task Task) {
	for _, arg := range args {
		flag, value, _ := strings.Cut(arg, "=")
		switch {
		case flag == memlockFlag && value == "unlimited":
			task.Memlock = Unlimited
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
			task.Rails = append(task.Rails, Rail{Parent: value})
		case len(task.Rails) > 0:
			task.Rails[len(task.Rails)-1].set(flag, value)
		}
	}
	return task
}

func parseRange(value string) (r blocks.Range) {
	hosts, pods, _ := strings.Cut(value, ",")
	r.Hosts, _ = netip.ParsePrefix(hosts)
	r.Pods, _ = netip.ParsePrefix(pods)
	return r
}

// set leaves a prefix that it cannot read invalid, which Complete then tells.
func (r *Rail) set(flag, value string) {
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

// Complete reports whether the rail has all that it takes to make an interface.
func (r Rail) Complete() bool {
	return r.IsValid() && r.Hosts.Contains(r.Address.Addr()) && len(r.HCAs) > 0
}
