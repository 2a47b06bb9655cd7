//go:build lab

package e2e

import (
	"fmt"
	"os"
	"testing"

	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
	"github.com/rdma-shared/rdma-shared-driver/test/lab"
)

const holdsServices = "{hosts: 192.168.0.0/16, pods: 10.64.0.0/10}"

// rangeValues has a macvlan pool and an ipvlan pool whose pods have a length, and a third pool with one entry.
func rangeValues(t *testing.T, bits int, third string) string {
	const values = `config:
  periodicUpdateInterval: 5
  configList:
    - {resourceName: macvlan, rdmaHcaMax: 8, devices: [ib0], network: {addresses: [{hosts: 192.168.10.0/24, pods: 198.18.0.0/%[1]d}]}}
    - {resourceName: ipvlan, rdmaHcaMax: 8, devices: [ib1], network: {type: ipvlan, addresses: [{hosts: 192.168.11.0/24, pods: 198.19.0.0/%[1]d}]}}
    - {resourceName: wide, rdmaHcaMax: 8, devices: [ib2], network: {addresses: [%[2]s]}}
`
	file := t.TempDir() + "/values.yaml"
	h.Must(t, os.WriteFile(file, fmt.Appendf(nil, values, bits, third), 0o600))
	return file
}

func podOn(name, node, limits string) string {
	return userPod(name, "terminationGracePeriodSeconds: 0, nodeSelector: {kubernetes.io/hostname: "+node+"}, containers: ["+reporter("main", "limits: {"+limits+"}")+"]")
}

func TestRangesDoNoHarm(t *testing.T) {
	c := startWith(t, lab.Options{TwoNodes: true})
	c.install("-f", rangeValues(t, 21, holdsServices))

	c.subtest("pods grows under running pods", func(c cluster) {
		const both = "rdma/macvlan: 1, rdma/ipvlan: 1"
		addresses := func(pod string) string {
			return c.must(c.Exec(pod, `ip -o address | grep -o '198[.0-9]*/' | sort | xargs`))
		}
		c.create(podOn("old", "node-2", both))
		c.ready("old")
		h.Equal(c.t, "the old pod's addresses", "198.18.0.16/ 198.19.0.16/", addresses("old"))

		grown := rangeValues(c.t, 20, holdsServices)
		out, err := c.rdma("plan -f " + grown)
		h.Contains(c.t, out+fmt.Sprint(err), "rdma/macvlan node-2 remapped {hosts: 192.168.10.0/24, pods: 198.18.0.0/20}", "exit status 2")
		c.install("-f", grown)
		c.inspectSays("node-1", "with an address of 198.18.0.16/28")
		c.create(podOn("new", "node-1", both))
		c.ready("new")
		h.Equal(c.t, "the new pod's addresses", "198.18.0.17/ 198.19.0.17/", addresses("new"))
	})
	c.subtest("pods holds the Services", func(c cluster) {
		c.inspectSays("node-1", "has pods 10.64.0.0/10, which overlaps the cluster's Services 10.96.0.0/24")
		c.create(podOn("harmless", "node-1", "rdma/wide: 1"))
		c.ready("harmless")
		h.Equal(c.t, "its routes over the rail", "10.67.0.0/18", c.must(c.Exec("harmless", "ip route | awk '/rdma/ { print $1 }'")))

		out, err := c.rdma("plan -f " + rangeValues(c.t, 20, "{hosts: 192.168.12.0/24, pods: 10.96.0.0/21}"))
		h.Contains(c.t, out+fmt.Sprint(err), "empty a pod's route to 10.96.0.0/21 over ib2 would cut it off from the cluster's Services", "exit status 2")

		c.must(c.OnNode("node-1", "ip route add 192.168.0.0/16 via 192.168.12.254"))
		c.inspectSays("node-1", "pool rdma/wide is empty: a pod's route to 10.64.0.0/10 over ib2 would cut it off from the cluster's Services 10.96.0.0/24")
	})
	c.subtest("pods holds an address of the node", func(c cluster) {
		c.must(c.OnNode("node-1", "ip address add 198.18.15.1/24 dev spare1"))
		c.inspectSays("node-1", "has pods 198.18.0.0/20, which overlaps the node's 198.18.15.1/24 on spare1")
		c.inspectSays("node-1", "Pool rdma/macvlan: EMPTY")
	})
}
