// Package inspect shows what the driver would make of a host and a config, and why.
package inspect

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/problem"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
)

// report is the JSON output. Its lists are never null.
type report struct {
	HCAs     []host.HCA        `json:"hcas"`
	Pools    []poolReport      `json:"pools"`
	Problems []problem.Problem `json:"problems"`
}

type poolReport struct {
	Name     string           `json:"name"`
	Shares   int              `json:"shares"`
	Access   api.Access       `json:"access"`
	Healthy  bool             `json:"healthy"`
	Empty    string           `json:"empty"`
	HCAs     []string         `json:"hcas"`
	Nodes    []string         `json:"nodes"`
	Rejected []pool.Rejection `json:"rejected"`
}

func listed[T any](items []T) []T { return append([]T{}, items...) }

func paths(nodes []host.Node) []string {
	paths := []string{}
	for _, node := range nodes {
		paths = append(paths, node.Path)
	}
	return paths
}

// JSON writes the state for programs.
func JSON(w io.Writer, state *pool.State) error {
	r := report{HCAs: listed(state.Host.HCAs), Pools: []poolReport{}, Problems: listed(state.Problems)}
	for i, hca := range r.HCAs {
		r.HCAs[i].Netdevs, r.HCAs[i].Ports, r.HCAs[i].Nodes = listed(hca.Netdevs), listed(hca.Ports), listed(hca.Nodes)
	}
	for _, p := range state.Pools {
		rejected := listed(p.Rejected)
		for i := range rejected {
			rejected[i].Actual = listed(rejected[i].Actual)
		}
		r.Pools = append(r.Pools, poolReport{p.Name(), p.Shares(), p.Access, p.Healthy(), p.Empty, p.HCANames(), paths(p.Nodes(p.Access)), rejected})
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}

// Text writes the state for people.
func Text(w io.Writer, state *pool.State) error {
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "HCA\tTYPE\tPCI\tID\tDRIVER\tNETDEVS\tLINK\tRATE\tPORTS\tNUMA\tNODES")
	for i := range state.Host.HCAs {
		fmt.Fprintln(table, strings.Join(row(&state.Host.HCAs[i]), "\t"))
	}
	if err := table.Flush(); err != nil {
		return err
	}

	for _, p := range state.Pools {
		switch {
		case p.Empty != "":
			fmt.Fprintf(&out, "\nPool %s: EMPTY\n", p.Name())
		case p.Healthy():
			fmt.Fprintf(&out, "\nPool %s: %d shares, access %s, healthy\n", p.Name(), p.Shares(), p.Access)
		default:
			fmt.Fprintf(&out, "\nPool %s: %d shares, access %s, UNHEALTHY\n", p.Name(), p.Shares(), p.Access)
		}
		for _, hca := range p.HCAs {
			fmt.Fprintf(&out, "  + %s\n", hca.Name)
		}
		for _, r := range p.Rejected {
			fmt.Fprintf(&out, "  - %s\n", r)
		}
	}

	if len(state.Problems) == 0 {
		fmt.Fprintln(&out, "\nNo problems.")
	} else {
		fmt.Fprintln(&out, "\nProblems:")
	}
	for _, p := range state.Problems {
		fmt.Fprintf(&out, "  ! %s\n    %s\n", strings.ReplaceAll(p.Message, "\n", "\n  ! "), p.Remedy)
	}
	_, err := io.WriteString(w, out.String())
	return err
}

func row(hca *host.HCA) []string {
	var layers, rates, states []string
	for _, port := range hca.Ports {
		rate, _, _ := strings.Cut(port.Rate, " (")
		layers, rates, states = append(layers, port.LinkLayer), append(rates, rate), append(states, strconv.Itoa(port.Number)+":"+port.State)
	}
	numa := ""
	if hca.NUMANode != nil {
		numa = strconv.Itoa(*hca.NUMANode)
	}
	cells := []string{hca.Name, hca.FunctionType, hca.PCIAddress, strings.Trim(hca.VendorID+":"+hca.DeviceID, ":"), hca.Driver,
		strings.Join(hca.NetdevNames(host.RoleOwn, host.RoleStacked), ","),
		strings.Join(slices.Compact(layers), ","), strings.Join(slices.Compact(rates), ","), strings.Join(states, ","), numa,
		strings.ReplaceAll(strings.Join(paths(hca.Nodes), ","), "/dev/infiniband/", "")}
	for i, cell := range cells {
		if cell == "" {
			cells[i] = "-"
		}
	}
	return cells
}
