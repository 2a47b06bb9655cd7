package host

import (
	"strconv"
)

// LinkDowns returns the kernel's counts of how often a port's link has gone down, by the name of each counter's
// file. An HCA on a hardware LAG has one for each member. A counter that cannot be read is left out.
// On InfiniBand a read is a command to the firmware, and can hang.
func LinkDowns(root string, hca *HCA, port Port) map[string]uint64 {
	t := newTree(root)
	counts := map[string]uint64{}
	add := func(name string) {
		if count, err := strconv.ParseUint(t.read(name), 10, 64); err == nil {
			counts[name] = count
		}
	}
	// IPoIB also drops its carrier for reasons other than the link, so it is asked only where the port has no counter.
	if own := portDir(hca.Name, port.Number) + "/counters/link_downed"; port.LinkLayer == "InfiniBand" && t.exists(own) {
		add(own)
		return counts
	}
	for _, netdev := range hca.NetdevNames(RoleOwn) {
		if len(hca.Ports) == 1 || t.isNetdevOf(netdev, hca.Name, port.Number) {
			add(netDir + "/" + netdev + "/carrier_down_count")
		}
	}
	return counts
}

// isNetdevOf is for an HCA with several ports. dev_port counts them from 0.
func (t *tree) isNetdevOf(netdev, hca string, port int) bool {
	if attached := t.read(portDir(hca, port) + "/gid_attrs/ndevs/0"); attached != "" {
		return attached == netdev
	}
	return t.read(netDir+"/"+netdev+"/dev_port") == strconv.Itoa(port-1)
}
