// Package nodeevents raises the report's problems as Events on the Node.
package nodeevents

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/daemon"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/node"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/writer"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// Component raises a Warning when a problem with the effect Event begins.
func Component(client kubernetes.Interface, source *node.Source, election *writer.Election) daemon.Component {
	broadcaster := record.NewBroadcaster(record.WithCorrelatorOptions(record.CorrelatorOptions{
		// By default an object gets one Event in five minutes after a burst, and a flapping link would silence the rest.
		SpamKeyFunc: func(event *corev1.Event) string { return event.Message },
	}))
	broadcaster.StartRecordingToSink(&coreclient.EventSinkImpl{Interface: client.CoreV1().Events("")})
	recorder := broadcaster.NewRecorder(runtime.NewScheme(), corev1.EventSource{Component: api.DriverName, Host: source.Name})
	// Like the kubelet's, these Events have the node's name as its UID, which is what kubectl looks for.
	subject := &corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: source.Name, UID: types.UID(source.Name)}

	var raised problem.Set
	return daemon.Component{Show: func(_ context.Context, latest *report.Report) {
		// The recorder drops an Event that the API server does not take, and the problem would not begin again.
		// So nothing is raised before the API server has answered. Any answer brings a new report.
		_, refused := problem.Find(latest.Problems, problem.AccessRefused)
		if source.Ready() != nil && !refused {
			return
		}
		for _, p := range raised.Replace(needingEvents(election.IsWriter(), latest.Problems)) {
			recorder.Eventf(subject, corev1.EventTypeWarning, p.Reason, "%.1000s", p)
		}
	}}
}

// needingEvents returns the problems that should have an Event. Only the writer speaks of the node's pools.
func needingEvents(writes bool, problems []problem.Problem) []problem.Problem {
	return slices.DeleteFunc(slices.Clone(problems), func(p problem.Problem) bool {
		ofThisProcess := p.Reason == problem.SecondRelease
		return !p.Has(problem.Event) || !writes && !ofThisProcess
	})
}
