// Command kubectl-rdma is a plugin for kubectl. It shows who uses the RDMA pools, and why a pod waits for one.
package main

import (
	"context"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // The auth providers that kubectl has, such as oidc.

	"github.com/rdma-shared/rdma-shared-driver/internal/cli"
)

// version is set by the linker, in the builds of make.
var version string

func main() {
	// The process lives for a moment, and starts with a small heap. Go would spend much of that moment collecting.
	debug.SetGCPercent(400)
	debug.SetMemoryLimit(200 << 20)
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		version = info.Main.Version
	}
	root := cli.NewCmdRDMA(version, genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr})
	// kubectl completes a plugin's arguments by running a program of this name, which can be a link to the plugin.
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl_complete-") {
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, os.Args[1:]...))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := root.ExecuteContext(ctx)
	stop()
	os.Exit(cli.ExitStatus(err))
}
