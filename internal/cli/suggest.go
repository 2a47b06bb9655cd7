package cli

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/addresses"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
)

// suggestResult is a stable format, and a part of a pool in the config.
type suggestResult struct {
	Network addresses.Network `json:"network"`
}

// printSuggestion prints nothing but config to the standard output, so that it can be pasted whole.
func (o *addressesOptions) printSuggestion(ctx context.Context, view *cluster.View, reports addresses.Reports) error {
	taken, err := o.clusterRanges(ctx, view)
	if err != nil {
		return err
	}
	s, err := addresses.Suggest(o.args[0], reports, o.podRange, taken)
	if err != nil {
		return fmt.Errorf("--suggest: %w", err)
	}
	if s.Room > 0 {
		fmt.Fprintf(o.ErrOut, "These entries serve %d shares on each of %d addresses. The nodes have %d now.\n", s.Shares, s.Room, s.Rails)
	}
	if len(s.Unserved) > 0 {
		o.warn("these HCAs have no address that can be a parent, and would be left out: %s.", wording.List(s.Unserved))
	}
	if s.Remaps {
		o.warn("running pods may have addresses that this gives to other nodes. Take another range, or delete the pool's pods first.")
	}
	if o.forPrograms() {
		return printObject(&o.common, suggestResult{s.Network})
	}
	_, err = fmt.Fprint(o.Out, asConfig(s.Network))
	return err
}

func (o *addressesOptions) clusterRanges(ctx context.Context, view *cluster.View) (taken []addresses.Taken, err error) {
	add := func(by string, ranges []string) {
		for _, text := range ranges {
			prefix, _ := netip.ParsePrefix(text) // The API server has checked it.
			taken = append(taken, addresses.Taken{Prefix: prefix, By: by})
		}
	}
	services, err := o.client.ServiceRanges(ctx)
	add("the cluster's Services", services)
	for name, node := range view.Nodes {
		add("the pod network of "+name, node.Spec.PodCIDRs)
	}
	return taken, err
}

// asConfig has each entry on one line, as the manual writes them.
func asConfig(network addresses.Network) string {
	var text strings.Builder
	fmt.Fprintf(&text, "network:\n  type: %s\n", network.Type)
	if network.GIDView != nil {
		fmt.Fprintf(&text, "  gidView: %t\n", *network.GIDView)
	}
	text.WriteString("  addresses:\n")
	for _, entry := range network.Addresses {
		if entry.Pods.IsValid() {
			fmt.Fprintf(&text, "    - {hosts: %s, pods: %s}\n", entry.Hosts, entry.Pods)
		} else {
			fmt.Fprintf(&text, "    - {hosts: %q}\n", entry.Hosts)
		}
	}
	return text.String()
}
