package dra

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/pkg/config"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
)

// The IDs of the two HCAs in stateOf.
const firstHCA, secondHCA = "pci-0000-10-00-0", "pci-0000-11-00-0"

// stateOf resolves the pool rdma/a, with more keys, on a host with the HCAs of ib0 and ib1.
func stateOf(t *testing.T, keys, cordon string) *pool.State {
	file, err := config.Parse("test", []byte("configList: [{resourceName: a, "+keys+"}]"))
	if err != nil {
		t.Fatal(err)
	}
	return pool.Resolve(file.Config, host.Scan(fakehost.IB(t, 2).Root), &pool.Node{Cordon: cordon})
}

func TestTheDevicesOfAPool(t *testing.T) {
	capacity := catalog{layout: Capacity, taints: true}
	noTaints := catalog{layout: Capacity}
	twoSlots := catalog{layout: Slots, maxSlots: 2, taints: true}
	for _, test := range []struct {
		catalog      catalog
		keys, cordon string
		want         string
	}{
		{capacity, "rdmaHcaMax: 1000", "", "shared-0=1000"},
		{capacity, "rdmaHcaMax: 8, maxSharesPerRequest: 3", "", "shared-0=3 shared-1=3 shared-2=2"},
		{capacity, "rdmaHcaMax: 2, maxSharesPerRequest: 8", "", "shared-0=1 shared-1=1"},
		{capacity, "rdmaHcaMax: 5", "ib0", "shared-0=5"},
		{capacity, "rdmaHcaMax: 5", "ib0,ib1", ""},
		{capacity, "rdmaHcaMax: 5, minActiveHCAs: 2", "ib0", "shared-0=5 shared.dra.rdma/unhealthy"},
		{noTaints, "rdmaHcaMax: 5, minActiveHCAs: 2", "ib0", ""},
		{capacity, "rdmaHcaMax: 5, perHCA: true", "ib0", firstHCA + "=5 shared.dra.rdma/cordon " + secondHCA + "=5"},
		{noTaints, "rdmaHcaMax: 5, perHCA: true", "ib0", secondHCA + "=5"},
		{twoSlots, "rdmaHcaMax: 1", "", "slot-0=0"},
		{twoSlots, "rdmaHcaMax: 5", "", "slot-0=0 slot-1=0 RDMASlotsCapped"},
		{twoSlots, "rdmaHcaMax: 2, sharesMax: 1", "", "slot-0=0 slot-1=0 RDMASharesNotCapped"},
		{twoSlots, "rdmaHcaMax: 2, perHCA: true", "", "RDMAPoolLeftOut"},
	} {
		state := stateOf(t, test.keys, test.cordon)
		var words []string
		for _, d := range test.catalog.published(&state.Pools[0], false) {
			shares := d.Capacity[api.CapacityShares].Value
			words = append(words, fmt.Sprintf("%s=%d", d.Name, shares.Value()))
			for _, taint := range d.Taints {
				words = append(words, taint.Key)
			}
		}
		for _, p := range test.catalog.problems(state) {
			words = append(words, p.Reason)
		}
		if got := strings.Join(words, " "); got != test.want {
			t.Errorf("%s with the cordon %q in %+v:\n got %q\nwant %q", test.keys, test.cordon, test.catalog, got, test.want)
		}
	}
}
