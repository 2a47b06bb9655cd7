package lab

import (
	"fmt"
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/rdma-shared/rdma-shared-driver/test/checkout"
)

// The API server must reach each kubelet on loopback, but a kubelet reports only its own name and addresses.
// One that waits for a cloud provider leaves the Node's addresses alone, so the lab plays that part.
const twoNodeKubeletFlags = " --cloud-provider=external --register-node=false"

// routedPodNetwork is the CNI config of the node of a number. lab-join routes the other node's subnet.
const routedPodNetwork = `{"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true,
	"ipam": {"type": "host-local", "subnet": "10.88.%d.0/24", "routes": [{"dst": "10.88.0.0/16"}, {"dst": "172.31.0.0/24"}], "dataDir": "/run/cni"}}]}`

// createNode makes the Node of a guest whose kubelet does not.
func (g *guest) createNode() error {
	_, err := g.lab.Client.CoreV1().Nodes().Create(g.lab.ctx, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: g.name, Labels: map[string]string{corev1.LabelHostname: g.name, corev1.LabelOSStable: "linux"}},
		Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{
			{Type: corev1.NodeInternalIP, Address: fmt.Sprint("172.31.0.", g.number)},
			{Type: corev1.NodeInternalDNS, Address: "localhost"},
		}},
	}, metav1.CreateOptions{})
	return err
}

// cable returns QEMU's network backend that joins a NIC to the same NIC of the other guest.
func (g *guest) cable(nic string) string {
	return fmt.Sprintf("dgram,id=net%[1]s,local.type=unix,local.path=nic%[1]s-%[2]d.sock,remote.type=unix,remote.path=nic%[1]s-%[3]d.sock",
		nic, g.number, 3-g.number)
}

// macvlanNetwork returns the CNI config of the manual's NetworkAttachmentDefinition, with this node's 16 addresses.
func (g *guest) macvlanNetwork() (string, error) {
	text, err := os.ReadFile(checkout.Path("demo/multus/network.yaml"))
	if err != nil {
		return "", err
	}
	var definition struct{ Spec struct{ Config string } }
	if err := yaml.Unmarshal(text, &definition); err != nil {
		return "", err
	}
	first := 16 * g.number
	ownRange := strings.NewReplacer(`.16"`, fmt.Sprintf(`.%d"`, first), `.31"`, fmt.Sprintf(`.%d"`, first+15))
	return ownRange.Replace(definition.Spec.Config), nil
}
