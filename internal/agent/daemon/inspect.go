package daemon

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/rdma-shared/rdma-shared-driver/deployments/helm"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/loop"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/reporting"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
	"github.com/rdma-shared/rdma-shared-driver/pkg/config"
	"github.com/rdma-shared/rdma-shared-driver/pkg/diagnosis"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

var errPoolWithheld = errors.New("a pool is empty or left out")

// inspection is a run of the inspect subcommand.
type inspection struct {
	format, capture string
	// labels is nil unless --node-labels is given.
	labels                map[string]string
	cordon                string
	services, podNetworks []netip.Prefix
	// flaps are by HCA:port.
	flaps map[string]int
}

func newInspection(flags *flag.FlagSet) *inspection {
	i := &inspection{flaps: map[string]int{}}
	flags.StringVar(&i.format, "o", "table", "inspect's output: table or json")
	flags.StringVar(&i.capture, "capture", "", "save the host to this archive for --host-root; - is standard output")
	flags.Func("node-labels", "the node's labels, as a=b,c=d; without them, those of the Node in --node-name or $NODE_NAME", i.addLabels)
	flags.StringVar(&i.cordon, "node-cordon", "", "with --node-labels, the HCAs that are cordoned, as a,b")
	flags.Func("services", "with --node-labels, a range of the cluster's Services; give it once for each", addPrefixTo(&i.services))
	flags.Func("pod-network", "with --node-labels, a podCIDR of the Node; give it once for each", addPrefixTo(&i.podNetworks))
	flags.Func("flaps", "how often a port went down within the last hour, as mlx5_0:1=3; give it once for each port", i.addFlaps)
	return i
}

func addPrefixTo(list *[]netip.Prefix) func(string) error {
	return func(text string) error {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return errors.New("write a range such as 10.96.0.0/12")
		}
		*list = append(*list, prefix)
		return nil
	}
}

func (i *inspection) addFlaps(pair string) error {
	port, text, _ := strings.Cut(pair, "=")
	count, err := strconv.Atoi(text)
	if err != nil || count < 0 || !strings.Contains(port, ":") {
		return errors.New("write HCA:port=count, such as mlx5_0:1=3")
	}
	i.flaps[port] = count
	return nil
}

// scan adds the flaps, which one scan cannot tell.
func (i *inspection) scan(hostRoot string) *host.Host {
	scanned := host.Scan(hostRoot)
	for _, hca := range scanned.HCAs {
		for n, port := range hca.Ports {
			hca.Ports[n].Flaps = i.flaps[fmt.Sprintf("%s:%d", hca.Name, port.Number)]
		}
	}
	return scanned
}

// addLabels takes what "kubectl get node --show-labels" prints.
func (i *inspection) addLabels(list string) error {
	if i.labels == nil {
		i.labels = map[string]string{}
	}
	for _, pair := range strings.FieldsFunc(list, func(c rune) bool { return c == ',' }) {
		key, value, isPair := strings.Cut(pair, "=")
		key = strings.TrimSpace(key)
		if !isPair || key == "" {
			return fmt.Errorf("%q is no label; write name=value", pair)
		}
		i.labels[key] = strings.TrimSpace(value)
	}
	return nil
}

// node returns nil if there is no way to know the Node. A failure is no reason to withhold the rest of the report.
func (i *inspection) node(c *Command) *pool.Node {
	if i.labels != nil {
		return &pool.Node{Labels: i.labels, Cordon: i.cordon, Services: i.services, PodNetworks: i.podNetworks}
	}
	// The chart sets the variable in the pods that have a token.
	name := cmp.Or(c.NodeName, os.Getenv("NODE_NAME"))
	if name == "" {
		return nil
	}
	found, err := c.readNode(name)
	if err != nil {
		fmt.Fprintf(os.Stderr, "Cannot read the Node %s, so its labels and its cordon are not known: %v\n", name, err)
		return nil
	}
	return found
}

func (c *Command) readNode(name string) (*pool.Node, error) {
	client, err := c.Connect(name)
	if err != nil {
		return nil, err
	}
	object, err := client.Node.Read(context.Background())
	if err != nil {
		return nil, err
	}
	return loop.NodeOf(object, client.Node.ReadServices(context.Background())), nil
}

var formats = map[string]func(*report.Report, io.Writer) error{
	"table": (*report.Report).WriteText,
	"json":  (*report.Report).WriteJSON,
}

func (i *inspection) run(c *Command) error {
	write, known := formats[i.format]
	if !known {
		return fmt.Errorf("-o: unknown format %q; use table or json", i.format)
	}
	if i.cordon != "" && i.labels == nil {
		return errors.New("--node-cordon: give --node-labels too, since the two stand in for the Node")
	}
	if len(i.services)+len(i.podNetworks) > 0 && i.labels == nil {
		return errors.New("--services and --pod-network: give --node-labels too, since they stand in for the cluster together")
	}
	planner, err := c.NewPlanner()
	if err != nil {
		return err
	}
	hook, err := c.HookInstaller()
	if err != nil {
		return err
	}
	out := os.Stdout
	if i.capture == "-" {
		out = os.Stderr
	}
	if err := i.save(c.HostRoot); err != nil {
		return fmt.Errorf("--capture: %w", err)
	}

	// With a bad config the HCAs are shown all the same: they are what the admin needs to fix it.
	file, configErr := c.inspectedConfig()
	if configErr != nil {
		file = &config.File{}
	}
	state := pool.Resolve(file.Config, i.scan(c.HostRoot), i.node(c))
	state.Problems = slices.Concat(file.Warnings, diagnosis.Problems(state))
	findings := reporting.Offering(state, planner.Offered)
	findings.Problems = planner.Problems(state)
	if hook != nil && slices.ContainsFunc(state.Pools, needsHook) {
		findings.Problems = append(findings.Problems, hook.Foresee()...)
	}
	if configErr != nil {
		findings.Problems = append(findings.Problems, problem.Problem{
			Reason:  problem.ConfigRejected,
			Message: configErr.Error(),
			Remedy:  "the driver does not start with this config",
		})
	}
	r := reporting.Of(state, findings)
	if err := errors.Join(write(r, out), configErr); err != nil {
		return err
	}
	if r.Withholds() {
		return errPoolWithheld
	}
	return nil
}

func needsHook(p pool.Pool) bool { return p.Empty == "" && !p.Grant(p.Access).Task.IsZero() }

func (i *inspection) save(hostRoot string) error {
	if i.capture == "" {
		return nil
	}
	if i.capture == "-" {
		return host.Capture(hostRoot, os.Stdout)
	}
	var archive bytes.Buffer
	if err := host.Capture(hostRoot, &archive); err != nil {
		return err
	}
	return os.WriteFile(i.capture, archive.Bytes(), 0o644)
}

// inspectedConfig returns the config file or, before the driver is installed, the chart's default.
func (c *Command) inspectedConfig() (*config.File, error) {
	text, err := config.Read(c.configFile)
	if errors.Is(err, fs.ErrNotExist) && c.configFile == defaultConfigFile {
		fmt.Fprintln(os.Stderr, "No --config-file: showing the chart's default, one pool of every HCA.")
		return config.Parse(c.configFile, helm.DefaultValues)
	}
	if err != nil {
		return nil, err
	}
	file, err := config.ParseWithDefaultAccess(c.configFile, text, c.DefaultAccess)
	if errors.Is(err, config.ErrChartDefault) {
		fmt.Fprintln(os.Stderr, "The values have no config.configList: showing the chart's default, one pool of every HCA.")
		return config.Parse(c.configFile, helm.DefaultValues)
	}
	return file, err
}
