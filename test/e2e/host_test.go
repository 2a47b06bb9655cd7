//go:build lab

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
	"github.com/rdma-shared/rdma-shared-driver/test/lab"
)

func TestBondsAndVLANs(t *testing.T) {
	c := start(t)
	c.install("--set-json", `config={"periodicUpdateInterval": 3600, "configList": [
		{"resourceName": "stacked", "rdmaHcaMax": 5, "devices": ["bond0.7"]}, {"resourceName": "vlan", "rdmaHcaMax": 5, "devices": ["ib1.9"]}]}`)
	c.create(limitsPod("stacked", "rdma/stacked: 1"), limitsPod("vlan", "rdma/vlan: 1"))
	c.pending("vlan")
	// Only link events tell the driver of the VLAN on ib1.
	c.guest("modprobe 8021q; modprobe bonding max_bonds=0; ip link add link ib1 name ib1.9 type vlan id 9")
	c.ready("vlan")
	c.has("vlan", verbs, "rxe1")
	c.guest(`ip link add bond0 type bond mode active-backup
		ip link set spare0 master bond0; ip link set spare1 master bond0; ip link set bond0 up
		ip link add link bond0 name bond0.7 type vlan id 7
		rdma link add rxe3 type rxe netdev spare0; rdma link add rxe4 type rxe netdev bond0`)
	c.ready("stacked")
	c.has("stacked", verbs, "rxe3", "rxe4")

	// A capture of the real sysfs replays to what the driver sees.
	var live struct{ HCAs []host.HCA }
	h.Must(t, json.Unmarshal([]byte(c.must(c.inDriver(draSet, "kubelet-plugin", "inspect", "-o", "json"))), &live))
	replayed := t.TempDir()
	h.Must(t, host.Replay(strings.NewReader(c.must(c.inDriver(draSet, "kubelet-plugin", "inspect", "--capture", "-"))), replayed))
	h.Equal(t, "the replayed host", live.HCAs, host.Scan(replayed).HCAs)

	// A made-up host of the same description scans the same.
	made := fakehost.New(t)
	for i, name := range []string{"ib0", "ib1", "ib2", "spare0", "spare1"} {
		f := strings.Fields(c.guest(fmt.Sprintf("cd -P /sys/class/net/%s/device/..; basename $PWD; cut -c3- device; cat numa_node; pwd | cut -d/ -f4", name)))
		numa := -1
		_, _ = fmt.Sscan(f[2], &numa)
		function := fakehost.Function{PCI: f[0], PCIeRoot: f[3], Vendor: "1af4", Device: f[1], Driver: "virtio-pci", NUMA: numa}
		made.AddNetdev(made.AddFunction(function)+fmt.Sprint("/virtio", i), name, 1)
	}
	for i := range 3 {
		made.SetAddresses(fmt.Sprint("ib", i), fmt.Sprintf("192.168.1%d.1/24", i))
	}
	made.Stack("ib1.9", "ib1")
	made.Stack("bond0", "spare0", "spare1")
	made.Stack("bond0.7", "bond0")
	for _, name := range []string{"ib0", "ib1", "ib2", "spare0", "spare1", "ib1.9", "bond0", "bond0.7"} {
		file := "/sys/class/net/" + name + "/mtu"
		made.Write(file, strings.TrimSpace(c.guest("cat "+file)))
	}
	for i, parent := range []string{"ib0", "ib1", "ib2", "spare0", "bond0"} {
		made.Add(fakehost.HCA{Name: fmt.Sprint("rxe", i), Parent: parent, GIDs: 1024})
		made.Write(fmt.Sprintf("/sys/class/infiniband/rxe%d/ports/1/gid_attrs/types/0", i), "RoCE v2")
	}
	want := host.Scan(made.Root).HCAs
	for i := range min(len(want), len(live.HCAs)) { // The rate, the versions and the number of rdma_cm are the kernel's choice.
		want[i].Ports[0].Rate = live.HCAs[i].Ports[0].Rate
		want[i].Nodes[3].Minor = live.HCAs[i].Nodes[3].Minor
		want[i].Firmware = live.HCAs[i].Firmware
		want[i].VerbsABI = live.HCAs[i].VerbsABI
	}
	h.Equal(t, "the real host against the made-up one", want, live.HCAs)
}

func TestVethsCostNothing(t *testing.T) {
	c := start(t)
	c.install(values("quickstart", "mode=both", "config.periodicUpdateInterval=3600")...)
	observe := func() []string {
		time.Sleep(3 * time.Second) // Longer than the rescans that follow an event.
		return []string{c.metric("9410", "scans_total"), c.metric("9411", "scans_total"),
			c.kubectl("get", "resourceslices", "-o", "jsonpath={.items[*].metadata.resourceVersion}")}
	}
	before := observe()
	c.guest(`ip link add br-test type bridge
		for n in $(seq 500); do echo "link add v$n group 7 master br-test type veth peer name p$n"; done | ip -batch -
		ip link delete group 7; ip link delete br-test`)
	if slices.Contains(before, "") {
		t.Fatal(before)
	}
	h.Equal(t, "scans and slice versions", before, observe())
}

func TestConfigEditsAndEvents(t *testing.T) {
	c := start(t)
	// The lab has no Prometheus Operator. TestMonitoring covers those objects.
	settings := values("monitoring", "mode=both", "monitoring.podMonitor.enabled=false", "monitoring.prometheusRule.enabled=false")
	c.install(settings...)
	drivers := c.driverStatus("containerID")
	c.waitForKubectl(`"rxe0" is an RDMA device, not a netdev`, "describe", "node")
	out, err := c.Helm("test", lab.Release)
	h.Contains(t, fmt.Sprint(out, err), "failed")
	h.Contains(t, c.guest("wget -qO- http://127.0.0.1:9410/metrics | grep sent_pkts"), `rdma_shared_port_counter_total{counter="sent_pkts",hca="rxe0",port="1"}`)

	// The chart checks only the brackets of a glob, so this one reaches the driver.
	c.install(append(settings, "--set-json", `config.configList[2]={"resourceName": "bad", "selectors": {"rdmaDevices": ["rxe[0-]"]}}`)...)
	c.waitForKubectl("RDMAConfigRejected", "describe", "node")
	c.allocatable("rdma/hca", "63")

	c.install(append(settings, "--set", "config.configList[1].devices={ib1},config.configList[1].rdmaHcaMax=7")...)
	c.allocatable("rdma/mistake", "7")
	c.waitForKubectl(`value: "7"`, "get", "resourceslices", "-o", "yaml")
	h.Equal(t, "the drivers' containers", drivers, c.driverStatus("containerID"))
}
