package cluster

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	utilexec "k8s.io/client-go/util/exec"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
	"github.com/rdma-shared/rdma-shared-driver/pkg/config"
)

const (
	// ChartLabel selects the objects of the chart.
	ChartLabel     = "app.kubernetes.io/part-of=rdma-shared-driver"
	componentLabel = "app.kubernetes.io/component"
	releaseLabel   = "app.kubernetes.io/instance"

	// NodesAskedAtOnce bounds the execs in the driver's pods that run at one time.
	NodesAskedAtOnce = 16

	askTimeout = 30 * time.Second
	// maxAnswerBytes has room for the report of a node with hundreds of HCAs and of pools.
	maxAnswerBytes = 64 << 20
	maxErrorBytes  = 64 << 10
)

// Driver is a pod of the driver.
type Driver struct{ *corev1.Pod }

// Plugin is DRA or Legacy.
func (d Driver) Plugin() string { return d.Labels[componentLabel] }

// Release returns the driver's Helm release, as namespace/name.
func (d Driver) Release() string { return d.Namespace + "/" + d.Labels[releaseLabel] }

// Arg returns the value of one of the driver's flags, or "". As for the driver, the last one counts.
func (d Driver) Arg(flag string) (value string) {
	for _, arg := range d.Spec.Containers[0].Args {
		if given, found := strings.CutPrefix(arg, flag+"="); found {
			value = given
		}
	}
	return value
}

// UsesCDI reports whether containers get their shares through a CDI file.
func (d Driver) UsesCDI() bool { return d.Plugin() == DRA || d.Arg("--use-cdi") == "true" }

// IgnoresCordon reports whether the driver is a legacy plugin that does not read its Node.
func (d Driver) IgnoresCordon() bool {
	namesNode := func(arg string) bool { return strings.HasPrefix(arg, "--node-name") }
	return d.Plugin() == Legacy && !slices.ContainsFunc(d.Spec.Containers[0].Args, namesNode)
}

// isTrusted reports whether a pod with the chart's labels counts as the driver. Any tenant can set labels, but
// whoever can make a pod with the host's network and the kubelet's sockets is root on the node already.
func isTrusted(pod *corev1.Pod) bool {
	return pod.Spec.HostNetwork && slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool {
		return volume.HostPath != nil && slices.Contains([]string{"plugins_registry", "device-plugins"}, path.Base(volume.HostPath.Path))
	})
}

func (c *Client) eachDriver(ctx context.Context, fields string, take func(Driver)) error {
	options := metav1.ListOptions{LabelSelector: ChartLabel + "," + componentLabel, FieldSelector: fields}
	return Each(ctx, c.CoreV1().Pods("").List, options, func(pod *corev1.Pod) {
		if isTrusted(pod) {
			take(Driver{pod})
		}
	})
}

// Drivers returns those that run on a node, or on all if that is empty. DRA's come first, and of two in an upgrade the newer.
func (c *Client) Drivers(ctx context.Context, node string) (drivers []Driver, allowed bool, err error) {
	fields := "status.phase=Running"
	if node != "" {
		fields += ",spec.nodeName=" + node
	}
	err = c.eachDriver(ctx, fields, func(d Driver) {
		// A pod whose container keeps crashing has the phase Running too.
		if !slices.ContainsFunc(d.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.Name == "main" && s.State.Running == nil }) {
			drivers = append(drivers, d)
		}
	})
	slices.SortStableFunc(drivers, func(a, b Driver) int {
		return cmp.Or(strings.Compare(a.Plugin(), b.Plugin()), b.CreationTimestamp.Compare(a.CreationTimestamp.Time))
	})
	allowed, err = c.Allowed(err, "list pods"+In(""), "the driver's pods cannot be found")
	return drivers, allowed, err
}

// configMaps returns those that the driver's pods mount, in the order of their namespaces and names.
func (c *Client) configMaps(ctx context.Context) (configMaps []*corev1.ConfigMap, err error) {
	mounted := sets.New[string]()
	err = c.eachDriver(ctx, "", func(d Driver) {
		for _, volume := range d.Spec.Volumes {
			if volume.ConfigMap != nil {
				mounted.Insert(d.Namespace + "/" + volume.ConfigMap.Name)
			}
		}
	})
	if err != nil {
		return nil, err
	}
	for _, key := range sets.List(mounted) {
		namespace, name, _ := strings.Cut(key, "/")
		configMap, err := c.CoreV1().ConfigMaps(namespace).Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return nil, err
		}
		configMaps = append(configMaps, configMap)
	}
	return configMaps, nil
}

// configuredPools returns the pools in the driver's ConfigMaps. Nothing else tells a pool of the legacy plugin from
// the resource of any other device plugin.
func (c *Client) configuredPools(ctx context.Context) (pools []string, err error) {
	configMaps, err := c.configMaps(ctx)
	for _, configMap := range configMaps {
		// The driver itself reports a config that is broken.
		if file, err := config.Parse(configMap.Name, []byte(configMap.Data["config.json"])); err == nil {
			for _, pool := range file.Pools {
				pools = append(pools, pool.Name())
			}
		}
	}
	return pools, err
}

// CheckImage returns the chart's value check.image. It is "" if that is not set, or if the user may not read it.
func (c *Client) CheckImage(ctx context.Context) (string, error) {
	configMaps, err := c.configMaps(ctx)
	for _, configMap := range configMaps {
		if image := configMap.Annotations[api.CheckImage]; image != "" {
			return image, nil
		}
	}
	_, err = c.Allowed(err, "get configmaps"+In(""), "the chart's check.image is not known")
	return "", err
}

// Ask returns an HTTP route of a driver. It runs rdma-probe in the pod, because the API server often cannot reach the
// node's port, and another program could answer there.
func (c *Client) Ask(ctx context.Context, d Driver, route string) (answer []byte, allowed bool, err error) {
	return c.RunInDriver(ctx, d, []string{"/bin/rdma-probe", route}, nil)
}

// RunInDriver returns the output of a command in a driver's pod, also if the command fails. input may be nil.
func (c *Client) RunInDriver(ctx context.Context, d Driver, command []string, input []byte) (output []byte, allowed bool, err error) {
	container := Container{Namespace: d.Namespace, Pod: d.Name, Name: "main"}
	result, err := c.execute(ctx, execution{Container: container, command: command, input: input, timeout: askTimeout, maxBytes: maxAnswerBytes})
	switch {
	case err != nil:
		return nil, false, fmt.Errorf("ask the driver in %s/%s: %w", d.Namespace, d.Name, err)
	case result.err == nil:
		return result.stdout, true, nil
	case errors.As(result.err, new(utilexec.CodeExitError)):
		return result.stdout, false, fmt.Errorf("ask the driver in %s/%s: %w %s", d.Namespace, d.Name, result.err, result.stderr)
	case c.MayNotExec(ctx, d.Namespace, d.Name):
		c.lacks("create pods/exec"+In(d.Namespace), "the driver cannot be asked for its report")
		return nil, false, nil
	default:
		return nil, false, fmt.Errorf("ask the driver in %s/%s: %w", d.Namespace, d.Name, result.err)
	}
}

// Report returns a driver's report, or nil if the user may not ask.
func (c *Client) Report(ctx context.Context, d Driver) (*report.Report, error) {
	text, allowed, err := c.Ask(ctx, d, "/status")
	if !allowed {
		return nil, err
	}
	r, err := report.ParseJSON(text)
	if err != nil {
		return nil, fmt.Errorf("read the report of %s/%s: %w", d.Namespace, d.Name, err)
	}
	return r, nil
}

// AskNode returns a node's drivers, and the report of the first. That is nil if it cannot be had.
func (c *Client) AskNode(ctx context.Context, node string) ([]Driver, *report.Report, error) {
	drivers, _, err := c.Drivers(ctx, node)
	if len(drivers) == 0 {
		return nil, nil, err
	}
	r, err := c.Report(ctx, drivers[0])
	return drivers, r, err
}

// boundedBuffer stops an exec that writes too much. The executor would only log an error of Write, and go on.
type boundedBuffer struct {
	kept  bytes.Buffer
	limit int
	stop  context.CancelCauseFunc
}

func (b *boundedBuffer) Write(data []byte) (int, error) {
	if b.kept.Len()+len(data) > b.limit {
		b.stop(fmt.Errorf("it has sent more than %d bytes", b.limit))
		return len(data), nil
	}
	return b.kept.Write(data)
}
