package lab

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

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

// start resumes a copy of the saved guest, and makes it a node of this lab.
func (g *guest) start() error {
	if err := g.runQEMU(); err != nil {
		return err
	}
	if err := g.waitForMonitor("info status", "running"); err != nil {
		return err
	}
	conn, err := net.Dial("unix", g.path("shell.sock"))
	if err != nil {
		return err
	}
	g.shell = &shell{conn: conn, lines: bufio.NewReader(conn)}
	files, err := g.nodeFiles()
	if err != nil {
		return err
	}
	// The guest's clock has stood still since it was saved.
	script := fmt.Sprintf("date -s @%d; mkdir /etc/lab\n", time.Now().Unix())
	for name, content := range files {
		script += fmt.Sprintf("cat >%s <<'END'\n%s\nEND\n", name, content)
	}
	_, err = g.shell.run(script + "lab-join")
	return err
}

// nodeFiles returns the files that differ from node to node, by their paths in the guest.
func (g *guest) nodeFiles() (map[string]string, error) {
	l := g.lab
	ca, err := os.ReadFile(l.path("ca.crt"))
	if err != nil {
		return nil, err
	}
	files := map[string]string{
		"/etc/lab/ca.crt":     string(ca),
		"/etc/lab/kubeconfig": string(kubeconfig(guestAPIHost+":6443", "/etc/lab/ca.crt", g.token)),
	}
	kubelet := "kubelet"
	if l.Old {
		kubelet = "/lab/old/kubelet"
	}
	kubelet += " --port=" + g.port + " --feature-gates=" + l.FeatureGates
	if l.TwoNodes {
		kubelet += twoNodeKubeletFlags
		files["/etc/cni/net.d/10-lab.conflist"] = fmt.Sprintf(routedPodNetwork, g.number)
	}
	// These are the first three bytes of the addresses that demo/job/values.yaml, or else the CNI config, gives pods on ib0.
	podsOnIB0 := "198.18.32"
	if l.CNIMacvlan {
		podsOnIB0 = "192.168.10"
		files["/etc/cni/net.d/20-roce.conflist"], err = g.macvlanNetwork()
	}
	files["/etc/lab/node"] = fmt.Sprintf("name=%s number=%d two_nodes=%t pods_on_ib0=%s kubelet='%s'", g.name, g.number, l.TwoNodes, podsOnIB0, kubelet)
	return files, err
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
	err := g.boot(func() error {
		_, err := g.monitor("system_reset")
		return err
	})
	if err != nil {
		return err
	}
	return g.waitForNode()
}
