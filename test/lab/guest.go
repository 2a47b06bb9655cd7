package lab

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rdma-shared/rdma-shared-driver/test/checkout"
)

// nics are the guest's RDMA and spare NICs. lab-init names each by the last byte of its address: 1N is ibN,
// which carries rxeN and 192.168.1N.1, and 2N is spareN. ib0 and ib1 are on PCIe roots and NUMA nodes of their own.
var nics = []struct{ id, bus string }{{"10", "port0"}, {"11", "port1"}, {"12", "pcie.0"}, {"20", "pcie.0"}, {"21", "pcie.0"}}

const bootedLine = "lab-init: ready"

func (l *Lab) startGuest() error {
	if err := l.makeLabDisk(); err != nil {
		return err
	}
	if err := l.makeImageDisk(); err != nil {
		return err
	}
	args := strings.Fields(`-nodefaults -display none -machine q35 -accel tcg,thread=multi -cpu qemu64 -smp 2,sockets=2 -m 4G
		-object memory-backend-ram,id=ram0,size=2G -numa node,nodeid=0,cpus=0,memdev=ram0
		-object memory-backend-ram,id=ram1,size=2G -numa node,nodeid=1,cpus=1,memdev=ram1
		-device pxb-pcie,id=root0,bus_nr=64,numa_node=0,bus=pcie.0 -device pcie-root-port,id=port0,bus=root0,chassis=1
		-device pxb-pcie,id=root1,bus_nr=128,numa_node=1,bus=pcie.0 -device pcie-root-port,id=port1,bus=root1,chassis=2
		-device virtio-blk-pci,drive=root,bus=pcie.0 -device virtio-blk-pci,drive=lab,bus=pcie.0
		-device virtio-blk-pci,drive=images,bus=pcie.0
		-drive id=lab,if=none,format=raw,readonly=on,file=lab.img -drive id=images,if=none,format=raw,cache=unsafe,file=images.img
		-device virtio-net-pci,netdev=mgmt,mac=52:54:00:00:00:00,bus=pcie.0,romfile=
		-serial file:console.log -serial unix:shell.sock,server=on,wait=off -monitor unix:monitor.sock,server=on,wait=off`)
	args = append(args,
		"-kernel", checkout.Cached("guest/vmlinuz"), "-initrd", checkout.Cached("guest/initramfs.cpio"),
		// With two sockets the kernel would distrust the TSC, and each read of the emulated HPET stops both processors.
		"-append", "console=ttyS0 quiet mitigations=off cryptomgr.notests numa_balancing=disable tsc=reliable",
		"-drive", "id=root,if=none,format=raw,cache=unsafe,snapshot=on,file="+checkout.Cached("guest/disk.img"),
		// With restrict=on, the guest can reach the API server and nothing else.
		"-netdev", fmt.Sprintf(`user,id=mgmt,restrict=on,hostfwd=tcp:127.0.0.1:%[1]s-:%[1]s,guestfwd=tcp:%s:6443-cmd:socat - TCP:127.0.0.1:%s`,
			l.ports.kubelet, guestAPIHost, l.ports.api))
	for i, nic := range nics {
		args = append(args, "-netdev", fmt.Sprintf("hubport,id=net%s,hubid=%d", nic.id, i),
			"-device", fmt.Sprintf("virtio-net-pci,netdev=net%[1]s,mac=52:54:00:00:00:%[1]s,bus=%s,romfile=", nic.id, nic.bus))
	}
	return l.Spawn("qemu", "qemu-system-x86_64", args...)
}

func (l *Lab) boots() int {
	console, _ := os.ReadFile(l.path("console.log"))
	return strings.Count(string(console), bootedLine)
}

func (l *Lab) waitForBoot(n int) error {
	return l.Wait("the guest to boot", 8*time.Minute, func() error {
		if l.boots() < n {
			return errors.New(l.tail("console.log", 10))
		}
		return nil
	})
}

func (l *Lab) waitForGuest() error {
	if err := l.waitForBoot(1); err != nil {
		return err
	}
	conn, err := net.Dial("unix", l.path("shell.sock"))
	if err != nil {
		return err
	}
	l.shell = &shell{conn: conn, lines: bufio.NewReader(conn)}
	if err := l.keepImageDisk(); err != nil {
		return err
	}
	return l.waitForNode()
}

// waitForNode returns when the kubelet of the guest's current boot has reported that it takes pods.
func (l *Lab) waitForNode() error {
	boot, err := l.Guest("cat /proc/sys/kernel/random/boot_id")
	if err != nil {
		return err
	}
	return l.Wait("the node to be ready", 5*time.Minute, func() error {
		node, err := l.Client.CoreV1().Nodes().Get(l.ctx, Node, metav1.GetOptions{})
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

// Reboot resets the guest, keeping its disk, and waits until the node is ready again.
func (l *Lab) Reboot() error {
	if _, err := l.Guest("sync"); err != nil {
		return err
	}
	monitor, err := net.Dial("unix", l.path("monitor.sock"))
	if err != nil {
		return err
	}
	defer monitor.Close()
	next := l.boots() + 1
	if _, err := fmt.Fprintln(monitor, "system_reset"); err != nil {
		return err
	}
	if err := l.waitForBoot(next); err != nil {
		return err
	}
	return l.waitForNode()
}

// shell is a root shell on the guest's second serial port.
type shell struct {
	sync.Mutex
	conn  net.Conn
	lines *bufio.Reader
}

// Guest runs a script as root on the node, stopping at its first failure, and returns its output.
func (l *Lab) Guest(script string) (string, error) {
	s := l.shell
	s.Lock()
	defer s.Unlock()
	// The output ends on a line of ours, since a daemon that the script starts may keep the port open.
	end := fmt.Sprintf("end-%d ", time.Now().UnixNano())
	quoted := "'" + strings.ReplaceAll(script, "'", `'\''`) + "'"
	if err := s.conn.SetDeadline(time.Now().Add(5 * time.Minute)); err != nil {
		return "", err
	}
	if _, err := fmt.Fprintf(s.conn, "sh -ec %s </dev/null; printf '\\n%s%%d\\n' $?\n", quoted, end); err != nil {
		return "", err
	}
	var out strings.Builder
	for {
		line, err := s.lines.ReadString('\n')
		if err != nil {
			return "", fmt.Errorf("in the guest, %s: %w\n%s", script, err, &out)
		}
		if status, done := strings.CutPrefix(line, end); done {
			if status != "0\n" {
				err = fmt.Errorf("in the guest, %s: exit status %s%s", script, status, &out)
			}
			return strings.TrimSpace(out.String()), err
		}
		out.WriteString(line)
	}
}
