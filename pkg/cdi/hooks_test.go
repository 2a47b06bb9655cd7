package cdi

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/rdma-shared/rdma-shared-driver/pkg/config"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
)

const (
	testKind = "shared.dra.rdma/dra"
	testHook = "/hooks/rdma-hook"
)

// poolsOf resolves entries of configList on a host with the HCAs of ib0 to ib2.
func poolsOf(t *testing.T, entries ...string) []pool.Pool {
	file, err := config.Parse("test", []byte("configList: [{rdmaHcaMax: 1, "+strings.Join(entries, "}, {rdmaHcaMax: 1, ")+"}]"))
	if err != nil {
		t.Fatal(err)
	}
	return pool.Resolve(file.Config, host.Scan(fakehost.IB(t, 3).Root), nil).Pools
}

// hooksOf returns the hooks of a file's devices, in order. Of a pool's access levels, it takes only one.
func hooksOf(f *File) (hooks []string) {
	for _, device := range f.parse(f.data).Devices {
		if strings.HasPrefix(device.Name, "verbs_") || strings.HasPrefix(device.Name, "mad_") {
			continue
		}
		var words []string
		for _, h := range device.ContainerEdits.Hooks {
			words = append(words, h.HookName, h.Path, strings.Join(h.Args[1:], " "))
		}
		hooks = append(hooks, strings.Join(words, " "))
	}
	return hooks
}

func checkHooks(t *testing.T, f *File, memlocks ...string) {
	t.Helper()
	for i, memlock := range memlocks {
		if memlock != "" {
			memlocks[i] = "createRuntime " + testHook + " --memlock=" + memlock
		}
	}
	if diff := cmp.Diff(memlocks, hooksOf(f)); diff != "" {
		t.Errorf("hooks (-want +got):\n%s", diff)
	}
}

func write(t *testing.T, f *File) (dir string) {
	dir = t.TempDir()
	if err := f.Write(dir); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestEachDeviceHasTheHookOfItsPool(t *testing.T) {
	file := OfPools(testKind, poolsOf(t,
		"resourceName: free",
		"resourceName: plain, memlock: inherit",
		"resourceName: rails, memlock: 16Mi, perHCA: true, devices: [ib0, ib1]"))
	checkHooks(t, file.WithHook(testHook), "unlimited", "", "16777216", "16777216", "16777216")
	checkHooks(t, file.WithHook(""), "", "", "", "", "")
}

func TestTheOriginalsNamesGetTheMostGenerousMemlock(t *testing.T) {
	file := OfOriginal(poolsOf(t,
		"resourceName: free, devices: [ib0]",
		"resourceName: large, devices: [ib0, ib1], memlock: 1Gi, access: verbs",
		"resourceName: small, devices: [ib1], memlock: 16Mi",
		"resourceName: plain, memlock: inherit"))
	checkHooks(t, file.WithHook(testHook), "unlimited", "1073741824", "")
}

func TestAProvisionalFileKeepsEachNamesHook(t *testing.T) {
	earlier := OfPools(testKind, poolsOf(t, "resourceName: a, memlock: 16Mi", "resourceName: b, memlock: inherit"))
	dir := write(t, earlier.WithHook("/elsewhere/rdma-hook"))
	possible := OfPools(testKind, poolsOf(t, "resourceName: a", "resourceName: b"))
	provisional := possible.Provisional(dir)
	checkHooks(t, provisional.WithHook(testHook), "16777216", "")
	checkHooks(t, provisional.WithHook(""), "", "")
}

func TestOnlyMemlockIsPassedOver(t *testing.T) {
	plain := OfPools(testKind, poolsOf(t, "resourceName: a"))
	wanted := plain.WithHook(testHook)
	edited := func(old, replacement string) []byte {
		return bytes.ReplaceAll(wanted.data, []byte(old), []byte(replacement))
	}
	for name, test := range map[string]struct {
		onDisk []byte
		wrong  bool
	}{
		"no hook":           {plain.data, false},
		"another limit":     {edited("unlimited", "4096"), false},
		"another directory": {edited("/hooks/", "/moved/"), false},
		"another program":   {edited("/hooks/rdma-hook", "/bin/other"), true},
		"another HCA":       {edited("uverbs0", "uverbs9"), true},
	} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, wanted.name), test.onDisk, 0o644); err != nil {
			t.Fatal(err)
		}
		found, err := wanted.compare(dir)
		if err != nil || found.right || (len(found.wrong) > 0) != test.wrong {
			t.Errorf("%s: %+v, %v", name, found, err)
		}
	}
}

// bondedPools has a perHCA pool with a network, on two HCAs below one bond and a third that has no address.
func bondedPools(t *testing.T, pods string) []pool.Pool {
	h := fakehost.New(t)
	for _, n := range []string{"0", "1", "2"} {
		h.Add(fakehost.HCA{Name: "mlx5_" + n, LinkLayer: "Ethernet", Netdevs: []string{"eth" + n}})
	}
	h.Stack("bond0", "eth0", "eth1")
	h.SetAddresses("bond0", "192.168.0.7/24")
	file, err := config.Parse("test", []byte("configList: [{resourceName: a, rdmaHcaMax: 1, perHCA: true, network: {addresses: {hosts: 192.168.0.0/24, pods: "+pods+"}}}]"))
	if err != nil {
		t.Fatal(err)
	}
	return pool.Resolve(file.Config, host.Scan(h.Root), nil).Pools
}

func TestADeviceWithRailsNeverLacksThem(t *testing.T) {
	const bond = "unlimited --parent=bond0 --type=macvlan --address=192.168.0.7/24 --hosts=192.168.0.0/24 --pods=10.0.0.0/20"
	file := OfPools(testKind, bondedPools(t, "10.0.0.0/20"))
	dir := write(t, file.WithHook(testHook))
	other := OfPools(testKind, bondedPools(t, "10.9.0.0/20"))
	for _, f := range []*File{file, other.Provisional(dir)} {
		checkHooks(t, f.WithHook(testHook), bond+" --hca=mlx5_0 --hca=mlx5_1", bond+" --hca=mlx5_0", bond+" --hca=mlx5_1")
		checkHooks(t, f.WithHook(""))
	}
	if found, err := other.WithHook(testHook).compare(dir); err != nil || !found.misleads {
		t.Errorf("other rails are passed over: %+v, %v", found, err)
	}
}
