package cli

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cmdutil "k8s.io/kubectl/pkg/cmd/util"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
)

// completionTimeout keeps a shell from hanging on a cluster that is away.
const completionTimeout = 5 * time.Second

// words returns what may stand in one place of a command line. A shell can show no error, so a read that fails gives
// no words. They come from the API server's objects alone: a key press must not run a command in a pod.
type words func(ctx context.Context, o *common) []string

// completion takes the words for each argument in turn. The last are also for all further ones.
func completion(f cmdutil.Factory, byPosition ...words) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		var o common
		find := byPosition[min(len(args), len(byPosition)-1)]
		if find == nil || o.Complete(f, args) != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, cancel := context.WithTimeout(command.Context(), completionTimeout)
		defer cancel()
		found := slices.DeleteFunc(find(ctx, &o), func(word string) bool {
			return word == "" || !strings.HasPrefix(word, typed) || slices.Contains(args, word)
		})
		return slices.Compact(slices.Sorted(slices.Values(found))), cobra.ShellCompDirectiveNoFileComp
	}
}

func completeFlag(command *cobra.Command, flag string, complete cobra.CompletionFunc) {
	cmdutil.CheckErr(command.RegisterFlagCompletionFunc(flag, complete))
}

func contexts(f cmdutil.Factory) words {
	return func(context.Context, *common) []string {
		config, _ := f.ToRawKubeConfigLoader().RawConfig()
		return slices.Collect(maps.Keys(config.Contexts))
	}
}

func namespaces(ctx context.Context, o *common) (names []string) {
	_ = cluster.Each(ctx, o.client.CoreV1().Namespaces().List, metav1.ListOptions{}, func(n *corev1.Namespace) { names = append(names, n.Name) })
	return names
}

func nodes(ctx context.Context, o *common) (names []string) {
	_ = cluster.Each(ctx, o.client.CoreV1().Nodes().List, metav1.ListOptions{}, func(node *corev1.Node) { names = append(names, node.Name) })
	return names
}

func pendingPods(ctx context.Context, o *common) (names []string) {
	pending := metav1.ListOptions{FieldSelector: "status.phase=Pending"}
	_ = cluster.Each(ctx, o.client.CoreV1().Pods(o.namespace).List, pending, func(pod *corev1.Pod) { names = append(names, pod.Name) })
	return names
}

// inView returns words that are found among the offers.
func inView(find func(v *cluster.View, args []string) []string) words {
	return func(ctx context.Context, o *common) []string {
		view, err := o.client.Read(ctx, cluster.Scope{NoHolders: true})
		if err != nil {
			return nil
		}
		return find(view, o.args)
	}
}

func pools(v *cluster.View, _ []string) []string { return v.Pools() }

func cordonedHCAs(v *cluster.View, args []string) []string { return v.Cordon(nodeName(args[0])) }

// publishedHCAs returns those that the slices name, which is where a device has just one.
func publishedHCAs(v *cluster.View, args []string) (names []string) {
	for _, offer := range v.Offers {
		for _, device := range offer.Devices {
			if offer.Node == nodeName(args[0]) {
				names = append(names, device.HCA)
			}
		}
	}
	return names
}
