// Package node follows this node's Node object, with one watch for all parts of the driver that need it.
package node

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/rdma-shared/rdma-shared-driver/internal/fabricready"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

const (
	getTimeout = 10 * time.Second
	// watchTime is how long one watch lasts. The API server checks a token only when a request starts, so this
	// is also how soon a token or a right that was taken away is noticed.
	watchTime = time.Minute
	// outageGracePeriod is how long reads must fail before that is a problem. A restart of the API server is shorter.
	outageGracePeriod = time.Minute
)

// retry also paces the polling that is left when the driver may get its Node, but not watch it.
var retry = wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Jitter: 0.1, Steps: 10, Cap: 4 * time.Second}

// Status is what is known of the Node.
type Status struct {
	// Node has only the UID, the labels, the annotations, the pod networks, what is allocatable and the check's condition.
	// It is nil before the API server has answered, and while there is no such Node. During an outage it stays as it was last seen.
	Node *corev1.Node
	// Services come with the Node. They are read as often as a watch of it begins.
	Services Services
	// Missing is set while the API server says that there is no such Node.
	Missing bool
	// Failure says why the last read failed, or is "".
	Failure string
	// LongFailure is set once reads have failed for outageGracePeriod. It keeps its words until one succeeds.
	LongFailure string
}

// Source follows one Node. Set the exported fields, then call Run once.
// It is no informer, since that needs the right to list Nodes, and does not tell how old its copy is.
type Source struct {
	Name string
	// Client is for the core API group.
	Client rest.Interface

	status watch.Value[Status]
	// services belongs to Run, and is nil until that has asked for them.
	services *Services
}

// Follow returns what is known now, and a channel that is closed when that has changed.
func (s *Source) Follow() (Status, <-chan struct{}) { return s.status.Follow() }

// UID returns that of the Node, or "" while none is known. The channel is that of Follow.
func (s *Source) UID() (types.UID, <-chan struct{}) {
	status, changed := s.Follow()
	if status.Node == nil {
		return "", changed
	}
	return status.Node.UID, changed
}

// Ready fails until the API server has answered. In a later outage the driver goes on with the Node as it last saw it.
func (s *Source) Ready() error {
	status := s.status.Get()
	switch {
	case status.Node != nil || status.Missing:
		return nil
	case status.Failure != "":
		return errors.New("the Node cannot be read: " + status.Failure)
	default:
		return errors.New("the Node has not been read yet")
	}
}

// Problems returns a problem while there is no such Node, or it has long been unreadable.
func (s *Source) Problems() []problem.Problem {
	status := s.status.Get()
	switch {
	case status.LongFailure != "":
		return []problem.Problem{{
			Reason:  problem.NodeUnreadable,
			Message: "the Node has been unreadable for over a minute, so a new cordon or label has no effect: " + status.LongFailure,
			Remedy:  "check the API server, and the way to it from this node",
		}}
	case status.Missing:
		return []problem.Problem{{
			Reason:  problem.NodeMissing,
			Message: fmt.Sprintf("there is no Node %q", s.Name),
			Remedy:  "check --node-name; if the Node was deleted, restart the kubelet, which registers it again",
		}}
	default:
		return nil
	}
}

// Read gets the Node once. It does not need Run.
func (s *Source) Read(ctx context.Context) (*corev1.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, getTimeout)
	defer cancel()
	node := &corev1.Node{}
	// client-go's own retries would hide the cause of a failure until the deadline.
	err := s.Client.Get().Resource("nodes").Name(s.Name).MaxRetries(0).Do(ctx).Into(node)
	return node, err
}

// Run follows the Node until ctx ends. It waits out any failure.
func (s *Source) Run(ctx context.Context) error {
	delay := retry.DelayWithReset(clock.RealClock{}, watchTime/2)
	var outage problem.Lasting
	for {
		// A read comes before each watch, because a watch says nothing about a Node that does not exist.
		err := s.refresh(ctx)
		outage.Note(err)
		if err == nil {
			err = s.watch(ctx)
		} else {
			s.setFailure(err, outage.For(outageGracePeriod) != nil)
		}
		if err != nil {
			klog.FromContext(ctx).V(4).Info("Cannot follow the Node; trying again", "cause", err)
		}
		if !watch.Sleep(ctx, delay()) {
			return nil
		}
	}
}

func (s *Source) refresh(ctx context.Context) error {
	node, err := s.Read(ctx)
	switch {
	case err == nil:
		s.refreshServices(ctx)
		s.setNode(node)
	case apierrors.IsNotFound(err):
		// The watch that follows may bring the Node.
		s.refreshServices(ctx)
		s.set(Status{Missing: true})
	default:
		return err
	}
	return nil
}

// watch names no resource version, so the API server starts with the Node as it is now.
func (s *Source) watch(ctx context.Context) error {
	// The server ends the watch. The deadline is for a connection that has died without a word.
	ctx, cancel := context.WithTimeout(ctx, watchTime+getTimeout)
	defer cancel()
	options := &metav1.ListOptions{
		Watch:          true,
		FieldSelector:  fields.OneTermEqualSelector("metadata.name", s.Name).String(),
		TimeoutSeconds: new(int64(watchTime.Seconds())),
	}
	watcher, err := s.Client.Get().Resource("nodes").SpecificallyVersionedParams(options, metav1.ParameterCodec, metav1.SchemeGroupVersion).Watch(ctx)
	if err != nil {
		return err
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		node, isNode := event.Object.(*corev1.Node)
		switch {
		case !isNode:
			return apierrors.FromObject(event.Object)
		case event.Type == apiwatch.Deleted:
			s.set(Status{Missing: true})
		default:
			s.setNode(node)
		}
	}
	return nil
}

// setNode drops what the driver does not use, so that the kubelet's heartbeats do not count as changes.
func (s *Source) setNode(node *corev1.Node) {
	s.set(Status{Services: *s.services, Node: &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{UID: node.UID, Labels: node.Labels, Annotations: node.Annotations},
		Spec:       corev1.NodeSpec{PodCIDRs: node.Spec.PodCIDRs},
		Status:     corev1.NodeStatus{Allocatable: node.Status.Allocatable, Conditions: fabricready.Only(node.Status.Conditions)},
	}})
}

func (s *Source) setFailure(err error, isLong bool) {
	next := s.status.Get()
	next.Failure = err.Error()
	if isLong && next.LongFailure == "" {
		next.LongFailure = next.Failure
	}
	s.set(next)
}

func (s *Source) set(next Status) {
	if !reflect.DeepEqual(next, s.status.Get()) {
		s.status.Set(next)
	}
}
