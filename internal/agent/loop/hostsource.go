package loop

import (
	"slices"
	"time"

	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// hostSource scans the host, and keeps the last good scan. It belongs to one goroutine.
type hostSource struct {
	root    string
	scanner host.Scanner
	flaps   flapCounter

	good *host.Host
	// failure is the problem of the last scan if that could not read the host, and otherwise empty.
	failure []problem.Problem
	scans   int

	// These are what sysfs said at the last good scan, for the poll to compare with.
	names []string
	ports map[string][]host.Port // by the HCA's name
	// ratesRead is when the poll last compared the ports' rates.
	ratesRead time.Time
}

func (s *hostSource) scan() {
	s.scans++
	// The names are read first, so that an HCA that comes during the scan makes the poll ask for another.
	names := host.Names(s.root)
	scanned := s.scanner.Scan(s.root)
	if _, failed := problem.Find(scanned.Problems, problem.ScanFailed); failed {
		s.failure = scanned.Problems
		return
	}
	s.failure = nil
	s.names = names
	s.ports = map[string][]host.Port{}
	earlier := s.earlierPorts()
	for i := range scanned.HCAs {
		hca := &scanned.HCAs[i]
		if len(hca.Ports) == 0 {
			hca.Ports = unreadable(earlier[hca.ID])
		}
		s.ports[hca.Name] = slices.Clone(hca.Ports)
		keepDown(hca.Ports, earlier[hca.ID])
	}
	s.flaps.stamp(scanned)
	s.good = scanned
}

// earlierPorts returns the ports of the last good scan, by the ID of their HCA.
func (s *hostSource) earlierPorts() map[string][]host.Port {
	ports := map[string][]host.Port{}
	if s.good != nil {
		for _, hca := range s.good.HCAs {
			ports[hca.ID] = hca.Ports
		}
	}
	return ports
}

// unreadable returns ports without their states and rates, for an HCA whose ports can no longer be listed.
func unreadable(ports []host.Port) []host.Port {
	ports = slices.Clone(ports)
	for i := range ports {
		ports[i].State = ""
		ports[i].Rate = ""
	}
	return ports
}

// keepDown gives a port whose state cannot be read its earlier state, if that was not ACTIVE. An unreadable
// port is not counted, so without this a port that gets worse would make its pool healthy.
func keepDown(ports, earlier []host.Port) {
	for i, port := range ports {
		if port.State != "" {
			continue
		}
		j := slices.IndexFunc(earlier, func(e host.Port) bool { return e.Number == port.Number })
		if j >= 0 && !earlier[j].Active() {
			ports[i].State = earlier[j].State
		}
	}
}

// stale looks for the changes that raise no event: an InfiniBand port's state and rate, a count of flaps, and a late or renamed HCA.
func (s *hostSource) stale(hcas []*host.HCA) bool {
	if s.failure != nil || s.flaps.changed(hcas) || !slices.Equal(host.Names(s.root), s.names) {
		return true
	}
	// A rate seldom changes while the state stays, so it is read only as often as the counters.
	withRates := time.Since(s.ratesRead) >= counterInterval
	if withRates {
		s.ratesRead = time.Now()
	}
	return slices.ContainsFunc(hcas, func(hca *host.HCA) bool {
		scanned := &host.HCA{Name: hca.Name, Ports: s.ports[hca.Name]}
		return host.PortsChanged(s.root, scanned) || withRates && host.RatesChanged(s.root, scanned)
	})
}
