package hook

import (
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/pkg/blocks"
	"github.com/rdma-shared/rdma-shared-driver/pkg/hooktask"
)

// CDI files on nodes hold these command lines, so no later version may read them in another way.
func TestStoredCommandLines(t *testing.T) {
	const rail = " --parent=a=b --type=ipvlan --address=192.168.10.7/24 --hosts=192.168.0.0/16 --pods=10.64.0.0/10 --hca=mlx5_0 --hca=mlx5_1"
	bond := hooktask.Rail{
		Parent:  "a=b",
		Type:    "ipvlan",
		Address: netip.MustParsePrefix("192.168.10.7/24"),
		Range:   blocks.Range{Hosts: netip.MustParsePrefix("192.168.0.0/16"), Pods: netip.MustParsePrefix("10.64.0.0/10")},
		HCAs:    []string{"mlx5_0", "mlx5_1"},
	}
	for line, task := range map[string]hooktask.Task{
		"rdma-hook --memlock=0" + rail + rail: {Rails: []hooktask.Rail{bond, bond}},
		"rdma-hook --memlock=0 --range=192.168.0.0/16,10.64.0.0/10 --avoid=10.96.0.0/12 --no-gid-view" + rail: {
			Rails: []hooktask.Rail{bond}, OtherRanges: []blocks.Range{bond.Range}, Avoid: []netip.Prefix{netip.MustParsePrefix("10.96.0.0/12")}, NoGIDView: true},
		"rdma-hook --memlock=unlimited": {Memlock: hooktask.Unlimited},
		"rdma-hook --memlock=16777216":  {Memlock: 16 << 20},
	} {
		args := strings.Fields(line)
		if got := Parse(args); !reflect.DeepEqual(got, task) {
			t.Errorf("%s gives %+v", line, got)
		}
		if got := Args(task); !slices.Equal(got, args) {
			t.Errorf("%+v gives %q", task, got)
		}
	}
}

func TestWhatIsNotUnderstoodIsPassedOver(t *testing.T) {
	for line, want := range map[string]hooktask.Task{
		"":               {},
		"--memlock=lots": {},
		"--hca=mlx5_0":   {},
		"--range=fd00::/64,fd01::/48 --avoid=all": {},
		"--memlock=-1":                   {},
		"--memlock=99999999999999999999": {},
		"--later=1 --memlock=5 more":     {Memlock: 5},
	} {
		if got := Parse(strings.Fields(line)); !reflect.DeepEqual(got, want) {
			t.Errorf("%q gives %+v", line, got)
		}
	}
}
