package host_test

import (
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/Mellanox/rdmamap"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
)

var sameAddresses = cmpopts.EquateComparable(netip.Addr{}, netip.Prefix{})

func TestScan(t *testing.T) {
	h := fakehost.New(t)
	h.Add(fakehost.HCA{Name: "rocep59s0", Function: fakehost.Function{PCI: "0000:3b:00.1", NUMA: 1, VF: true},
		LinkLayer: "Ethernet", Netdevs: []string{"eth0"}, GIDs: 255, NoIssm: true})
	h.Stack("eth0.7", "eth0")
	want := &host.Host{HCAs: []host.HCA{{
		Name: "rocep59s0", ID: "pci-0000-3b-00-1", FunctionType: "vf", PhysicalFunction: "0000:3b:00.0",
		Function: host.Function{PCIAddress: "0000:3b:00.1", VendorID: "15b3", DeviceID: "1017", Driver: "mlx5_core", NUMANode: new(1), PCIeRoot: "pci0000:00"},
		Netdevs:  []host.Netdev{{Name: "eth0", Role: host.RoleOwn, LinkType: "ether"}, {Name: "eth0.7", Role: host.RoleStacked}},
		Ports:    []host.Port{{Number: 1, State: "ACTIVE", PhysState: "LinkUp", LinkLayer: "Ethernet", Rate: "100 Gb/sec (4X EDR)", GIDs: 255}},
		Nodes: []host.Node{
			{Path: "/dev/infiniband/uverbs0", Access: api.AccessVerbs, Major: 231, Minor: 192, Mode: 0o666},
			{Path: "/dev/infiniband/umad0", Access: api.AccessMAD, Major: 231, Mode: 0o600},
			{Path: "/dev/infiniband/rdma_cm", Access: api.AccessVerbs, Major: 10, Minor: 121, Mode: 0o666},
		},
	}}}
	if diff := cmp.Diff(want, host.Scan(h.Root), sameAddresses); diff != "" {
		t.Error(diff)
	}
}

// mixedHost has one of most things.
func mixedHost(t testing.TB) *fakehost.Host {
	h := fakehost.IB(t, 2)
	card := fakehost.Function{PCI: "0000:3b:00.0", NUMA: -1}
	h.Add(fakehost.HCA{Name: "mlx5_10", Function: card, LinkLayer: "Ethernet", Netdevs: []string{"eth0"}, GIDs: 16})
	h.Add(fakehost.HCA{Name: "mlx5_11", Function: card, SF: 2, LinkLayer: "Ethernet", Netdevs: []string{"sf2"}, NoIssm: true})
	h.Add(fakehost.HCA{Name: "a_rxe", Parent: "eth0"})
	h.Add(fakehost.HCA{Name: "mlx4_0", Ports: []string{fakehost.Active, fakehost.Down}, Netdevs: []string{"ib8", "ib9"}})
	h.AddChild("ib9.8001", "ib9")
	h.Stack("bond0", "ib0", "ib1")
	h.Stack("bond0.7", "bond0")
	h.Add(fakehost.HCA{Name: "rxe1", Parent: "bond0.7"})
	return h
}

func TestIDsAreUniqueAndFavourThePhysicalHCA(t *testing.T) {
	got := map[string]string{}
	for _, hca := range host.Scan(mixedHost(t).Root).HCAs {
		got[hca.Name] = hca.ID
	}
	want := map[string]string{"mlx5_0": "pci-0000-10-00-0", "mlx5_1": "pci-0000-11-00-0", "mlx4_0": "pci-0000-15-00-0",
		"mlx5_10": "pci-0000-3b-00-0", "mlx5_11": "pci-0000-3b-00-0-sf-2", "a_rxe": "a-rxe-45a13f2d", "rxe1": "rxe1-28dac65d"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestVirtualDeviceOnABondHasWhatItsFunctionsShare(t *testing.T) {
	hcas := host.Scan(mixedHost(t).Root).HCAs
	want := host.Function{VendorID: "15b3", DeviceID: "1017", Driver: "mlx5_core", NUMANode: new(0), PCIeRoot: "pci0000:00"}
	if diff := cmp.Diff(want, hcas[len(hcas)-1].Function); diff != "" {
		t.Error(diff)
	}
}

func TestNodesAgreeWithRdmamap(t *testing.T) {
	h := mixedHost(t)
	rdmamap.RdmaUmadDir = h.Root + "/sys/class/infiniband_mad"
	rdmamap.RdmaUverbsDir = h.Root + "/sys/class/infiniband_verbs"
	rdmamap.RdmaIbUcmDir = h.Root + "/sys/class/infiniband_cm"
	rdmamap.RdmaUcmDevice = h.Root + "/dev/infiniband/rdma_cm"
	for _, hca := range host.Scan(h.Root).HCAs {
		var want, got []string
		for _, path := range rdmamap.GetRdmaCharDevices(hca.Name) {
			want = append(want, strings.TrimPrefix(path, h.Root))
		}
		for _, node := range hca.Nodes {
			got = append(got, node.Path)
		}
		slices.Sort(want)
		slices.Sort(got)
		if diff := cmp.Diff(want, got); diff != "" || len(got) == 0 {
			t.Errorf("%s has %v:\n%s", hca.Name, got, diff)
		}
	}
}

// Whatever breaks in one HCA's directory, it keeps its nodes, and the other HCA is untouched.
func TestAnyAttributeCanBreak(t *testing.T) {
	breakages := map[string]func(h *fakehost.Host, name string){
		"missing":    func(*fakehost.Host, string) {},
		"garbage":    func(h *fakehost.Host, name string) { h.Write(name, "\xff: \x00"+strings.Repeat("9", 5000)) },
		"unreadable": func(h *fakehost.Host, name string) { h.Write(name+"/x", "") },
		"loop":       func(h *fakehost.Host, name string) { h.Link(name, name) },
		"dangling":   func(h *fakehost.Host, name string) { h.Link(name, "/nowhere") },
	}
	const function, hca = "/sys/devices/pci0000:00/0000:00:02.0/0000:10:00.0/", "infiniband/mlx5_0/"
	for kind, spoil := range breakages {
		for _, name := range []string{"vendor", "device", "driver", "numa_node", "net", "net/ib0/type", "infiniband_verbs/uverbs0/dev",
			hca + "device", hca + "ports", hca + "ports/1", hca + "ports/1/state", hca + "ports/1/link_layer", hca + "ports/1/rate"} {
			h := fakehost.IB(t, 2)
			before := host.Scan(h.Root)
			h.Delete(filepath.Clean(function + name))
			spoil(h, function+name)
			after := host.Scan(h.Root)
			if len(after.HCAs) != 2 || len(after.HCAs[0].Nodes) != 4 || !cmp.Equal(before.HCAs[1], after.HCAs[1]) {
				t.Errorf("%s %s:\n%s", kind, name, cmp.Diff(before, after, sameAddresses))
			}
		}
	}
}
