package host

import "strconv"

// Counters reads a port's counters and hw_counters, and its netdev's rx_crc_errors. A driver may lack any of them.
// A counter that cannot be read is left out. rdmamap would give 0 for it, which Prometheus takes for a reset.
func Counters(root, hca string, port int) map[string]uint64 {
	t := newTree(root)
	counters := map[string]uint64{}
	// The standard counters come last, so that they win over a vendor's of the same name.
	for _, dir := range []string{portDir(hca, port) + "/hw_counters", portDir(hca, port) + "/counters"} {
		for _, name := range t.list(dir, "") {
			value, err := strconv.ParseUint(t.read(dir+"/"+name), 10, 64)
			if err == nil {
				counters[name] = value
			}
		}
	}
	// An Ethernet link's own errors are counted by its netdev.
	if t.read(portDir(hca, port)+"/link_layer") == "Ethernet" {
		const name = "rx_crc_errors"
		value, err := strconv.ParseUint(t.read(netDir+"/"+t.netdevOf(hca, port)+"/statistics/"+name), 10, 64)
		if err == nil {
			counters[name] = value
		}
	}
	// This is a setting that lies among the counters: how long the kernel caches them.
	delete(counters, "lifespan")
	return counters
}

// netdevOf returns the netdev of a port's first GID, or else the only one of its device, or "".
func (t *tree) netdevOf(hca string, port int) string {
	if attached := t.read(portDir(hca, port) + "/gid_attrs/ndevs/0"); attached != "" {
		return attached
	}
	if names := t.list(classDir+"/"+hca+"/device/net", ""); len(names) == 1 {
		return names[0]
	}
	return ""
}
