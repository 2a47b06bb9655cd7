package daemon

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/internal/agent/apiclient"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/cgroups"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/links"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/loop"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/metrics"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/nri"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/podevents"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/podlimits"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/podresources"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/usage"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/writer"
	"github.com/rdma-shared/rdma-shared-driver/internal/hook/install"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
)

// stopTimeout bounds the wait at exit for a call or a read of sysfs that hangs.
const stopTimeout = 3 * time.Second

// Parts are what one binary adds to the components that both have.
type Parts struct {
	Frontend Frontend
	// Election is nil if the front end writes nothing that another process could write too.
	Election *writer.Election
	// Hook is nil if the front end names no hook in its CDI devices.
	Hook *install.Installer
	// API is nil if the binary does not read its Node.
	API *apiclient.Client
	// Count says which of the front end's shares pods hold.
	Count usage.Counter
	// Components come after the front end.
	Components []Component
}

func (c *Command) serve(ctx context.Context) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT)
	defer stop()
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)

	calls := metrics.New()
	parts, err := c.NewParts(calls)
	if err != nil {
		return err
	}
	d := &daemon{frontend: parts.Frontend, election: parts.Election}
	d.loop = &loop.Loop{ConfigFile: c.configFile, HostRoot: c.HostRoot, DefaultAccess: c.DefaultAccess, Reload: reload, Apply: d.apply}
	if parts.API != nil {
		d.loop.Node = parts.API.Node
	}
	d.components = c.components(d, parts, calls)

	tasks := []func(context.Context) error{d.loop.Run, d.run}
	for _, component := range d.components {
		if component.Run != nil {
			tasks = append(tasks, component.Run)
		}
		if component.Poll != nil {
			tasks = append(tasks, atEachPoll(component.Poll))
		}
	}
	klog.FromContext(ctx).Info("Starting", "version", Version(), "config", c.configFile, "hostRoot", c.HostRoot)
	return runAll(ctx, tasks)
}

// components is the list of all that runs.
func (c *Command) components(d *daemon, parts Parts, calls *metrics.Metrics) []Component {
	list := []Component{
		{Show: new(report.Log).Show},
		{Poll: checkMounts(c.sharedDirs())},
	}
	if parts.Election != nil {
		list = append(list, Component{Run: parts.Election.Run, Problems: ProblemsOf(d.election.Problems)})
	}
	if c.setLinksUp {
		raiser := links.NewRaiser(c.HostRoot)
		list = append(list, Component{Apply: raiser.Apply, Poll: raiser.Poll, Problems: ProblemsOf(raiser.Problems)})
	}
	list = append(list, c.podComponents(parts)...)
	front := parts.Frontend
	list = append(list, Component{Apply: front.Apply, Run: front.Run, Ready: front.Ready, Problems: front.Problems, Metrics: calls})
	if api := parts.API; api != nil {
		list = append(list, Component{Run: api.Node.Run, Ready: api.Node.Ready, Problems: ProblemsOf(api.Node.Problems)})
		list = append(list, Component{Poll: api.Monitor.Poll, Problems: ProblemsOf(api.Monitor.Problems)})
	}
	list = append(list, parts.Components...)

	scrape := d.metricsHandler(c.Flags.Name(), list)
	if c.probeSocket != "" {
		list = append(list, Component{Run: serveProbes(c.probeSocket, d.privateRoutes(scrape))})
	}
	if c.httpAddress != "" {
		port := &hostPort{address: c.httpAddress, routes: d.publicRoutes(scrape), election: d.election}
		list = append(list, Component{Run: port.run, Problems: ProblemsOf(port.problems.Get)})
	}
	return list
}

// podComponents are those that deal with single pods. They come before the front end, which lets pods in.
func (c *Command) podComponents(parts Parts) []Component {
	kubelet := podresources.NewKubelet(c.KubeletRoot)
	limiter := podlimits.New(cgroups.Below(c.HostRoot), kubelet, c.nriSocket != "")
	use := &usage.Collector{Kubelet: kubelet, Count: parts.Count}
	if c.podMetrics {
		use.Cgroups = limiter.Cgroups
	}
	list := []Component{
		{Apply: limiter.Apply, Run: limiter.Run, Problems: ProblemsOf(limiter.Problems)},
		{Apply: use.Apply, Metrics: use},
	}
	if api := parts.API; api != nil {
		notifier := podevents.New(api.Node.Client, api.Node.Name, c.KubeletRoot, kubelet)
		list = append(list, Component{Apply: notifier.Apply, Run: notifier.Run, Show: notifier.Show})
	}
	if c.nriSocket != "" {
		plugin := nri.New(c.nriSocket, kubelet, limiter, parts.Hook)
		list = append(list, Component{Apply: plugin.Apply, Run: plugin.Run, Problems: plugin.Problems})
	}
	return list
}

func atEachPoll(poll func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		for {
			select {
			case <-ctx.Done():
				return nil
			case <-watch.Poll():
			}
			if err := poll(ctx); err != nil {
				return err
			}
		}
	}
}

// runAll runs tasks until ctx ends or one of them fails, and returns the first error.
func runAll(ctx context.Context, tasks []func(context.Context) error) error {
	group, running := errgroup.WithContext(ctx)
	for _, task := range tasks {
		group.Go(func() error { return task(running) })
	}
	stopped := make(chan error, 1)
	go func() { stopped <- group.Wait() }()
	<-running.Done()
	select {
	case err := <-stopped:
		return err
	case <-time.After(stopTimeout):
	}
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(running)
}
