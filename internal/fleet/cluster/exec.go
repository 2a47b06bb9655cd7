package cluster

import (
	"bytes"
	"context"
	"errors"
	"io"
	"regexp"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	utilexec "k8s.io/client-go/util/exec"
	"k8s.io/klog/v2"
	"k8s.io/kubectl/pkg/cmd/exec"
)

// Container names one in a pod.
type Container struct{ Namespace, Pod, Name string }

// execution is a command to run in a container.
type execution struct {
	Container
	command []string
	// input may be nil.
	input    []byte
	timeout  time.Duration
	maxBytes int
}

// execResult is what an execution has printed. err is nil if the command has succeeded.
type execResult struct {
	stdout, stderr []byte
	err            error
}

// execute fails if it has had to stop waiting: ctx has ended, or the command has taken too long or printed too much.
// It tries again where the command may not have run.
func (c *Client) execute(ctx context.Context, e execution) (result execResult, err error) {
	// The last failure is in result.
	_ = retryIf(ctx, mayNotHaveRun, func() error {
		result, err = c.executeOnce(ctx, e)
		return result.err
	})
	return result, err
}

// lastingFailure matches what no second try would change. The error of an exec is mostly only text.
var lastingFailure = regexp.MustCompile(`(?i)forbidden|unauthorized|not found|denied`)

func mayNotHaveRun(err error) bool {
	return !errors.As(err, new(utilexec.CodeExitError)) && !lastingFailure.MatchString(err.Error())
}

func (c *Client) executeOnce(ctx context.Context, e execution) (execResult, error) {
	// The executor logs each stream that Ctrl-C breaks off. A logger with no sink drops that.
	running, stop := context.WithCancelCause(klog.NewContext(ctx, klog.Logger{}))
	defer stop(nil)
	running, cancel := context.WithTimeout(running, e.timeout)
	defer cancel()
	stdout := &boundedBuffer{limit: e.maxBytes, stop: stop}
	stderr := &boundedBuffer{limit: maxErrorBytes, stop: stop}
	var stdin io.Reader
	if e.input != nil {
		stdin = bytes.NewReader(e.input)
	}
	options := &corev1.PodExecOptions{Container: e.Name, Command: e.command, Stdin: stdin != nil, Stdout: true, Stderr: true}
	url := c.CoreV1().RESTClient().Post().Namespace(e.Namespace).Resource("pods").Name(e.Pod).
		SubResource("exec").VersionedParams(options, scheme.ParameterCodec).URL()
	err := new(exec.DefaultRemoteExecutor).ExecuteWithContext(running, url, c.Config, stdin, stdout, stderr, false, nil)
	if running.Err() != nil {
		return execResult{}, context.Cause(running)
	}
	return execResult{stdout: stdout.kept.Bytes(), stderr: bytes.TrimSpace(stderr.kept.Bytes()), err: err}, nil
}
