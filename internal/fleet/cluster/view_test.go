package cluster

import (
	"testing"

	resourceapi "k8s.io/api/resource/v1"
)

func TestClassOf(t *testing.T) {
	const ours = `device.attributes["shared.dra.rdma"]`
	for expression, want := range map[string]Class{
		ours + `.resourcePrefix == "a.b" && ` + ours + `.resourceName=='c_d'`:                                     {Ours: true, Pool: "a.b/c_d"},
		ours + `.resourcePrefix == "a" && (` + ours + `.resourceName == "b" || ` + ours + `.resourceName == "c")`: {Ours: true},
		`device.driver == "shared.dra.rdma"`:                                                                      {Ours: true},
		`device.driver == "gpu.example.com"`:                                                                      {},
	} {
		got := classOf(&resourceapi.DeviceClass{Spec: resourceapi.DeviceClassSpec{Selectors: []resourceapi.DeviceSelector{{CEL: &resourceapi.CELDeviceSelector{Expression: expression}}}}})
		if got.Ours != want.Ours || got.Pool != want.Pool {
			t.Errorf("%s: got %t and %q", expression, got.Ours, got.Pool)
		}
	}
}

func TestATenantGetsThePoolFromItsClass(t *testing.T) {
	for _, test := range []struct{ pool, class, want string }{
		{"mellanox/hca_a", "hca-a.mellanox", "mellanox/hca_a"},
		{"nvidia.com/rail-0", "rail-0.nvidia.com", "nvidia.com/rail-0"},
		{"rdma/ib", "a-class-of-the-admin", idOf("rdma/ib")},
	} {
		guesses := guessPools([]resourceapi.DeviceRequest{{Exactly: &resourceapi.ExactDeviceRequest{DeviceClassName: test.class}}})
		if got := new(View).poolWithID(idOf(test.pool), guesses...); got != test.want {
			t.Errorf("%s: got %s, want %s", test.class, got, test.want)
		}
	}
}
