package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/cmd/kubectl-rdma/internal/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/brief"
	"github.com/rdma-shared/rdma-shared-driver/internal/naming"
)

func (p *plugin) cordonCommand() *cobra.Command {
	var force bool
	command := &cobra.Command{
		Use:               "cordon NODE HCA...",
		Short:             "Take HCAs out of service: new containers do not get them",
		Example:           "  kubectl rdma cordon gpu-1 mlx5_3\n  kubectl rdma cordon gpu-1 ib2 0000:5e:00.0",
		Args:              withUsage(cobra.MinimumNArgs(2)),
		ValidArgsFunction: p.completion(p.nodeThenHCAs),
		RunE: p.connected(func(ctx context.Context, args []string) error {
			return p.cordon(ctx, nodeName(args[0]), naming.Cordoned(strings.Join(args[1:], ",")), force)
		}),
	}
	command.Flags().BoolVar(&force, "force", false, "Also take a name that no HCA on the node has now")
	return command
}

func (p *plugin) uncordonCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "uncordon NODE [HCA...]",
		Short:             "Put HCAs back in service; without a name, all of the node",
		Args:              withUsage(cobra.MinimumNArgs(1)),
		ValidArgsFunction: p.completion(p.nodeThenCordoned),
		RunE: p.connected(func(ctx context.Context, args []string) error {
			return p.uncordon(ctx, nodeName(args[0]), naming.Cordoned(strings.Join(args[1:], ",")))
		}),
	}
}

// nodeName also takes node/NAME, as "kubectl get -o name" prints it.
func nodeName(arg string) string { return strings.TrimPrefix(arg, "node/") }

func (d driver) readsNode() bool {
	return d.through() == cluster.DRA || slices.ContainsFunc(d.Spec.Containers[0].Args, func(arg string) bool { return strings.HasPrefix(arg, "--node-name") })
}

func (p *plugin) cordon(ctx context.Context, node string, names []string, force bool) error {
	if len(names) == 0 {
		return fmt.Errorf("name an HCA of %s", node)
	}
	drivers, r := p.askNode(ctx, node)
	for _, name := range names {
		if r != nil && len(r.Named(name)) == 0 && !force {
			return fmt.Errorf("%s has no HCA %q, only %s; --force takes the name all the same", node, name, brief.List(r.HCANames()))
		}
	}
	err := p.editCordon(ctx, node, func(cordoned []string) []string {
		for _, name := range names {
			if !slices.Contains(cordoned, name) {
				cordoned = append(cordoned, name)
			}
		}
		return cordoned
	})
	if err != nil {
		return err
	}
	if r == nil {
		warn("the names were not checked, since no driver on " + node + " could be asked.")
	}
	if slices.ContainsFunc(drivers, func(d driver) bool { return !d.readsNode() }) {
		warn("the legacy plugin on " + node + " does not read its Node, and goes on handing these out. Set legacy.watchNode in the chart.")
	}
	return nil
}

func (p *plugin) uncordon(ctx context.Context, node string, names []string) error {
	var r *cluster.Report
	if len(names) > 0 {
		_, r = p.askNode(ctx, node)
	}
	return p.editCordon(ctx, node, func(cordoned []string) []string {
		if len(names) == 0 {
			return nil
		}
		left := slices.Clone(cordoned)
		for _, name := range names {
			// The HCA may have been cordoned by another of its names.
			same := func(entry string) bool {
				return entry == name || len(r.Named(name)) > 0 && slices.Equal(r.Named(entry), r.Named(name))
			}
			if !slices.ContainsFunc(cordoned, same) {
				warn(fmt.Sprintf("%q is not in the cordon.", name))
			}
			left = slices.DeleteFunc(left, same)
		}
		return left
	})
}

// cordonPatch fails with a conflict if the Node has changed, so that no other admin's entry is lost.
type cordonPatch struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion"`
		Annotations     map[string]*string `json:"annotations"`
	} `json:"metadata"`
}

// editCordon changes a Node's annotation, and prints what it is then.
func (p *plugin) editCordon(ctx context.Context, name string, edit func([]string) []string) error {
	nodes := p.reader.Client.CoreV1().Nodes()
	var cordoned []string
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := nodes.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		cordoned = edit(naming.Cordoned(node.Annotations[api.Cordon]))
		var patch cordonPatch
		patch.Metadata.ResourceVersion = node.ResourceVersion
		// A null removes the annotation.
		patch.Metadata.Annotations = map[string]*string{api.Cordon: nil}
		if len(cordoned) > 0 {
			patch.Metadata.Annotations[api.Cordon] = new(strings.Join(cordoned, ","))
		}
		text, err := json.Marshal(patch)
		if err != nil {
			return err
		}
		_, err = nodes.Patch(ctx, name, types.MergePatchType, text, metav1.PatchOptions{})
		return err
	})
	if err != nil {
		return err
	}
	if len(cordoned) == 0 {
		_, err = fmt.Printf("node/%s has no HCA cordoned\n", name)
		return err
	}
	_, err = fmt.Printf("node/%s has cordoned: %s\n", name, strings.Join(cordoned, ", "))
	return err
}
