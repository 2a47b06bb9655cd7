package host_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/dynamic-resource-allocation/deviceattribute"

	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/shapes"
)

func isolated(h *host.Host) string {
	var names []string
	for _, hca := range h.HCAs {
		if hca.Isolated != "" {
			names = append(names, hca.Name)
		}
	}
	return strings.Join(names, " ")
}

func TestARescanReadsNoVPD(t *testing.T) {
	h := fakehost.New(t)
	rail := fakehost.HCA{Name: "mlx5_0", Function: fakehost.Function{PCI: "0000:05:00.0"}}
	vpd := h.Add(rail) + "/vpd"
	h.Write(vpd, shapes.VPD(""))
	var scanner host.Scanner
	expect := func(when, want string) {
		t.Helper()
		if got := isolated(scanner.Scan(h.Root)); got != want {
			t.Errorf("%s: the isolated are %q, want %q", when, got, want)
		}
	}
	expect("at first", "")
	// A real VPD never changes, so a scan that sees this has read it again.
	h.Write(vpd, shapes.VPD(":SMDL=SW_MNG"))
	expect("in a rescan", "")
	h.Remove("mlx5_0")
	expect("without the card", "")
	h.Add(rail)
	expect("with another card in the slot", "mlx5_0")
}

func TestAVPDThatFailsIsTriedAgainButNotForEver(t *testing.T) {
	for failures, want := range map[int]string{2: "mlx5_0", 3: ""} {
		h := fakehost.New(t)
		vpd := h.Add(fakehost.HCA{Name: "mlx5_0"}) + "/vpd"
		h.Write(vpd+"/a directory opens, and fails on read", "")
		var scanner host.Scanner
		for range failures {
			scanner.Scan(h.Root)
		}
		h.Delete(vpd)
		h.Write(vpd, shapes.VPD(":SMDL=SW_MNG"))
		if got := isolated(scanner.Scan(h.Root)); got != want {
			t.Errorf("after %d failures the isolated are %q, want %q", failures, got, want)
		}
	}
}

func TestWholeNodesSurviveACapture(t *testing.T) {
	for name, build := range map[string]func(*fakehost.Host){
		"B200": shapes.HGXB200, "ConnectX-8": shapes.ConnectX8, "EFA": shapes.EFABesideConnectX,
		"switchdev": func(h *fakehost.Host) { shapes.Switchdev(t, h) },
	} {
		h := fakehost.New(t)
		build(h)
		var archive bytes.Buffer
		dir := t.TempDir()
		if err := host.Capture(h.Root, &archive); err != nil {
			t.Fatal(err)
		}
		if err := host.Replay(&archive, dir); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(host.Scan(h.Root), host.Scan(dir), sameAddresses); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
		vpds, _ := filepath.Glob(dir + "/sys/bus/pci/devices/*/vpd")
		for _, vpd := range vpds {
			if text, _ := os.ReadFile(vpd); bytes.Contains(text, []byte(shapes.Serial)) {
				t.Errorf("%s has the serial number", vpd)
			}
		}
	}
}

func TestACopyThatCannotTellLeavesADeviceIn(t *testing.T) {
	const gids = "/sys/class/infiniband/mlx5_0/ports/1/gids"
	for name, spoil := range map[string]func(*fakehost.Host){
		"no table":      func(h *fakehost.Host) { h.Delete(gids) },
		"a part of one": func(h *fakehost.Host) { h.Write(gids+"/3", "") },
		"a umad entry":  func(h *fakehost.Host) { h.Write("/sys/class/infiniband_mad/umad9/ibdev", "mlx5_0") },
	} {
		h := fakehost.New(t)
		shapes.Switchdev(t, h)
		spoil(h)
		if got := isolated(host.Scan(h.Root)); got != "" {
			t.Errorf("%s: %s is isolated", name, got)
		}
	}
}

func TestACopyWithLinksFollowed(t *testing.T) {
	h := fakehost.New(t)
	for i, vf := range []bool{false, true} {
		address := fmt.Sprint("0000:3b:00.", i)
		device := h.Add(fakehost.HCA{Name: fmt.Sprint("mlx5_", i), Function: fakehost.Function{PCI: address, VF: vf}, Netdevs: []string{fmt.Sprint("ib", i)}})
		h.Write(device+"/uevent", "DRIVER=mlx5_core\nPCI_CLASS=20700\nPCI_ID=15B3:1017\nPCI_SLOT_NAME="+address)
	}
	copied := t.TempDir()
	// cp fails on the links that lead in a circle, as it does on a real sysfs, and copies the rest.
	_ = exec.Command("cp", "-rL", h.Root+"/sys", h.Root+"/dev", copied).Run()
	want := host.Scan(h.Root)
	for i := range want.HCAs {
		want.HCAs[i].PCIeRoot = ""
	}
	// The copy of a node has the umask's mode.
	sameMode := cmp.Comparer(func(_, _ os.FileMode) bool { return true })
	if diff := cmp.Diff(want, host.Scan(copied), sameMode, sameAddresses); diff != "" {
		t.Error(diff)
	}
}

func TestPCIeRootsAgreeWithKubernetes(t *testing.T) {
	h := fakehost.New(t)
	h.Add(fakehost.HCA{Name: "mlx5_0", Function: fakehost.Function{PCIeRoot: "pci0000:3a"}})
	h.Add(fakehost.HCA{Name: "mlx5_1", Function: fakehost.Function{PCI: "0101:00:00.0", PCIeRoot: "LNXSYSTM:00/LNXSYBUS:00/ACPI0004:00/VMBUS:00/0000-0001/pci0101:00"}})
	var ours, theirs []string
	for _, hca := range host.Scan(h.Root).HCAs {
		ours = append(ours, hca.PCIeRoot)
		root := ""
		if attribute, err := deviceattribute.GetPCIeRootAttributeByPCIBusID(hca.PCIAddress, deviceattribute.WithFSFromRoot(h.Root+"/sys")); err == nil {
			root = *attribute.Value.StringValue
		}
		theirs = append(theirs, root)
	}
	if want := []string{"pci0000:3a", ""}; !cmp.Equal(want, ours) || !cmp.Equal(want, theirs) {
		t.Errorf("the scan finds %q, and Kubernetes %q", ours, theirs)
	}
}
