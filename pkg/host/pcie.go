package host

import (
	"path"
	"strconv"
	"strings"
)

// PCIeLink is one link on the way from an HCA to the processor. Speeds are in GT/s, and widths in lanes.
type PCIeLink struct {
	// Device is the PCI address of the link's lower end: the HCA's function, or a switch above it.
	Device string  `json:"device"`
	Speed  float64 `json:"speed"`
	Width  int     `json:"width"`
	// MaxSpeed and MaxWidth are the most that both ends can do. They are 0 if one end does not tell, as in many VMs.
	MaxSpeed float64 `json:"maxSpeed,omitempty"`
	MaxWidth int     `json:"maxWidth,omitempty"`
}

// Degraded reports whether the link is slower or narrower than both of its ends can be.
func (l PCIeLink) Degraded() bool { return l.Speed < l.MaxSpeed || l.Width < l.MaxWidth }

// pcieLinks returns the links above a function, its own first. Some cards have a PCIe switch of their own, so the
// link in the slot need not be the function's. A VF reports no link, and has none here.
func (s *scanner) pcieLinks(function string) (links []PCIeLink) {
	// A link joins a device and the port above it. If that port is a switch's, its parent is the lower end of the next link.
	for lower := function; pciDirName.MatchString(path.Base(lower)); lower = path.Dir(path.Dir(lower)) {
		link := PCIeLink{Device: path.Base(lower), Speed: s.pcieSpeed(lower + "/current_link_speed")}
		if link.Speed == 0 {
			break
		}
		link.Width = s.pcieWidth(lower + "/current_link_width")
		if link.Width == 0 {
			break
		}
		upper := path.Dir(lower)
		link.MaxSpeed = min(s.pcieSpeed(lower+"/max_link_speed"), s.pcieSpeed(upper+"/max_link_speed"))
		link.MaxWidth = min(s.pcieWidth(lower+"/max_link_width"), s.pcieWidth(upper+"/max_link_width"))
		links = append(links, link)
	}
	return links
}

// pcieSpeed reads "16.0 GT/s PCIe", or "8 GT/s" on an old kernel. It returns 0 for "Unknown".
func (s *scanner) pcieSpeed(name string) float64 { return numberBefore(s.read(name), " GT/s") }

// pcieWidth returns 0 for a width that PCIe does not have. The kernel writes 255 for one that it does not know.
func (s *scanner) pcieWidth(name string) int {
	const widest = 32
	lanes, err := strconv.Atoi(s.read(name))
	if err != nil || lanes < 0 || lanes > widest {
		return 0
	}
	return lanes
}

// numberBefore returns the number with which text starts if unit follows it, and otherwise 0.
func numberBefore(text, unit string) float64 {
	digits, _, found := strings.Cut(text, unit)
	// ParseFloat would also take "NaN" and "Inf", which JSON cannot hold.
	if !found || strings.Trim(digits, "0123456789.") != "" {
		return 0
	}
	number, err := strconv.ParseFloat(digits, 64)
	if err != nil {
		return 0
	}
	return number
}
