package host

import (
	"reflect"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
)

func TestTheAdaptersOwnCountOfLinkEventsComesBeforeTheCarriers(t *testing.T) {
	h := fakehost.New(t)
	h.Add(fakehost.HCA{Name: "mlx5_0", LinkLayer: "Ethernet", Netdevs: []string{"eth0"}})
	const carrier = "/sys/class/net/eth0/carrier_down_count"
	h.Write(carrier, "9")
	hca := &Scan(h.Root).HCAs[0]
	for counter, want := range map[string]LinkDowns{
		"link_down_events_phy": {map[string]uint64{"eth0": 2}, true},
		"link_down_events":     {map[string]uint64{"eth0": 2}, true},
		"rx_packets":           {map[string]uint64{carrier: 9}, false},
	} {
		got := newTree(h.Root).linkDowns(hca, hca.Ports[0], func(string) map[string]uint64 { return map[string]uint64{counter: 2} })
		if !reflect.DeepEqual(got, want) {
			t.Errorf("with %s: %+v", counter, got)
		}
	}
}
