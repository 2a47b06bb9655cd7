// Package daemon is what the two binaries share: flags, inspect, and running a list of components.
package daemon

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/apiclient"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/metrics"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/writer"
	"github.com/rdma-shared/rdma-shared-driver/internal/hook/install"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
)

// version is set by the linker, in the builds of make.
var version string

// defaultConfigFile is where the original plugin looks, and where the chart mounts the config.
const defaultConfigFile = "/k8s-rdma-shared-dev-plugin/config.json"

// Command is one of the binaries. Set the two functions, and call Main once.
type Command struct {
	Flags *flag.FlagSet
	// NewPlanner is called to inspect, and NewParts to serve. Both come after the flags are parsed.
	NewPlanner func() (Planner, error)
	NewParts   func(calls *metrics.Metrics) (Parts, error)

	// DefaultAccess is that of a pool which names none.
	DefaultAccess api.Access

	// These hold the values of the flags.
	HostRoot, KubeletRoot, CDIDir string
	NodeName                      string
	ShowVersion                   bool

	configFile, kubeconfig   string
	release                  string
	httpAddress, probeSocket string
	logLevel, logFormat      string
	nriSocket, hookDir       string
	setLinksUp, podMetrics   bool
}

// NewCommand returns a command with the flags that both binaries have.
func NewCommand(name string, setLinksUp bool) *Command {
	c := &Command{Flags: flag.NewFlagSet(name, flag.ContinueOnError), DefaultAccess: api.AccessVerbs}
	// With this default, inspect needs no arguments in the chart's pods.
	hostRoot := "/"
	if _, err := os.Stat("/host/sys/class"); err == nil {
		hostRoot = "/host"
	}
	c.Flags.StringVar(&c.configFile, "config-file", defaultConfigFile, "the pools, as JSON or YAML")
	c.Flags.StringVar(&c.HostRoot, "host-root", hostRoot, "the directory that holds the host's sys and dev, or an archive from inspect --capture")
	c.Flags.StringVar(&c.KubeletRoot, "kubelet-root-dir", "/var/lib/kubelet", "the kubelet's root directory")
	c.Flags.StringVar(&c.CDIDir, "cdi-dir", "/var/run/cdi", "where the container runtime looks for CDI specs")
	c.Flags.StringVar(&c.NodeName, "node-name", "", "the name of this node, whose labels and cordon decide on the pools; kubelet-plugin requires it")
	c.Flags.StringVar(&c.kubeconfig, "kubeconfig", "", "a kubeconfig file; without one, the pod's service account is used")
	c.Flags.BoolVar(&c.setLinksUp, "set-links-up", setLinksUp, "set the netdev of each HCA up, once, when it joins a pool")
	c.Flags.StringVar(&c.httpAddress, "http-address", "", "serve /metrics, /healthz and /readyz here, such as :9400")
	c.Flags.BoolVar(&c.podMetrics, "pod-metrics", false, "add metrics that name pods: their shares and, with --nri-socket, their handles and objects")
	c.Flags.StringVar(&c.probeSocket, "probe-socket", "", "serve those routes and /status on this Unix socket, for rdma-probe")
	c.Flags.StringVar(&c.nriSocket, "nri-socket", "", "give containers their pool's memlock and podLimits through the runtime's NRI socket, such as /var/run/nri/nri.sock")
	c.Flags.StringVar(&c.hookDir, "hook-dir", "", "copy rdma-hook to this directory, which has the same path on the host, and name it in the CDI devices")
	c.Flags.StringVar(&c.release, "release", "", "the name of this installation; while one of another name serves the node, this one stands by")
	c.Flags.StringVar(&c.logLevel, "log-level", "info", "error, warn, info, debug, or a klog verbosity")
	c.Flags.StringVar(&c.logFormat, "log-format", "text", "text or json")
	c.Flags.BoolVar(&c.ShowVersion, "version", false, "print the version")
	c.Flags.Usage = func() {
		fmt.Fprintf(c.Flags.Output(), "Usage:\n  %[1]s [flags]\n    \tserve the pools\n  %[1]s inspect [-o json] [--node-labels a=b,c=d] [--capture FILE] [flags]\n"+
			"    \tshow the HCAs, the pools and their problems\nFlags:\n", name)
		c.Flags.PrintDefaults()
	}
	return c
}

// Process returns what this process tells others of itself.
func (c *Command) Process() writer.Process {
	return writer.Process{Release: c.release, HTTPAddress: c.httpAddress}
}

// Connect returns a client of the API server, which has made no request yet.
func (c *Command) Connect(nodeName string) (*apiclient.Client, error) {
	return apiclient.New(c.kubeconfig, nodeName, Version())
}

// HookInstaller returns what keeps the hook on the host, or nil if no hook is wanted.
func (c *Command) HookInstaller() (*install.Installer, error) {
	if c.hookDir == "" {
		return nil, nil
	}
	if !filepath.IsAbs(c.hookDir) {
		return nil, fmt.Errorf("--hook-dir: %q is relative; give the directory's whole path on the host", c.hookDir)
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	return install.NewInstaller(filepath.Dir(self), c.hookDir, c.HostRoot), nil
}

// Main runs the command and returns its exit status.
func (c *Command) Main(args []string) int {
	err := c.run(args)
	switch {
	case err == nil, errors.Is(err, flag.ErrHelp):
		return 0
	case errors.Is(err, errPoolWithheld):
		return 2
	default:
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
}

func (c *Command) run(args []string) error {
	if err := c.Flags.Parse(args); err != nil {
		return err
	}
	var inspecting *inspection
	if c.Flags.Arg(0) == "inspect" {
		inspecting = newInspection(c.Flags)
		if err := c.Flags.Parse(c.Flags.Args()[1:]); err != nil {
			return err
		}
	}
	if c.Flags.NArg() > 0 {
		return fmt.Errorf("unknown argument %q; the only subcommand is inspect, and a flag's true or false follows an =", c.Flags.Arg(0))
	}
	if c.ShowVersion {
		_, err := fmt.Println(c.Flags.Name(), Version())
		return err
	}
	if err := makeAbsolute(&c.KubeletRoot, &c.HostRoot, &c.CDIDir); err != nil {
		return err
	}
	cleanUp, err := c.openHostRoot()
	defer cleanUp()
	if err != nil {
		return fmt.Errorf("--host-root: %w; name a directory that holds sys and dev, or an archive from inspect --capture", err)
	}
	if inspecting != nil {
		return inspecting.run(c)
	}
	logger, err := c.logger()
	if err != nil {
		return err
	}
	klog.SetLoggerWithOptions(logger, klog.ContextualLogger(true))
	return c.serve(klog.NewContext(context.Background(), logger))
}

func makeAbsolute(paths ...*string) error {
	for _, path := range paths {
		absolute, err := filepath.Abs(*path)
		if err != nil {
			return err
		}
		*path = absolute
	}
	return nil
}

// openHostRoot makes HostRoot a directory, by unpacking it if it is an archive. Call cleanUp also after an error.
func (c *Command) openHostRoot() (cleanUp func(), err error) {
	nothing := func() {}
	info, err := os.Stat(c.HostRoot)
	if err != nil || info.IsDir() {
		return nothing, err
	}
	archive, err := os.Open(c.HostRoot)
	if err != nil {
		return nothing, err
	}
	defer archive.Close()
	dir, err := os.MkdirTemp("", "rdma-host-")
	if err != nil {
		return nothing, err
	}
	c.HostRoot = dir
	return func() { os.RemoveAll(dir) }, host.Replay(archive, dir)
}

func (c *Command) logger() (klog.Logger, error) {
	var level slog.Level
	if verbosity, err := strconv.Atoi(c.logLevel); err == nil {
		level = slog.Level(-verbosity)
	} else if level.UnmarshalText([]byte(c.logLevel)) != nil {
		return klog.Logger{}, fmt.Errorf("--log-level: unknown level %q; use error, warn, info, debug or a number", c.logLevel)
	}
	options := &slog.HandlerOptions{Level: level}
	switch c.logFormat {
	case "text":
		return logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, options)), nil
	case "json":
		return logr.FromSlogHandler(slog.NewJSONHandler(os.Stderr, options)), nil
	default:
		return klog.Logger{}, fmt.Errorf("--log-format: unknown format %q; use text or json", c.logFormat)
	}
}

// Version returns the version that make has set, or else the one that "go install" recorded.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}
