// Command scheduled-check checks the fabric between the nodes that are due, and writes each one's condition
// RDMAFabricReady. The chart's CronJob runs it. Its exit statuses are those of "kubectl rdma check".
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/scheduled"
)

func main() {
	options := scheduled.Options{Log: log.Default()}
	flags := pflag.NewFlagSet("scheduled-check", pflag.ContinueOnError)
	flags.StringArrayVar(&options.Pools, "pool", nil, "a pool to check, such as rdma/hca; once for each")
	flags.StringVar(&options.Image, "image", "", "an image with sh and perftest")
	flags.StringVar(&options.Namespace, "namespace", "", "where the pods run")
	flags.DurationVar(&options.MaxAge, "max-age", 24*time.Hour, "how long a node that has passed is left alone")
	flags.BoolVar(&options.Cordon, "cordon", false, "cordon the HCAs that have failed, unless they are many")
	kubeconfig := flags.String("kubeconfig", "", "for use outside a cluster")
	err := flags.Parse(os.Args[1:])
	if err == nil {
		err = run(*kubeconfig, options)
	}
	switch {
	case err == nil, errors.Is(err, pflag.ErrHelp):
	case errors.Is(err, scheduled.ErrBadPorts):
		log.Print(err)
		os.Exit(2)
	default:
		log.Fatal(err)
	}
}

func run(kubeconfig string, options scheduled.Options) error {
	if len(options.Pools) == 0 || options.Image == "" || options.Namespace == "" {
		return errors.New("--pool, --image and --namespace are required")
	}
	// With no file, this takes the pod's own account.
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(&clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}, &clientcmd.ConfigOverrides{})
	config, err := loader.ClientConfig()
	if err != nil {
		return err
	}
	client, err := cluster.NewClient(cluster.ForLargeLists(config))
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return scheduled.Run(ctx, client, options)
}
