package job

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/rdma-shared/rdma-shared-driver/test/lab"
)

// Traffic is what one run of a program has shown.
type Traffic struct {
	// Output is the client's.
	Output string
	// ToServer and ToClient count the RoCE packets that each node got from the other pod's address to its own
	// pod's. In RoCE v2 those addresses are the GIDs.
	ToServer, ToClient int
}

// Counter counts the RoCE packets that a node gets on one netdev. A netdev can have several, each with its own Slot.
type Counter struct {
	Node, Netdev string
	// Slot is from 1 to 9, and so ahead of the lab's own filters.
	Slot int
	// Match is in the words of tc-flower, such as "src_ip 192.168.10.1". It may be empty.
	Match string
	// IPv6 counts the packets of that family, and not those of IPv4.
	IPv6 bool
}

var packetCount = regexp.MustCompile(`Sent \d+ bytes (\d+) pkt`)

// Count runs something, and returns what each counter has counted meanwhile.
func Count(l *lab.Lab, counters []Counter, run func() error) (counts []int, err error) {
	for _, c := range counters {
		const add = "tc filter add dev %s ingress prio %d protocol %s flower ip_proto udp dst_port 4791 %s action continue"
		protocol := "ip"
		if c.IPv6 {
			protocol = "ipv6"
		}
		if _, err := l.OnNode(c.Node, fmt.Sprintf(add, c.Netdev, c.Slot, protocol, c.Match)); err != nil {
			return nil, err
		}
	}
	failure := run()
	for _, c := range counters {
		out, err := l.OnNode(c.Node, fmt.Sprintf("tc -s filter show dev %[1]s ingress prio %[2]d; tc filter delete dev %[1]s ingress prio %[2]d", c.Netdev, c.Slot))
		match := packetCount.FindStringSubmatch(out)
		if match == nil {
			return nil, errors.Join(failure, err, fmt.Errorf("no count of packets in %q", out))
		}
		count, _ := strconv.Atoi(match[1]) // The pattern has checked it.
		counts = append(counts, count)
	}
	return counts, failure
}

// Counters returns those for the packets between the pods' own addresses: to the server, and to the client.
func (j *Job) Counters() []Counter {
	between := func(from, to Rank) Counter {
		match := "src_ip " + from.Address + " dst_ip " + to.Address
		return Counter{Node: to.Spec.NodeName, Netdev: to.rail.Parent, Slot: 1, Match: match, IPv6: strings.Contains(to.Address, ":")}
	}
	return []Counter{between(j.Client, j.Server), between(j.Server, j.Client)}
}

// onOwnGIDs is Run, but fails unless RoCE passes between the pods' addresses.
func (j *Job) onOwnGIDs(port int, server, client string) (t Traffic, err error) {
	counts, err := Count(j.Server.lab, j.Counters(), func() (err error) {
		_, t.Output, err = j.Run(port, server, client)
		return err
	})
	if err != nil {
		return t, err
	}
	t.ToServer, t.ToClient = counts[0], counts[1]
	if min(t.ToServer, t.ToClient) == 0 {
		return t, fmt.Errorf("%s did not use the pods' own GIDs:\n%s", client, t.Output)
	}
	return t, nil
}

// Run starts a server and, once that listens on a TCP port, a client. It returns what each has printed.
func (j *Job) Run(port int, server, client string) (served, output string, err error) {
	done := make(chan error, 1)
	go func() {
		var err error
		served, err = j.Server.Exec("timeout 240 " + server)
		done <- err
	}()
	const listening = "0A"
	_, err = j.Server.Exec(fmt.Sprintf(`timeout 60 sh -c "until grep -q ':%04X [0:]* %s' /proc/net/tcp*; do sleep 0.5; done"`, port, listening))
	if err == nil {
		output, err = j.Client.Exec("timeout 180 " + client)
	}
	err = errors.Join(err, <-done)
	return served, output, err
}
