package cdi

import (
	"os"
	"path/filepath"
	"testing"
)

func TestHowAFileOnDiskCompares(t *testing.T) {
	const a, b = "resourceName: a, devices: [ib0]", "resourceName: b, devices: [ib1]"
	dataOf := func(entries ...string) []byte { return OfPools(testKind, poolsOf(t, entries...)).data }
	type result struct {
		right, valid, misleads bool
		// wrong counts names. A pool has one for each of the three levels of access.
		wrong int
	}
	wanted := OfPools(testKind, poolsOf(t, a, b))
	for name, test := range map[string]struct {
		onDisk []byte
		want   result
	}{
		"the same":              {wanted.data, result{right: true}},
		"half a file":           {wanted.data[:100], result{wrong: 6}},
		"another order":         {dataOf(b, a), result{valid: true}},
		"one pool more":         {dataOf(a, b, "resourceName: c"), result{valid: true}},
		"one pool less":         {dataOf(a), result{valid: true, wrong: 3}},
		"a pool of another HCA": {dataOf(a, "resourceName: b, devices: [ib2]"), result{valid: true, misleads: true, wrong: 3}},
	} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, wanted.name), test.onDisk, 0o644); err != nil {
			t.Fatal(err)
		}
		found, err := wanted.compare(dir)
		if got := (result{found.right, found.valid, found.misleads, len(found.wrong)}); err != nil || got != test.want {
			t.Errorf("%s: %+v, %v; want %+v", name, got, err, test.want)
		}
	}
}
