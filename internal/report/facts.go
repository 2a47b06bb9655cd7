package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
)

// writeFacts writes what people paste into bug reports. It writes nothing for a capture
// that lacks these facts.
func (r *Report) writeFacts(out io.Writer) {
	rows := make([][]string, len(r.HCAs))
	known := false
	for i := range r.HCAs {
		rows[i] = r.HCAs[i].facts()
		known = known || cmp.Or(rows[i]...) != ""
	}
	if known {
		table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "\nHCA\tFIRMWARE\tABI\tMTU\tPKEY\tPCIE\tFLAPS")
		for i, cells := range rows {
			for j, cell := range cells {
				cells[j] = cmp.Or(cell, "-")
			}
			fmt.Fprintf(table, "%s\t%s\n", r.HCAs[i].Name, strings.Join(cells, "\t"))
		}
		_ = table.Flush() // The caller's buffer keeps the error.
	}
	for i := range r.HCAs {
		r.HCAs[i].writeLimitedPorts(out)
		r.HCAs[i].writeTrafficClasses(out)
	}
	switch {
	case r.NvidiaPeermem == nil:
	case *r.NvidiaPeermem:
		fmt.Fprintln(out, "nvidia_peermem is loaded.")
	default:
		fmt.Fprintln(out, "nvidia_peermem is not loaded. GPUDirect RDMA through DMA-BUF does not need it.")
	}
}

func (h *HCA) facts() []string {
	var mtus, pkeys, flaps []string
	for _, netdev := range h.Netdevs {
		if netdev.Role == "own" && netdev.MTU > 0 {
			mtus = append(mtus, strconv.Itoa(netdev.MTU))
		}
	}
	for _, port := range h.Ports {
		if port.DefaultPKey != "" {
			pkeys = append(pkeys, port.DefaultPKey)
		}
		if port.Flaps > 0 {
			flaps = append(flaps, fmt.Sprintf("%d:%d", port.Number, port.Flaps))
		}
	}
	pcie := ""
	if len(h.PCIe) > 0 {
		pcie = fmt.Sprintf("%g GT/s x%d", h.PCIe[0].Speed, h.PCIe[0].Width)
	}
	join := func(values []string) string { return strings.Join(slices.Compact(values), ",") }
	return []string{h.Firmware, h.VerbsABI, join(mtus), join(pkeys), pcie, join(flaps)}
}

// writeLimitedPorts names the limited members, with the keys that they could use instead.
func (h *HCA) writeLimitedPorts(out io.Writer) {
	for _, port := range h.Ports {
		if !port.IsLimitedMember() {
			continue
		}
		var full []string
		for _, pkey := range h.FullPKeys {
			if pkey.Port == port.Number {
				full = append(full, fmt.Sprintf("%s at index %d", pkey.Key, pkey.Index))
			}
		}
		fmt.Fprintf(out, "Port %d of %s is a limited member with its key at index 0, %s, and two such ports cannot talk. Its full keys: %s.\n",
			port.Number, h.Name, port.DefaultPKey, wording.List(full))
	}
}

func (h *HCA) writeTrafficClasses(out io.Writer) {
	for _, port := range h.Ports {
		if class := port.TrafficClass; class != nil {
			fmt.Fprintf(out, "Port %d of %s sends all RoCE in the traffic class %d, which is DSCP %d, whatever a job asks for.\n", port.Number, h.Name, *class, *class/4)
		}
	}
}
