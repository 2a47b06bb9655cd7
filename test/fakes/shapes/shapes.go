// Package shapes fills made-up hosts with the devices of whole current nodes. The shapes follow the makers'
// descriptions and the kernel's source. None has been compared with the real machine.
package shapes

import (
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
)

// Serial is in every VPD.
const Serial = "MT2412X00000"

// VPD returns the Vital Product Data of a card, with a vendor field that ends in more.
func VPD(more string) string {
	resource := func(tag byte, data string) string {
		return string(binary.LittleEndian.AppendUint16([]byte{tag}, uint16(len(data)))) + data
	}
	field := func(keyword, value string) string { return keyword + string([]byte{byte(len(value))}) + value }
	const name, readOnly, end = 0x82, 0x90, "\x78"
	fields := field("PN", "692-9X760-00SE-S00") + field("SN", Serial) + field("V2", fmt.Sprintf("%200s", "")) + field("VA", "MLX:MN=MLNX:CSKU=V2"+more)
	return resource(name, "ConnectX-7 adapter card") + resource(readOnly, fields) + end
}

func connectX7(pci string) fakehost.Function { return fakehost.Function{PCI: pci, Device: "1021"} }

// HGXB200 adds the InfiniBand rails mlx5_0 to mlx5_7 on ib0 to ib7, and the four NVSwitch management functions
// mlx5_8 to mlx5_11 on ib8 to ib11. Only two of those have the mark.
func HGXB200(h *fakehost.Host) {
	for i := range 8 {
		device := h.Add(fakehost.HCA{Name: fmt.Sprint("mlx5_", i), Function: connectX7(fmt.Sprintf("0000:%x:00.0", 0x18+0x10*i)), Netdevs: []string{fmt.Sprint("ib", i)}})
		h.Write(device+"/vpd", VPD(""))
	}
	for i, mark := range []string{"", "", ":SMDL=SW_MNG", ":SMDL=SW_MNG"} {
		device := h.Add(fakehost.HCA{Name: fmt.Sprint("mlx5_", 8+i), Function: connectX7(fmt.Sprint("0000:05:00.", i)), Netdevs: []string{fmt.Sprint("ib", 8+i)}})
		h.Write(device+"/vpd", VPD(mark))
	}
}

// ConnectX8 adds two cards with four planes. mlx5_N on ibN has uverbs and umad, and smiN has umad and issm for each plane.
func ConnectX8(h *fakehost.Host) {
	cards := []fakehost.Function{{PCI: "0000:03:00.0", Device: "1023"}, {PCI: "0000:83:00.0", Device: "1023"}}
	for i, card := range cards {
		h.Add(fakehost.HCA{Name: fmt.Sprint("mlx5_", i), Function: card, Netdevs: []string{fmt.Sprint("ib", i)}, NoIssm: true})
	}
	for i, card := range cards {
		device := h.Add(fakehost.HCA{Name: fmt.Sprint("smi", i), Function: card, Ports: slices.Repeat([]string{fakehost.Active}, 4)})
		uverbs := fmt.Sprint("uverbs", len(cards)+i)
		h.Delete("/sys/class/infiniband_verbs/"+uverbs, device+"/infiniband_verbs/"+uverbs, "/dev/infiniband/"+uverbs)
	}
}

// Switchdev adds the PF mlx5_0 on p0 in switchdev mode, with 127 vports that are down, and its VF mlx5_1 on vf0,
// which has RoCE.
func Switchdev(t testing.TB, h *fakehost.Host) {
	ports := append([]string{fakehost.Active}, slices.Repeat([]string{fakehost.Down}, 127)...)
	device := h.Add(fakehost.HCA{Name: "mlx5_0", Function: connectX7("0000:3b:00.0"), LinkLayer: "Ethernet", Netdevs: []string{"p0"}, Ports: ports, NoUmad: true})
	for i := range ports {
		if err := os.Mkdir(fmt.Sprintf("%s%s/infiniband/mlx5_0/ports/%d/gids", h.Root, device, i+1), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	h.Write(device+"/net/p0/phys_port_name", "p0")
	h.Write(h.AddNetdev(device, "pf0vf0", 1)+"/phys_port_name", "pf0vf0")
	vf := fakehost.Function{PCI: "0000:3b:00.2", Device: "101e", VF: true}
	h.Add(fakehost.HCA{Name: "mlx5_1", Function: vf, LinkLayer: "Ethernet", Netdevs: []string{"vf0"}, GIDs: 255, NoIssm: true})
}

// EFABesideConnectX adds the EFA devices efa_0 to efa_7, and two ConnectX-7 functions, mlx5_0 and mlx5_1, that have no VPD.
func EFABesideConnectX(h *fakehost.Host) {
	for i := range 8 {
		efa := fakehost.Function{PCI: fmt.Sprintf("0000:%x:00.0", 0x4f+0x10*i), Vendor: "1d0f", Device: "efa3", Driver: "efa"}
		h.Add(fakehost.HCA{Name: fmt.Sprint("efa_", i), Function: efa, LinkLayer: "Unknown", NoUmad: true})
	}
	for i := range 2 {
		h.Add(fakehost.HCA{Name: fmt.Sprint("mlx5_", i), Function: connectX7(fmt.Sprint("0000:73:00.", i))})
	}
}
