package podevents

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes/scheme"
	restfake "k8s.io/client-go/rest/fake"

	"github.com/rdma-shared/rdma-shared-driver/internal/agent/podresources"
	"github.com/rdma-shared/rdma-shared-driver/internal/report"
	"github.com/rdma-shared/rdma-shared-driver/pkg/config"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

const pools = `configList:
  - {resourceName: both, rdmaHcaMax: 9}
  - {resourceName: second, rdmaHcaMax: 9, devices: [ib1]}
  - {resourceName: each, rdmaHcaMax: 9, perHCA: true}`

// node plays the kubelet and the API server for some Notifiers, on a fake clock.
type node struct {
	t         *testing.T
	made      *fakehost.Host
	root      string
	notifiers []*Notifier
	cordon    string
	flaps     int
	state     *pool.State
	// countsLinkAlone says whether flaps is the adapter's own count.
	countsLinkAlone bool

	mu                   sync.Mutex
	pods                 []*podresources.Pod
	events               []corev1.Event
	kubeletDown, apiDown bool
	calls                int
}

func withNode(t *testing.T, test func(*node)) {
	synctest.Test(t, func(t *testing.T) {
		n := &node{t: t, made: fakehost.IB(t, 2), root: t.TempDir()}
		h.Must(t, os.Mkdir(n.root+"/device-plugins", 0o755))
		test(n)
	})
}

func (n *node) startDriver() {
	client := &restfake.RESTClient{Client: restfake.CreateHTTPClient(n.serve), NegotiatedSerializer: scheme.Codecs.WithoutConversion()}
	notifier := New(client, "node-1", n.root, nil)
	notifier.list = n.list
	n.notifiers = append(n.notifiers, notifier)
	go func() { _ = notifier.Run(n.t.Context()) }()
	n.apply()
}

func (n *node) list(context.Context) ([]*podresources.Pod, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.calls++
	if n.kubeletDown {
		return nil, errors.New("it does not answer")
	}
	return slices.Clone(n.pods), nil
}

func (n *node) serve(request *http.Request) (*http.Response, error) {
	code, body := n.answer(request)
	return &http.Response{StatusCode: code, Body: io.NopCloser(strings.NewReader(body))}, nil
}

func (n *node) answer(request *http.Request) (code int, body string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.calls++
	if n.apiDown {
		return http.StatusServiceUnavailable, ""
	}
	if request.URL.Path == "/apis/resource.k8s.io/v1/namespaces/team/resourceclaims/shared" {
		return http.StatusOK, `{"status": {"reservedFor": [
			{"resource": "pods", "name": "other", "uid": "wrong"}, {"resource": "pods", "name": "claim", "uid": "from-claim"}]}}`
	}
	var event corev1.Event
	if request.URL.Path != "/namespaces/team/events" || json.NewDecoder(request.Body).Decode(&event) != nil {
		return http.StatusNotFound, ""
	}
	if len(validation.IsDNS1123Subdomain(event.Name)) > 0 {
		return http.StatusUnprocessableEntity, ""
	}
	if slices.ContainsFunc(n.events, func(e corev1.Event) bool { return e.Name == event.Name }) {
		return http.StatusConflict, ""
	}
	n.events = append(n.events, event)
	return http.StatusCreated, ""
}

func (n *node) locked(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
}

// apply hands the host as it is to the Notifiers, and gives them time.
func (n *node) apply() {
	file, err := config.Parse("c", []byte(pools))
	h.Must(n.t, err)
	scanned := host.Scan(n.made.Root)
	scanned.HCAs[0].Ports[0].Flaps = n.flaps
	scanned.HCAs[0].CountsLinkAlone = n.countsLinkAlone
	n.state = pool.Resolve(file.Config, scanned, &pool.Node{Cordon: n.cordon})
	for _, notifier := range n.notifiers {
		h.Must(n.t, notifier.Apply(n.t.Context(), n.state))
	}
	time.Sleep(2 * pause)
}

// setState sets the state of mlx5_0.
func (n *node) setState(state string) {
	n.made.SetState("mlx5_0", state)
	n.apply()
}

func (n *node) run(name string, grants podresources.Grants) {
	n.locked(func() {
		n.pods = slices.DeleteFunc(n.pods, func(pod *podresources.Pod) bool { return pod.Name.Name == name })
		n.pods = append(n.pods, &podresources.Pod{Name: podresources.Name{Namespace: "team", Name: name}, Grants: grants})
	})
}

func limits(pool, id string) podresources.Grants {
	return podresources.Grants{Devices: map[string][]string{"rdma/" + pool: {id}}}
}

func (n *node) claimOn(hca int) podresources.Grants {
	claim := podresources.Name{Namespace: "team", Name: "shared"}
	return podresources.Grants{Claimed: []podresources.Claimed{{Claim: claim, PoolID: n.state.Pools[2].ID(), Device: n.state.Host.HCAs[hca].ID}}}
}

// wantEvents takes "pod:UID" for each Event.
func (n *node) wantEvents(want ...string) {
	n.t.Helper()
	var got []string
	n.locked(func() {
		for _, event := range n.events {
			got = append(got, fmt.Sprint(event.InvolvedObject.Name, ":", event.InvolvedObject.UID))
		}
	})
	slices.Sort(got)
	h.Equal(n.t, "Events", want, got)
}

func TestOnlyTheHoldersOfAPortAreTold(t *testing.T) {
	withNode(t, func(n *node) {
		const checkpoint = `{"Data": {"PodDeviceEntries": [
			{"PodUID": "wrong", "ResourceName": "rdma/second", "DeviceIDs": {"-1": ["7"]}},
			{"PodUID": "from-checkpoint", "ResourceName": "rdma/both", "DeviceIDs": {"-1": ["7"]}}]}}`
		h.Must(t, os.WriteFile(n.root+"/device-plugins/kubelet_internal_checkpoint", []byte(checkpoint), 0o600))
		n.startDriver()
		n.run("limits", limits("both", "7"))
		n.run("other-pool", limits("second", "7"))
		n.run("claim", n.claimOn(0))
		n.run("other-hca", n.claimOn(1))
		n.run("no-share", podresources.Grants{})
		n.setState(fakehost.Down)
		n.wantEvents("claim:from-claim", "limits:from-checkpoint")
		n.locked(func() {
			event := n.events[0]
			h.Contains(t, event.Type+" "+event.Reason+" "+event.Message, "Warning RDMAPortDown port 1 of mlx5_0, which this pod holds, went down")
		})
	})
}

func TestAPodHoldsACordonedHCAOnlyIfItStartedBefore(t *testing.T) {
	withNode(t, func(n *node) {
		n.startDriver()
		n.run("before", limits("both", "1"))
		n.run("made-again", limits("both", "2"))
		n.cordon = "mlx5_0"
		n.apply()
		n.run("after", limits("both", "3"))
		n.run("made-again", limits("both", "4"))
		n.setState(fakehost.Down)
		n.wantEvents("before:")
	})
}

func TestACordonThatIsOlderThanTheDriver(t *testing.T) {
	withNode(t, func(n *node) {
		n.run("before", limits("both", "1"))
		n.cordon = "mlx5_0"
		n.startDriver()
		n.run("after", limits("both", "2"))
		n.setState(fakehost.Down)
		n.wantEvents("before:")
	})
}

func TestWhatCountsAsGoingDown(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*node)
		told   bool
	}{
		"a flap between two polls": {func(n *node) { n.flaps++ }, true},
		"a lost subnet manager":    {func(n *node) { n.made.SetState("mlx5_0", fakehost.Init) }, true},
		"an HCA that goes":         {func(n *node) { n.made.Remove("mlx5_0") }, true},
		"an unreadable state":      {func(n *node) { n.made.SetState("mlx5_0", "") }, false},
		"a cordon":                 {func(n *node) { n.cordon = "mlx5_0" }, false},
	} {
		withNode(t, func(n *node) {
			n.startDriver()
			n.run(strings.Repeat("a", 199)+"."+strings.Repeat("b", 53), limits("both", "1"))
			test.change(n)
			n.apply()
			n.locked(func() { h.Equal(t, name, test.told, len(n.events) == 1) })
		})
	}
}

func TestAnAdapterThatCountsItsLinkTellsAFlapFromAChangeOfRings(t *testing.T) {
	for name, test := range map[string]struct {
		afterDown func(*node)
		want      []string
	}{
		"a change of rings": {func(n *node) { n.setState(fakehost.Active) }, nil},
		"three of them": {func(n *node) {
			for _, state := range []string{fakehost.Active, fakehost.Down, fakehost.Active, fakehost.Down, fakehost.Active} {
				n.setState(state)
			}
		}, nil},
		"a port that stays down": {func(*node) {}, []string{"a:"}},
		"a flap that is counted while the port is down": {func(n *node) {
			n.flaps++
			n.apply()
			n.setState(fakehost.Active)
		}, []string{"a:"}},
		"a flap that is counted later": {func(n *node) {
			n.setState(fakehost.Active)
			time.Sleep(10 * time.Second)
			n.flaps++
			n.apply()
		}, []string{"a:"}},
		"a pod that ends at once": {func(n *node) { n.locked(func() { n.pods = nil }) }, []string{"a:"}},
	} {
		t.Run(name, func(t *testing.T) {
			withNode(t, func(n *node) {
				n.countsLinkAlone = true
				n.startDriver()
				n.run("a", limits("both", "1"))
				n.setState(fakehost.Down)
				test.afterDown(n)
				time.Sleep(time.Minute)
				n.wantEvents(test.want...)
			})
		})
	}
}

func TestTwoDriversAndAPortThatFlapsMakeOneEventInEachPeriod(t *testing.T) {
	withNode(t, func(n *node) {
		n.startDriver()
		n.startDriver()
		n.run("a", limits("both", "1"))
		for start := time.Now(); time.Since(start) < 3*period-time.Minute; {
			n.setState(fakehost.Down)
			n.setState(fakehost.Active)
			time.Sleep(10 * time.Second)
		}
		n.wantEvents("a:", "a:", "a:")
	})
}

func TestAnEventOutlastsAnOutage(t *testing.T) {
	withNode(t, func(n *node) {
		n.startDriver()
		n.run("a", limits("both", "1"))
		n.locked(func() { n.kubeletDown = true })
		n.locked(func() { n.apiDown = true })
		n.setState(fakehost.Down)
		time.Sleep(time.Minute)
		n.locked(func() { n.kubeletDown = false })
		time.Sleep(time.Minute)
		n.locked(func() { n.apiDown = false })
		time.Sleep(time.Minute)
		n.wantEvents("a:")

		n.locked(func() { n.calls = 0 })
		n.apply()
		time.Sleep(time.Hour)
		n.locked(func() { h.Equal(t, "calls while nothing changes", 0, n.calls) })
	})
}

func TestAProblemOfAPodIsRaisedOnce(t *testing.T) {
	withNode(t, func(n *node) {
		n.startDriver()
		missed := problem.Problem{Reason: problem.MemlockMissed, Message: "it lacks its limit", Pod: problem.Pod{Namespace: "team", Name: "a", UID: "from-nri"}}
		for range 3 {
			n.notifiers[0].Show(t.Context(), &report.Report{Problems: []problem.Problem{missed, {Reason: problem.PoolEmpty}}})
			time.Sleep(time.Hour)
		}
		n.wantEvents("a:from-nri")
	})
}
