package lab

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rdma-shared/rdma-shared-driver/test/checkout"
)

// nics are a guest's RDMA and spare NICs. lab-init names each by the last byte of its address: 1N is ibN, which
// carries rxeN and 192.168.1N.<the guest's number>, and 2N is spareN. ib0 and ib1 are on PCIe roots and NUMA nodes
// of their own.
var nics = []struct{ id, bus string }{{"10", "port0"}, {"11", "port1"}, {"12", "pcie.0"}, {"20", "pcie.0"}, {"21", "pcie.0"}}

const bootedLine = "lab-init: ready"

// guest is one node: a virtual machine with a kubelet.
type guest struct {
	lab    *Lab
	number int // from 1
	name   string
	// port and token are the kubelet's.
	port, token string
	shell       *shell // nil until it has booted
}

func (l *Lab) addGuests() {
	names := []string{Node}
	if l.TwoNodes {
		names = []string{"node-1", "node-2"}
	}
	if l.NoGuest {
		names = nil
	}
	for i, name := range names {
		l.guests = append(l.guests, &guest{lab: l, number: i + 1, name: name, token: rand.Text()})
	}
}

// file returns the name of one of the guest's files in the lab's directory.
func (g *guest) file(name string) string { return fmt.Sprint("guest", g.number, "-", name) }

func (g *guest) path(name string) string { return g.lab.path(g.file(name)) }

func (g *guest) start() error {
	if err := g.makeLabDisk(); err != nil {
		return err
	}
	if err := g.makeImageDisk(); err != nil {
		return err
	}
	args := strings.Fields(`-nodefaults -display none -machine q35 -accel tcg,thread=multi -cpu qemu64 -smp 2,sockets=2 -m 4G
		-object memory-backend-ram,id=ram0,size=2G -numa node,nodeid=0,cpus=0,memdev=ram0
		-object memory-backend-ram,id=ram1,size=2G -numa node,nodeid=1,cpus=1,memdev=ram1
		-device pxb-pcie,id=root0,bus_nr=64,numa_node=0,bus=pcie.0 -device pcie-root-port,id=port0,bus=root0,chassis=1
		-device pxb-pcie,id=root1,bus_nr=128,numa_node=1,bus=pcie.0 -device pcie-root-port,id=port1,bus=root1,chassis=2
		-device virtio-blk-pci,drive=root,bus=pcie.0 -device virtio-blk-pci,drive=lab,bus=pcie.0
		-device virtio-blk-pci,drive=images,bus=pcie.0
		-device virtio-net-pci,netdev=mgmt,mac=52:54:00:00:00:00,bus=pcie.0,romfile=`)
	args = append(args,
		"-kernel", checkout.Cached("guest/vmlinuz"), "-initrd", checkout.Cached("guest/initramfs.cpio"),
		// With two sockets the kernel would distrust the TSC, and each read of the emulated HPET stops both processors.
		"-append", fmt.Sprintf("console=ttyS0 mitigations=off cryptomgr.notests numa_balancing=disable tsc=reliable lab_number=%d lab_name=%s", g.number, g.name),
		"-drive", "id=root,if=none,format=raw,cache=unsafe,snapshot=on,file="+checkout.Cached("guest/disk.img"),
		"-drive", "id=lab,if=none,format=raw,readonly=on,file="+g.file("lab.img"),
		"-drive", "id=images,if=none,format=raw,cache=unsafe,file="+g.file("images.img"),
		"-serial", "file:"+g.file("console.log"),
		"-serial", "unix:"+g.file("shell.sock")+",server=on,wait=off",
		"-monitor", "unix:"+g.file("monitor.sock")+",server=on,wait=off",
		// With restrict=on, the guest can reach the API server and nothing else.
		"-netdev", fmt.Sprintf(`user,id=mgmt,restrict=on,hostfwd=tcp:127.0.0.1:%[1]s-:%[1]s,guestfwd=tcp:%s:6443-cmd:socat - TCP:127.0.0.1:%s`,
			g.port, guestAPIHost, g.lab.ports.api))
	for i, nic := range nics {
		backend := fmt.Sprintf("hubport,id=net%s,hubid=%d", nic.id, i)
		if g.lab.TwoNodes {
			backend = g.cable(nic.id)
		}
		device := fmt.Sprintf("virtio-net-pci,netdev=net%[1]s,mac=52:54:00:00:%02[2]d:%[1]s,bus=%[3]s,romfile=", nic.id, g.number, nic.bus)
		args = append(args, "-netdev", backend, "-device", device)
	}
	return g.lab.Spawn(g.file("qemu"), "qemu-system-x86_64", args...)
}

func (g *guest) boots() int {
	console, _ := os.ReadFile(g.path("console.log"))
	return strings.Count(string(console), bootedLine)
}

func (g *guest) waitForBoot(n int) error {
	return g.lab.Wait(g.name+" to boot", 8*time.Minute, func() error {
		if g.boots() < n {
			return errors.New(g.lab.tail(g.file("console.log"), 10))
		}
		return nil
	})
}

// connect waits for the first boot, and opens the shell.
func (g *guest) connect() error {
	if err := g.waitForBoot(1); err != nil {
		return err
	}
	conn, err := net.Dial("unix", g.path("shell.sock"))
	if err != nil {
		return err
	}
	g.shell = &shell{conn: conn, lines: bufio.NewReader(conn)}
	return g.keepImageDisk()
}

// waitForNode returns when the kubelet of the guest's current boot has reported that it takes pods.
func (g *guest) waitForNode() error {
	boot, err := g.shell.run("cat /proc/sys/kernel/random/boot_id")
	if err != nil {
		return err
	}
	return g.lab.Wait(g.name+" to be ready", 5*time.Minute, func() error {
		node, err := g.lab.Client.CoreV1().Nodes().Get(g.lab.ctx, g.name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		ready := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		})
		if !ready || len(node.Spec.Taints) > 0 || node.Status.NodeInfo.BootID != boot {
			return fmt.Errorf("conditions %v, taints %v", node.Status.Conditions, node.Spec.Taints)
		}
		return nil
	})
}

// Reboot resets the first guest, keeping its disk, and waits until the node is ready again.
func (l *Lab) Reboot() error {
	g := l.guests[0]
	if _, err := g.shell.run("sync"); err != nil {
		return err
	}
	monitor, err := net.Dial("unix", g.path("monitor.sock"))
	if err != nil {
		return err
	}
	defer monitor.Close()
	next := g.boots() + 1
	if _, err := fmt.Fprintln(monitor, "system_reset"); err != nil {
		return err
	}
	if err := g.waitForBoot(next); err != nil {
		return err
	}
	return g.waitForNode()
}
