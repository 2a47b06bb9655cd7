package nri

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/podresources"
	"github.com/rdma-shared/rdma-shared-driver/internal/watch"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// suspect is a running container that may not have the limit of its pools.
type suspect struct {
	container
	// has is the limit that it got.
	has api.Memlock
	// guessed is set if the plugin gave it that limit in doubt. Otherwise it started while the plugin was away.
	guessed bool
	// settled is set once the kubelet has told of its pod.
	settled bool
	// complaint is empty if nothing is known to be wrong.
	complaint string
}

// judge sets the complaint. pod is nil if the kubelet has not told of it.
func (s *suspect) judge(r rules, pod *podresources.Pod) {
	s.settled = pod != nil
	s.complaint = ""
	if s.privileged() && pod == nil {
		return
	}
	if bounds := r.boundsOf(s.container, pod); r.compare(s.has, bounds.most) != 0 {
		s.complain(bounds)
	}
}

func (s *suspect) complain(bounds memlockBounds) {
	cause := "started while the driver was away"
	if s.guessed {
		cause = "started when the kubelet did not tell its pools"
	}
	has := "a memlock limit of " + s.has.String()
	if s.has == api.MemlockInherit {
		has = "the runtime's memlock limit"
	}
	wanted := " in place of " + bounds.most.String()
	if bounds.inDoubt() {
		wanted = ", though one of the pools that it may hold gives " + bounds.most.String()
	}
	s.complaint = fmt.Sprintf("%s %s, so it has %s%s", s.container, cause, has, wanted)
}

// suspects has the suspects of a node. It does no I/O, and is safe for concurrent use.
type suspects struct {
	// added says that there are suspects to ask the kubelet about.
	added watch.Prompt

	mu   sync.Mutex
	byID map[string]*suspect
}

func newSuspects() *suspects { return &suspects{added: watch.NewPrompt(), byID: map[string]*suspect{}} }

// add is for a new container that gets the least that it may be owed.
func (all *suspects) add(c container, limit api.Memlock) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.byID[c.GetId()] = &suspect{container: c, has: limit, guessed: true}
	all.added.Send()
}

// replace takes the containers with RDMA nodes that run when the plugin connects.
func (all *suspects) replace(r rules, running []container) {
	all.mu.Lock()
	defer all.mu.Unlock()
	earlier := all.byID
	all.byID = map[string]*suspect{}
	for _, c := range running {
		if known := earlier[c.GetId()]; known != nil {
			all.byID[c.GetId()] = known
		} else if c.mayHaveMissedMemlock() && !r.hookSuffices(c) {
			found := &suspect{container: c, has: api.MemlockInherit}
			if c.hookLimit() > r.inherited {
				found.has = settingOf(c.hookLimit())
			}
			all.byID[c.GetId()] = found
			all.added.Send()
		}
	}
}

func (all *suspects) forget(id string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.byID, id)
}

// judge judges those that are not settled by the kubelet's list of pods, and reports whether all are settled now.
func (all *suspects) judge(r rules, pods []*podresources.Pod) (settled bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	settled = true
	for _, s := range all.byID {
		if !s.settled {
			s.judge(r, podresources.Find(pods, s.sandbox().Name))
		}
		settled = settled && s.settled
	}
	return settled
}

func (all *suspects) problems() (problems []problem.Problem) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(all.byID)) {
		if s := all.byID[id]; s.complaint != "" {
			problems = append(problems, problem.Problem{
				Reason:  problem.MemlockMissed,
				Pod:     problem.Pod{Namespace: s.pod.GetNamespace(), Name: s.pod.GetName(), UID: s.pod.GetUid()},
				Message: s.complaint,
				Remedy:  "a running container's limit cannot be changed; restart the pod if it needs its pool's",
			})
		}
	}
	return problems
}
