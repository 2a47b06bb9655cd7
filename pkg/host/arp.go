package host

import (
	"slices"
	"strconv"
)

// ipv4Settings has a directory for each netdev, and one called "all". The higher of their values counts.
const ipv4Settings = "/proc/sys/net/ipv4/conf/"

// addARP finds the RoCE netdevs that answer ARP for any address of the node, as Linux does by default. One in a VRF
// answers only for that VRF. root is the directory that has proc.
func (s *scanner) addARP(root string, inVRF map[string]bool) {
	// A capture keeps all that is read through s, and gets only the result of this.
	settings := newTree(root)
	for _, hca := range s.host.HCAs {
		for _, address := range hca.Addresses {
			netdev := address.Netdev
			if !inVRF[netdev] && !slices.Contains(s.host.AnswersAnyARP, netdev) && settings.answersAnyARP(netdev) {
				s.host.AnswersAnyARP = append(s.host.AnswersAnyARP, netdev)
			}
		}
	}
	s.check(settings.shortage)
}

// answersAnyARP is false for a copied tree without the files.
func (t *tree) answersAnyARP(netdev string) bool {
	ignore, isKnown := t.ipv4Setting(netdev, "arp_ignore")
	filter, _ := t.ipv4Setting(netdev, "arp_filter")
	// With 1 and 2 it answers only for its own addresses, and with 8 never. A filter leaves the choice to the routes.
	return isKnown && !slices.Contains([]int{1, 2, 8}, ignore) && filter == 0
}

func (t *tree) ipv4Setting(netdev, name string) (value int, isKnown bool) {
	for _, dir := range []string{"all", netdev} {
		if number, err := strconv.Atoi(t.read(ipv4Settings + dir + "/" + name)); err == nil {
			value = max(value, number)
			isKnown = true
		}
	}
	return value, isKnown
}

// addARPFiles adds what a capture holds of these settings, by the file's name.
func addARPFiles(files map[string]string, h *Host) {
	for _, netdev := range h.AnswersAnyARP {
		files[ipv4Settings+netdev+"/arp_ignore"] = "0\n"
	}
}
