package host

import "slices"

// downBondLinks returns the members that are down in the bonds of an HCA's netdevs. An HCA on a bond stays ACTIVE as
// long as one link is up.
func (s *scanner) downBondLinks(hca *HCA) (down []BondLink) {
	own := hca.NetdevNames(RoleOwn)
	for _, netdev := range hca.Netdevs {
		// Only a software HCA can have a bond as its own netdev.
		if netdev.Role != RoleStacked && hca.FunctionType != software {
			continue
		}
		dir := s.resolve(netDir + "/" + netdev.Name)
		links := s.linked(dir, "lower_")
		// A VLAN has one netdev below it, and a bridge has ports that have nothing to do with the HCA.
		if len(links) < 2 || s.exists(dir+"/bridge") {
			continue
		}
		for _, link := range links {
			if (s.exists(dir+"/bonding") || slices.Contains(own, link)) && s.isDownInBond(link) {
				down = append(down, BondLink{Bond: netdev.Name, Link: link})
			}
		}
	}
	return down
}

// isDownInBond is also true for a link that has a carrier, and that the bond's own monitor has given up.
func (s *scanner) isDownInBond(link string) bool {
	return s.isDown(link) || s.read(netDir+"/"+link+"/bonding_slave/mii_status") == "down"
}
