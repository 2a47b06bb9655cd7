package host

import (
	"strconv"

	"github.com/safchain/ethtool"
)

// linkEventCounters are the names under which "ethtool -S" shows how often the link itself went down: mlx5's, bnxt's and ice's.
var linkEventCounters = []string{"link_down_events_phy", "link_down_events", "link_down_events.nic"}

// LinkDowns are the kernel's counts of how often a port's link has gone down.
type LinkDowns struct {
	// Counts are by a name for each counter. An HCA on a hardware LAG has one for each member.
	Counts map[string]uint64
	// OfLinkAlone is set if all are the adapter's own counts of its link. A carrier, and with it the port's state, also
	// drops while a driver changes its rings or channels.
	OfLinkAlone bool
}

// ReadLinkDowns leaves out a counter that cannot be read. A read can be a command to the firmware, and can hang.
func ReadLinkDowns(root string, hca *HCA, port Port) LinkDowns {
	statistics := func(string) map[string]uint64 { return nil }
	if isThisMachine(root) {
		statistics = driverStatistics
	}
	return newTree(root).linkDowns(hca, port, statistics)
}

// driverStatistics returns what "ethtool -S" shows, which is nothing for a driver that has none.
func driverStatistics(netdev string) map[string]uint64 {
	statistics, _ := ethtool.Stats(netdev)
	return statistics
}

func (t *tree) linkDowns(hca *HCA, port Port, statisticsOf func(netdev string) map[string]uint64) LinkDowns {
	downs := LinkDowns{Counts: map[string]uint64{}}
	addFile := func(name string) {
		if count, err := strconv.ParseUint(t.read(name), 10, 64); err == nil {
			downs.Counts[name] = count
		}
	}
	// IPoIB also drops its carrier for reasons other than the link, so it is asked only where the port has no counter.
	if own := portDir(hca.Name, port.Number) + "/counters/link_downed"; port.LinkLayer == "InfiniBand" && t.exists(own) {
		addFile(own)
		return downs
	}
	usesCarrier := false
	for _, netdev := range hca.NetdevNames(RoleOwn) {
		if len(hca.Ports) > 1 && !t.isNetdevOf(netdev, hca.Name, port.Number) {
			continue
		}
		if count, isCounted := linkEvents(statisticsOf(netdev)); isCounted {
			downs.Counts[netdev] = count
		} else {
			usesCarrier = true
			addFile(netDir + "/" + netdev + "/carrier_down_count")
		}
	}
	downs.OfLinkAlone = len(downs.Counts) > 0 && !usesCarrier
	return downs
}

func linkEvents(statistics map[string]uint64) (count uint64, isCounted bool) {
	for _, name := range linkEventCounters {
		if count, isCounted := statistics[name]; isCounted {
			return count, true
		}
	}
	return 0, false
}

// isNetdevOf is for an HCA with several ports. dev_port counts them from 0.
func (t *tree) isNetdevOf(netdev, hca string, port int) bool {
	if attached := t.read(portDir(hca, port) + "/gid_attrs/ndevs/0"); attached != "" {
		return attached == netdev
	}
	return t.read(netDir+"/"+netdev+"/dev_port") == strconv.Itoa(port-1)
}
