package host

// UnservedRemedy is for a node whose only adapters for RDMA are of a kind that this driver does not serve.
const UnservedRemedy = "use the device plugin of the adapters' vendor; to keep this driver quiet on such nodes, give each pool a nodeSelector or optional: true"

// unservedKinds do RDMA without verbs, so that no kernel module gives them a device in /sys/class/infiniband.
var unservedKinds = []struct{ name, class string }{
	{"HPE Slingshot", "cxi"},
	{"Eviden BXI", "bxi"},
}

// unservedAdapters returns the name of the kind that the host has, or "". It looks in /dev too, for a copied tree.
func (s *scanner) unservedAdapters() string {
	for _, kind := range unservedKinds {
		if len(s.list("/sys/class/"+kind.class, "")) > 0 || len(s.list("/dev", kind.class)) > 0 {
			return kind.name
		}
	}
	return ""
}
