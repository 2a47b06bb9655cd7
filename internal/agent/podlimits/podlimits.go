// Package podlimits writes each pool's podLimits to the cgroups of the pods that hold it.
//
// The limits go to the pod's cgroup, and not through NRI to a container's: crun has no rdma controller there,
// and would fail the container.
package podlimits

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/cgroups"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/podresources"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// Sandbox is a pod with RDMA nodes in a container, as the runtime tells of it.
type Sandbox struct {
	ID string
	podresources.Name
	UID, CgroupParent string
}

// pod is a sandbox that runs.
type pod struct {
	Sandbox
	// grants is nil until the kubelet has told them.
	grants *podresources.Grants
	// limited has the HCAs on which this process has set a limit. It lifts no other.
	limited map[string]bool
	failure error
}

func newPod(sandbox Sandbox) *pod { return &pod{Sandbox: sandbox, limited: map[string]bool{}} }

// Limiter knows the pods with RDMA nodes, and keeps their limits right. It is safe for concurrent use.
type Limiter struct {
	root    cgroups.Root
	kubelet *podresources.Kubelet
	hasNRI  bool
	wake    watch.Prompt

	mu    sync.Mutex
	state *pool.State
	pods  map[string]*pod // by the sandbox's ID
	// obstacle says why no limit can be set on this node.
	obstacle error
}

// New returns a limiter that knows of no pod. Without NRI nobody tells it of any, and it only says so.
func New(root cgroups.Root, kubelet *podresources.Kubelet, hasNRI bool) *Limiter {
	return &Limiter{root: root, kubelet: kubelet, hasNRI: hasNRI, wake: watch.NewPrompt(), state: &pool.State{}, pods: map[string]*pod{}}
}

// Apply makes state the one that limits come from. Running pods get them too.
func (l *Limiter) Apply(_ context.Context, state *pool.State) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.state = state
	l.wake.Send()
	return nil
}

// Wanted reports whether any pool has limits.
func (l *Limiter) Wanted() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.wanted()
}

func (l *Limiter) wanted() bool {
	return slices.ContainsFunc(l.state.Possible(), func(p pool.Pool) bool { return p.PodLimits != api.PodLimits{} })
}

// Add sets the limits of a pod before it returns. If granted is nil, they are set as soon as the kubelet answers.
func (l *Limiter) Add(ctx context.Context, sandbox Sandbox, granted *podresources.Pod) {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := cmp.Or(l.pods[sandbox.ID], newPod(sandbox))
	l.pods[sandbox.ID] = p
	if granted == nil {
		if l.wanted() {
			l.wake.Send()
		}
		return
	}
	p.grants = &granted.Grants
	l.enforce(ctx, p)
}

// Replace says which pods there are. It does no I/O.
func (l *Limiter) Replace(sandboxes []Sandbox) {
	l.mu.Lock()
	defer l.mu.Unlock()
	earlier := l.pods
	l.pods = map[string]*pod{}
	for _, sandbox := range sandboxes {
		l.pods[sandbox.ID] = cmp.Or(earlier[sandbox.ID], newPod(sandbox))
	}
	l.wake.Send()
}

// Forget is for a sandbox that has stopped.
func (l *Limiter) Forget(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.pods, id)
}

// Cgroups returns the cgroup of each pod with RDMA nodes.
func (l *Limiter) Cgroups() map[podresources.Name]cgroups.Pod {
	l.mu.Lock()
	defer l.mu.Unlock()
	all := map[podresources.Name]cgroups.Pod{}
	for _, p := range l.pods {
		if dir, err := l.root.Pod(p.UID, p.CgroupParent); err == nil {
			all[p.Name] = dir
		}
	}
	return all
}

// Run checks the limits at each poll until ctx ends. An HCA that is removed and added loses them, and that can be
// over before a scan sees it.
func (l *Limiter) Run(ctx context.Context) error {
	for {
		// Without limits there is nothing to poll, and a nil channel never fires.
		var poll <-chan time.Time
		if l.Wanted() {
			poll = watch.Poll()
		}
		if !watch.Either(ctx, l.wake, poll) {
			return nil
		}
		l.check(ctx)
	}
}

func (l *Limiter) check(ctx context.Context) {
	unknown := l.unknownPods()
	var listed []*podresources.Pod
	var listErr error
	if len(unknown) > 0 {
		listed, listErr = l.kubelet.List(ctx)
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	l.obstacle = l.findObstacle()
	for _, p := range unknown {
		p.learn(listed, listErr)
	}
	for _, p := range l.pods {
		l.enforce(ctx, p)
	}
}

// unknownPods returns the pods whose grants are needed and not known.
func (l *Limiter) unknownPods() (unknown []*pod) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.wanted() {
		return nil
	}
	for _, p := range l.pods {
		if p.grants == nil {
			unknown = append(unknown, p)
		}
	}
	return unknown
}

// learn leaves a pod unknown that the kubelet does not list. One that has just started lists no pod yet.
func (p *pod) learn(listed []*podresources.Pod, listErr error) {
	p.failure = nil
	if listErr != nil {
		p.failure = errors.New("the kubelet does not tell its pools")
	}
	if found := podresources.Find(listed, p.Name); found != nil {
		p.grants = &found.Grants
	}
}

func (l *Limiter) findObstacle() error {
	switch {
	case !l.wanted():
		return nil
	case !l.hasNRI:
		return errors.New("--nri-socket is not set")
	default:
		return l.root.Check()
	}
}

// limitsOf returns the limits on each HCA that a pod holds: the most generous of its pools that give this HCA.
func (l *Limiter) limitsOf(grants *podresources.Grants) map[string]api.PodLimits {
	limits := map[string]api.PodLimits{}
	pools := l.state.Possible()
	for i := range pools {
		for _, hca := range grants.HCAsOf(&pools[i]) {
			limit := pools[i].PodLimits
			if other, held := limits[hca.Name]; held {
				limit = api.PodLimits{Handles: larger(limit.Handles, other.Handles), Objects: larger(limit.Objects, other.Objects)}
			}
			limits[hca.Name] = limit
		}
	}
	return limits
}

// larger takes 0 as no limit.
func larger(a, b int) int {
	if a == 0 || b == 0 {
		return 0
	}
	return max(a, b)
}

func (l *Limiter) enforce(ctx context.Context, p *pod) {
	if p.grants == nil {
		return
	}
	p.failure = nil
	if !l.wanted() && len(p.limited) == 0 {
		return
	}
	limits := l.limitsOf(p.grants)
	maps.DeleteFunc(limits, func(hca string, limit api.PodLimits) bool { return limit == api.PodLimits{} && !p.limited[hca] })
	if len(limits) > 0 {
		p.failure = l.write(ctx, p, limits)
	}
}

func (l *Limiter) write(ctx context.Context, p *pod, limits map[string]api.PodLimits) error {
	dir, err := l.root.Pod(p.UID, p.CgroupParent)
	if err != nil {
		return err
	}
	current, err := dir.Limits()
	switch {
	case errors.Is(err, fs.ErrNotExist) && dir.Gone():
		return fmt.Errorf("its cgroup %s does not exist", dir)
	case errors.Is(err, fs.ErrNotExist):
		return errors.New("its cgroup has no rdma controller")
	case err != nil:
		return err
	}
	var errs []error
	for _, hca := range slices.Sorted(maps.Keys(limits)) {
		found, present := current[hca]
		// The kernel does not list an HCA that has gone since the last scan.
		if present && !found.Are(limits[hca]) {
			if err := dir.Limit(hca, limits[hca]); err != nil {
				errs = append(errs, err)
				continue
			}
			klog.FromContext(ctx).Info("Set a pod's limits", "pod", p.String(), "hca", hca, "podLimits", limits[hca].String())
		}
		p.limited[hca] = true
		if limits[hca] == (api.PodLimits{}) {
			delete(p.limited, hca)
		}
	}
	return errors.Join(errs...)
}

// Problems says why no limit can be set or, if some can, names the pods that lack theirs.
func (l *Limiter) Problems() (problems []problem.Problem) {
	const remedy = "podLimits need NRI, cgroup v2 with the rdma controller, and the kubelet's pod-resources and the host's /sys/fs/cgroup mounted as the chart does"
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.obstacle != nil {
		found := problem.Problem{Reason: problem.PodLimitsNotSet, Message: "no pod gets its podLimits, because " + l.obstacle.Error(), Remedy: remedy}
		if errors.Is(l.obstacle, cgroups.ErrReadOnly) {
			// The chart mounts the cgroups writable only while a pool has podLimits, and a running pod reads a new config at once.
			found.Message = "no pod gets its podLimits yet, because the driver's pod is yet to be replaced by one that may write to the cgroups"
			found.Remedy = "wait for the rollout of the DaemonSet; without the chart, mount the host's /sys/fs/cgroup writable"
		}
		return []problem.Problem{found}
	}
	if !l.wanted() {
		return nil
	}
	for _, id := range slices.Sorted(maps.Keys(l.pods)) {
		if p := l.pods[id]; p.failure != nil {
			problems = append(problems, problem.Problem{
				Reason:  problem.PodLimitsNotSet,
				Message: fmt.Sprintf("pod %s may lack its podLimits: %v", p.Name, p.failure),
				Remedy:  remedy,
			})
		}
	}
	return problems
}
