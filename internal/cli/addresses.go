package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	cmdutil "k8s.io/kubectl/pkg/cmd/util"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/addresses"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
)

const addressesExample = `  kubectl rdma addresses rdma/roce --suggest 198.18.0.0/15
  kubectl rdma addresses rdma/roce
  kubectl rdma addresses rdma/roce --of 198.18.65.200`

type addressesOptions struct {
	common
	changed     func(flag string) bool
	of, suggest string
	// address and podRange are those two, parsed.
	address  netip.Addr
	podRange netip.Prefix
}

// addressesResult is a stable format.
type addressesResult struct {
	Rails  []addresses.Rail  `json:"rails"`
	Routes []addresses.Route `json:"routes"`
	// Unknown names the nodes whose driver did not answer.
	Unknown []string `json:"unknown,omitempty"`
}

// NewCmdAddresses returns "kubectl rdma addresses".
func NewCmdAddresses(f cmdutil.Factory, streams genericiooptions.IOStreams) *cobra.Command {
	o := &addressesOptions{common: common{IOStreams: streams}}
	command := &cobra.Command{
		Use:               "addresses POOL",
		Short:             "Show the pods' addresses and the routes that the fabric needs, or work out a pool's network",
		Example:           addressesExample,
		Args:              withUsage(cobra.ExactArgs(1)),
		ValidArgsFunction: completion(f, inView(pools), nil),
		RunE:              run(f, o),
	}
	o.addOutputFlag(command)
	o.changed = command.Flags().Changed
	command.Flags().StringVar(&o.of, "of", "", "Name the node and the HCA of a pod's address")
	command.Flags().StringVar(&o.suggest, "suggest", "", "Print the pool's network for the rails that the nodes have now, with the pods in this range")
	command.MarkFlagsMutuallyExclusive("of", "suggest")
	return command
}

func (o *addressesOptions) Validate() (err error) {
	if o.address, err = netip.ParseAddr(o.of); err != nil && o.changed("of") {
		return fmt.Errorf("--of: %q is not an address; give one such as 198.18.65.200", o.of)
	}
	// A GID shows an IPv4 address as ::ffff:c612:41c8.
	o.address = o.address.Unmap().WithZone("")
	if o.podRange, err = netip.ParsePrefix(o.suggest); err != nil && o.changed("suggest") {
		return fmt.Errorf("--suggest: %q is not a range of addresses; give one such as 198.18.0.0/15", o.suggest)
	}
	if o.podRange != o.podRange.Masked() {
		return fmt.Errorf("--suggest: %s does not start at the first address of its range; give %s", o.podRange, o.podRange.Masked())
	}
	return o.common.Validate()
}

func (o *addressesOptions) Run(ctx context.Context) error {
	view, err := o.client.Read(ctx, cluster.Scope{Named: o.args, NoHolders: true})
	if err != nil {
		return err
	}
	reports, failures, err := o.client.Reports(ctx)
	if err != nil {
		return err
	}
	for _, offer := range view.Offers {
		if offer.Pool == o.args[0] && reports[offer.Node] == nil && failures[offer.Node] == nil {
			failures[offer.Node] = errors.New("no driver runs on " + offer.Node)
		}
	}
	unknown := slices.Sorted(maps.Keys(failures))
	if len(unknown) > 0 {
		// What is printed lacks those nodes, which a script must not take for the whole.
		err = fmt.Errorf("the rails of %s are not known: %w", wording.List(unknown), failures[unknown[0]])
	}
	if !o.isOnSomeNode(reports) {
		return errors.Join(err, o.noSuchPool(view))
	}
	if o.podRange.IsValid() {
		return errors.Join(o.printSuggestion(ctx, view, reports), err)
	}
	return errors.Join(o.printAddresses(addresses.RailsOf(o.args[0], reports), unknown), err)
}

func (o *addressesOptions) isOnSomeNode(reports addresses.Reports) bool {
	for _, r := range reports {
		if r.Pool(o.args[0]).Name != "" {
			return true
		}
	}
	return false
}

func (o *addressesOptions) noSuchPool(view *cluster.View) error {
	if err := (&filtered{common: o.common}).checkNames(view); err != nil {
		return err
	}
	return fmt.Errorf(`no driver that answers has the pool %q; "kubectl rdma status" shows what the nodes offer`, o.args[0])
}

func (o *addressesOptions) printAddresses(rails []addresses.Rail, unknown []string) error {
	if len(rails) == 0 {
		return fmt.Errorf("%s has no network, or no RoCE HCA with an address in its hosts; --suggest RANGE works one out", o.args[0])
	}
	if o.address.IsValid() {
		rails = addresses.Owners(rails, o.address)
	}
	if len(rails) == 0 {
		return fmt.Errorf("no node gives %s to pods of %s", o.address, o.args[0])
	}
	result := addressesResult{Rails: rails, Routes: append([]addresses.Route{}, addresses.RoutesFor(rails)...), Unknown: unknown}
	if err := o.printResult(result); err != nil {
		return err
	}
	if o.address.IsValid() && slices.ContainsFunc(rails, func(rail addresses.Rail) bool { return rail.Address != rails[0].Address }) {
		return fmt.Errorf("these rails share %s, so the address does not tell which it is; a switch's table of neighbours does", rails[0].Block)
	}
	return nil
}

func (o *addressesOptions) printResult(result addressesResult) error {
	if o.forPrograms() {
		return printObject(&o.common, result)
	}
	rows := [][]string{{"NODE", "HCA", "PARENT", "ADDRESS", "POD SUBNET", "BLOCK"}}
	for _, rail := range result.Rails {
		rows = append(rows, []string{rail.Node, rail.HCA, rail.Parent, rail.Address.String(), rail.Subnet.String(), rail.Block.String()})
	}
	if err := o.printTable(rows); err != nil || o.address.IsValid() {
		return err
	}
	if len(result.Routes) == 0 {
		_, err := fmt.Fprintln(o.Out, "\nThe fabric needs no further route, since the pods lie in their nodes' subnets.")
		return err
	}
	fmt.Fprintln(o.Out, "\nThe router on each link needs these routes, and must pass them on. A rail with no router needs none.")
	rows = [][]string{{"TO", "LINK", "NEXT HOP"}}
	for _, route := range result.Routes {
		nextHop := "on-link"
		if route.Via.IsValid() {
			nextHop = route.Via.String()
		}
		rows = append(rows, []string{route.To.String(), route.Link.String(), nextHop})
	}
	return o.printTable(rows)
}
