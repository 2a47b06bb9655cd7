package nri

import (
	"fmt"
	"strings"
	"testing"

	nriapi "github.com/containerd/nri/pkg/api"
	"golang.org/x/sys/unix"

	"github.com/rdma-shared/rdma-shared-driver/internal/agent/podresources"
	"github.com/rdma-shared/rdma-shared-driver/pkg/config"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
)

const eightMi = 8 << 20

func rulesWith(t *testing.T, inherited uint64) rules {
	file, err := config.Parse("config", []byte(`configList:
  - {resourceName: free, rdmaHcaMax: 9, devices: [ib0]}
  - {resourceName: capped, rdmaHcaMax: 9, devices: [ib0], memlock: 16Mi}
  - {resourceName: alone, rdmaHcaMax: 9, devices: [ib1], memlock: 1Gi}
  - {resourceName: plain, rdmaHcaMax: 9, devices: [ib2], memlock: inherit}
  - {resourceName: same, rdmaHcaMax: 9, devices: [ib2], memlock: 8Mi}`))
	if err != nil {
		t.Fatal(err)
	}
	return rules{pools: pool.Resolve(file.Config, host.Scan(fakehost.IB(t, 4).Root), nil).Pools, inherited: inherited}
}

// containerWith returns the container "main" of the pod default/a, with the uverbs nodes of some numbers.
func containerWith(numbers ...int) container {
	c := container{
		Container: &nriapi.Container{Id: "id", Name: "main", Linux: &nriapi.LinuxContainer{}},
		pod:       &nriapi.PodSandbox{Namespace: "default", Name: "a"},
	}
	for _, n := range numbers {
		c.Linux.Devices = append(c.Linux.Devices, &nriapi.LinuxDevice{Path: fmt.Sprint(uverbsPrefix, n), Major: 231})
	}
	return c
}

// podWith returns the pod default/a, whose one listed container has limits of some pools.
func podWith(listed string, pools ...string) *podresources.Pod {
	grants := podresources.Grants{Devices: map[string][]string{}}
	for _, name := range pools {
		grants.Devices["rdma/"+name] = []string{"0"}
	}
	return &podresources.Pod{
		Name:       podresources.Name{Namespace: "default", Name: "a"},
		Containers: map[string]podresources.Grants{listed: grants},
		Grants:     grants,
	}
}

func TestWhatAContainerIsDue(t *testing.T) {
	r := rulesWith(t, eightMi)
	for _, test := range []struct {
		name      string
		container container
		pod       *podresources.Pod
		want      string
	}{
		{"the kubelet tells", containerWith(0), podWith("main", "capped"), "16Mi to 16Mi"},
		{"it tells of two pools", containerWith(0, 1), podWith("main", "capped", "alone"), "1Gi to 1Gi"},
		{"it tells of none", containerWith(0, 1), podWith("main"), "inherit to inherit"},
		{"two pools have the HCA", containerWith(0), nil, "16Mi to unlimited"},
		{"one pool has it", containerWith(1), nil, "1Gi to 1Gi"},
		{"no pool has it", containerWith(3), nil, "inherit to inherit"},
		{"one of two HCAs is in doubt", containerWith(0, 1), nil, "1Gi to unlimited"},
		{"two settings that give one limit", containerWith(2), nil, "inherit to inherit"},
		{"init, in a pod that has the generous pool", containerWith(0), podWith("other", "free"), "unlimited to unlimited"},
		{"init, in a pod that has the cap", containerWith(0), podWith("other", "capped"), "16Mi to unlimited"},
		{"init, in a pod whose pool is on another HCA", containerWith(1), podWith("other", "free"), "1Gi to 1Gi"},
	} {
		bounds := r.boundsOf(test.container, test.pod)
		if got := fmt.Sprint(bounds.least, " to ", bounds.most); got != test.want {
			t.Errorf("%s: got %s, want %s", test.name, got, test.want)
		}
	}
}

func TestWhichRunningContainersAreNamed(t *testing.T) {
	privileged := containerWith(0, 1, 2, 3)
	privileged.Linux.Resources = &nriapi.LinuxResources{Devices: []*nriapi.LinuxDeviceCgroup{{Allow: true, Access: "rwm"}}}
	for _, test := range []struct {
		name      string
		inherited uint64
		container container
		pod       *podresources.Pod
		want      string // the end of the message
	}{
		{"a share", eightMi, containerWith(0), podWith("main", "free"), "in place of unlimited"},
		{"no word from the kubelet", eightMi, containerWith(0), nil, "that it may hold gives unlimited"},
		{"privileged, with no share", eightMi, privileged, podWith("main"), ""},
		{"privileged, with no word from the kubelet", eightMi, privileged, nil, ""},
		{"privileged, with a share", eightMi, privileged, podWith("main", "alone"), "in place of 1Gi"},
		{"a runtime with no limit", unix.RLIM_INFINITY, containerWith(0), podWith("main", "free"), ""},
		{"a cap on such a runtime", unix.RLIM_INFINITY, containerWith(0), podWith("main", "capped"), "in place of 16Mi"},
	} {
		r := rulesWith(t, test.inherited)
		all := newSuspects()
		all.replace(r, []container{test.container})
		var pods []*podresources.Pod
		if test.pod != nil {
			pods = append(pods, test.pod)
		}
		if settled := all.judge(r, pods); settled != (test.pod != nil) {
			t.Errorf("%s: settled is %t", test.name, settled)
		}
		var got string
		for _, found := range all.problems() {
			got += found.Message
		}
		if !strings.HasSuffix(got, test.want) || test.want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}

func TestARuntimeWithNoLimitNeedsNRIOnlyForCaps(t *testing.T) {
	plugin := &Plugin{inherited: unix.RLIM_INFINITY}
	for _, p := range rulesWith(t, unix.RLIM_INFINITY).pools {
		want := p.ResourceName != "free" && p.ResourceName != "plain"
		if got := plugin.memlockNeedsNRI(p); got != want {
			t.Errorf("%s: got %t", p.Name(), got)
		}
	}
}
