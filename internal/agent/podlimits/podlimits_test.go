package podlimits

import (
	"errors"
	"maps"
	"strings"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/cgroups"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/podresources"
	"github.com/rdma-shared/rdma-shared-driver/pkg/config"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
)

func TestTheMostGenerousLimitOnEachHCA(t *testing.T) {
	file, err := config.Parse("config", []byte(`configList:
  - {resourceName: both, rdmaHcaMax: 9, podLimits: {handles: 4, objects: 100}}
  - {resourceName: first, rdmaHcaMax: 9, devices: [ib0], podLimits: {handles: 2, objects: 500}}
  - {resourceName: handles, rdmaHcaMax: 9, devices: [ib0], podLimits: {handles: 8}}
  - {resourceName: free, rdmaHcaMax: 9, devices: [ib1]}`))
	if err != nil {
		t.Fatal(err)
	}
	limiter := &Limiter{state: pool.Resolve(file.Config, host.Scan(fakehost.IB(t, 2).Root), nil)}
	ofBoth := api.PodLimits{Handles: 4, Objects: 100}
	for pools, want := range map[string]map[string]api.PodLimits{
		"":             {},
		"both":         {"mlx5_0": ofBoth, "mlx5_1": ofBoth},
		"both first":   {"mlx5_0": {Handles: 4, Objects: 500}, "mlx5_1": ofBoth},
		"both handles": {"mlx5_0": {Handles: 8}, "mlx5_1": ofBoth},
		"both free":    {"mlx5_0": ofBoth, "mlx5_1": {}},
	} {
		grants := podresources.Grants{Devices: map[string][]string{}}
		for name := range strings.FieldsSeq(pools) {
			grants.Devices["rdma/"+name] = []string{"0"}
		}
		if got := limiter.limitsOf(&grants); !maps.Equal(got, want) {
			t.Errorf("a pod with %q: got %v, want %v", pools, got, want)
		}
	}
}

func TestWhyNoPodGetsItsLimits(t *testing.T) {
	for obstacle, want := range map[error]string{
		cgroups.ErrReadOnly:        "the driver's pod is yet to be replaced",
		errors.New("of something"): "because of something",
	} {
		problems := (&Limiter{obstacle: obstacle}).Problems()
		if len(problems) != 1 || !strings.Contains(problems[0].Message, want) {
			t.Errorf("%v: got %v, want %q", obstacle, problems, want)
		}
	}
}
