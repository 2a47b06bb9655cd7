package podevents

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/apiclient"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/podresources"
	"github.com/rdma-shared/rdma-shared-driver/internal/kubeletdir"
)

const requestTimeout = 10 * time.Second

// notice is an Event that has yet to be raised.
type notice struct {
	pod *podresources.Pod
	// uid is empty if it has yet to be looked up.
	uid             string
	reason, message string
	time            time.Time
	// periodStart is in the Event's name, so that a port that goes down again in a later period gets a new Event.
	periodStart int64
}

// key is the same for notices that should make one Event.
func (n notice) key() string {
	return fmt.Sprintln(n.pod.Name, n.pod.Grants, n.uid, n.message, n.periodStart)
}

// outbox writes Events. It does not use client-go's recorder, which needs the typed clients that the legacy plugin
// has no memory for, and which cannot tell that another process has raised the same Event.
type outbox struct {
	client                rest.Interface
	nodeName, kubeletRoot string

	waiting []notice
	// taken has the time of each recent notice, by its key.
	taken map[string]time.Time
}

// add drops a notice that repeats an earlier one.
func (o *outbox) add(n notice) {
	if o.taken == nil {
		o.taken = map[string]time.Time{}
	}
	if _, repeats := o.taken[n.key()]; !repeats {
		o.taken[n.key()] = n.time
		o.waiting = append(o.waiting, n)
	}
}

// flush returns false if notices are left, because the API server does not answer.
func (o *outbox) flush(ctx context.Context) bool {
	maps.DeleteFunc(o.taken, func(_ string, at time.Time) bool { return time.Since(at) > period })
	if len(o.waiting) == 0 {
		return true
	}
	devices := kubeletdir.DeviceHolders(o.kubeletRoot)
	for ; len(o.waiting) > 0; o.waiting = o.waiting[1:] {
		n := o.waiting[0]
		if time.Since(n.time) > retryTimeout {
			continue
		}
		err := o.send(ctx, n, devices)
		if err == nil || apierrors.IsAlreadyExists(err) {
			continue
		}
		if !isFinal(err) {
			klog.FromContext(ctx).V(4).Info("Cannot raise an Event on a pod; trying again", "pod", n.pod.String(), "cause", err)
			return false
		}
		klog.FromContext(ctx).Error(err, "The API server refuses an Event on a pod", "pod", n.pod.String(), "event", n.message)
	}
	o.waiting = nil
	return true
}

// isFinal reports whether the API server would give the same answer again.
func isFinal(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}

func (o *outbox) send(ctx context.Context, n notice, devices map[kubeletdir.Device]string) error {
	ctx, cancel := context.WithTimeout(apiclient.Optional(ctx), requestTimeout)
	defer cancel()
	n.uid = cmp.Or(n.uid, uidByDevices(n.pod, devices))
	if n.uid == "" {
		var err error
		n.uid, err = o.uidByClaim(ctx, n.pod)
		if err != nil && !isFinal(err) {
			return err
		}
	}
	body, err := json.Marshal(o.event(n))
	if err != nil {
		return err
	}
	request := o.client.Post().Namespace(n.pod.Namespace).Resource("events").SetHeader("Content-Type", runtime.ContentTypeJSON)
	return request.Body(body).Do(ctx).Error()
}

// "kubectl describe pod" shows only the Events that have the pod's UID. The kubelet's list lacks it, and the right to
// get pods would show every pod's environment to every node. So it comes from the kubelet's checkpoint, or from a claim.
func uidByDevices(pod *podresources.Pod, devices map[kubeletdir.Device]string) string {
	for resource, ids := range pod.Devices {
		for _, id := range ids {
			if uid := devices[kubeletdir.Device{Resource: resource, ID: id}]; uid != "" {
				return uid
			}
		}
	}
	return ""
}

func (o *outbox) uidByClaim(ctx context.Context, pod *podresources.Pod) (string, error) {
	if len(pod.Claimed) == 0 || pod.Claimed[0].Claim.Name == "" {
		return "", nil
	}
	name := pod.Claimed[0].Claim
	request := o.client.Get().AbsPath("/apis/resource.k8s.io/v1").Namespace(name.Namespace).Resource("resourceclaims").Name(name.Name)
	text, err := request.SetHeader("Accept", runtime.ContentTypeJSON).DoRaw(ctx)
	if err != nil {
		return "", err
	}
	// The legacy plugin has no memory for the types of that API group.
	var claim struct {
		Status struct {
			ReservedFor []struct{ Resource, Name, UID string }
		}
	}
	if err := json.Unmarshal(text, &claim); err != nil {
		return "", err
	}
	for _, consumer := range claim.Status.ReservedFor {
		if consumer.Resource == "pods" && consumer.Name == pod.Name.Name {
			return consumer.UID, nil
		}
	}
	return "", nil
}

// event has a name that follows from the notice. So where two processes of the driver run, as in an upgrade and in
// mode both, the API server takes the Event of only one.
func (o *outbox) event(n notice) *corev1.Event {
	hash := sha256.Sum256(fmt.Appendln(nil, n.pod.Name, n.uid, n.message, n.periodStart))
	// A pod's name can be as long as an Event's, and a part of it must end as a whole name does.
	prefix := strings.TrimRight(fmt.Sprintf("%.200s", n.pod.Name.Name), ".-")
	return &corev1.Event{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Event"},
		ObjectMeta: metav1.ObjectMeta{Namespace: n.pod.Namespace, Name: fmt.Sprintf("%s.%x", prefix, hash[:8])},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: "v1", Kind: "Pod", Namespace: n.pod.Namespace, Name: n.pod.Name.Name, UID: types.UID(n.uid),
		},
		Type:           corev1.EventTypeWarning,
		Reason:         n.reason,
		Message:        fmt.Sprintf("%.1000s", n.message),
		Source:         corev1.EventSource{Component: api.DriverName, Host: o.nodeName},
		FirstTimestamp: metav1.NewTime(n.time),
		LastTimestamp:  metav1.NewTime(n.time),
		Count:          1,
	}
}
