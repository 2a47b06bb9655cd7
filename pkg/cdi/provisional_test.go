package cdi

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// nodesOf returns the pool and the nodes of each of a file's devices of the access level verbs.
func nodesOf(f *File) string {
	var devices []string
	for _, device := range f.parse(f.data).Devices {
		if !strings.HasPrefix(device.Name, "verbs_") {
			continue
		}
		words := []string{f.pools[device.Name]}
		for _, node := range device.ContainerEdits.DeviceNodes {
			words = append(words, filepath.Base(node.Path))
		}
		devices = append(devices, strings.Join(words, " "))
	}
	return strings.Join(devices, "; ")
}

func TestAProvisionalFileNeverGivesMoreThanTheOneBefore(t *testing.T) {
	const (
		first  = "resourceName: a, devices: [ib0]"
		second = "resourceName: a, devices: [ib1]"
		both   = "resourceName: a, devices: [ib0, ib1]"
		other  = "resourceName: b, devices: [ib2]"
	)
	for name, test := range map[string]struct {
		written, possible []string
		want              string
	}{
		"nothing has changed":          {[]string{both}, []string{both}, "rdma/a uverbs0 rdma_cm uverbs1"},
		"an HCA was left out":          {[]string{first}, []string{both}, "rdma/a uverbs0 rdma_cm"},
		"a pool was left out":          {[]string{other}, []string{both, other}, "rdma/b uverbs2 rdma_cm"},
		"the config has lost an HCA":   {[]string{both}, []string{first}, "rdma/a uverbs0 rdma_cm"},
		"the config has lost a pool":   {[]string{first, other}, []string{other}, "rdma/b uverbs2 rdma_cm"},
		"only rdma_cm would be common": {[]string{first}, []string{second}, ""},
	} {
		dir := write(t, OfPools(testKind, poolsOf(t, test.written...)))
		if got := nodesOf(OfPools(testKind, poolsOf(t, test.possible...)).Provisional(dir)); got != test.want {
			t.Errorf("%s: %q, want %q", name, got, test.want)
		}
	}
}

func TestAProvisionalFileIsEmptyWithoutAValidOneBefore(t *testing.T) {
	possible := OfPools(testKind, poolsOf(t, "resourceName: a"))
	for _, written := range []string{"", "{", strings.Replace(string(possible.data), testKind, "example.com/gpu", 1)} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, possible.name), []byte(written), 0o644); err != nil {
			t.Fatal(err)
		}
		if data := possible.Provisional(dir).data; data != nil {
			t.Errorf("after %.20q: %s", written, data)
		}
	}
}

// Containers that the original plugin admitted need its names to restart, and a provisional file may lack them.
func TestTheOriginalsSpecsGoOnlyWhenTheirNamesAreDefined(t *testing.T) {
	dir := t.TempDir()
	theirs := filepath.Join(dir, "nvidia.com_a.yaml")
	if err := os.WriteFile(theirs, []byte("kind: "+originalKind), 0o644); err != nil {
		t.Fatal(err)
	}
	ours := OfOriginal(poolsOf(t, "resourceName: a"))
	for _, step := range []struct {
		file  *File
		stays bool
	}{{ours.Provisional(dir), true}, {ours, false}} {
		if err := step.file.Write(dir); err != nil {
			t.Fatal(err)
		}
		if _, err := os.Stat(theirs); (err == nil) != step.stays {
			t.Errorf("the original's spec should stay: %t; %v", step.stays, err)
		}
	}
}
