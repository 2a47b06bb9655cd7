package fakehost

import "strconv"

// ZeroGID is an unused entry of a GID table.
const ZeroGID = "0000:0000:0000:0000:0000:0000:0000:0000"

// SetPort sets a file of an HCA's first port, such as "rate" or "counters/link_downed".
func (h *Host) SetPort(hca, file, value string) {
	h.Write("/sys/class/infiniband/"+hca+"/ports/1/"+file, value)
}

// SetRate sets the rate of an HCA's first port.
func (h *Host) SetRate(hca string, gigabits int) {
	h.SetPort(hca, "rate", strconv.Itoa(gigabits)+" Gb/sec (4X NDR)")
}

// Link is the speed of a PCIe link in GT/s, and its width.
type Link struct{ Speed, Width int }

// SetPCIe gives the directory of a PCI function or bridge its link as it is, and the most that this end can do.
func (h *Host) SetPCIe(dir string, current, most Link) {
	for prefix, link := range map[string]Link{"current": current, "max": most} {
		h.Write(dir+"/"+prefix+"_link_speed", strconv.Itoa(link.Speed)+".0 GT/s PCIe")
		h.Write(dir+"/"+prefix+"_link_width", strconv.Itoa(link.Width))
	}
}
