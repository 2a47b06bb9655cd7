package host

import (
	"slices"
	"strconv"
	"sync"

	"github.com/Mellanox/rdmamap"
)

// rdmamapMu guards rdmamap's paths, which are variables of the whole process.
var rdmamapMu sync.Mutex

// useRdmamap points rdmamap at the tree until the returned function is called.
func (t tree) useRdmamap() (done func()) {
	rdmamapMu.Lock()
	rdmamap.RdmaClassDir = t.locate(classDir)
	return rdmamapMu.Unlock
}

func (t tree) hcaNames() []string {
	defer t.useRdmamap()()
	return slices.Sorted(slices.Values(rdmamap.GetRdmaDeviceList()))
}

func (t tree) portNumbers(hca string) (numbers []int) {
	defer t.useRdmamap()()
	for _, name := range rdmamap.GetPorts(hca) {
		if n, err := strconv.Atoi(name); err == nil {
			t.locate(portDir(hca, n))
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers
}

// Counters reads a port's counters and hw_counters. A driver may lack either directory.
func Counters(root, hca string, port int) map[string]uint64 {
	defer newTree(root).useRdmamap()()
	standard, _ := rdmamap.GetRdmaSysfsStats(hca, port)
	vendor, _ := rdmamap.GetRdmaSysfsHwStats(hca, port)
	counters := map[string]uint64{}
	for _, entry := range append(vendor, standard...) {
		if entry.Name != "lifespan" { // A setting that lies among the counters.
			counters[entry.Name] = entry.Value
		}
	}
	return counters
}
