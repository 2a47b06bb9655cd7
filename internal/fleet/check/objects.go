package check

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/fabric"
)

const (
	// label is on all objects of a check.
	label         = api.DriverName + "/check"
	containerName = "check"
	// nobody is the user of the pods, since an image's own may be root.
	nobody = 65534
)

func (c *checker) container(n *node) cluster.Container {
	return cluster.Container{Namespace: c.Namespace, Pod: n.podName, Name: containerName}
}

func (c *checker) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Namespace: c.Namespace, Labels: map[string]string{label: c.name}, OwnerReferences: c.owners}
}

func (c *checker) ours() metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: label + "=" + c.name}
}

// lifetime is what the check takes if every run hangs.
func (c *checker) lifetime() time.Duration {
	batches := time.Duration((len(c.nodes) + atOnce - 1) / atOnce)
	return c.StartTimeout + execTime + batches*fabric.Rounds*(2*c.RunTimeout+10*time.Second)
}

// idlePod is what the Pod Security level "restricted" allows. It asks for no CPU, so that it fits on a busy node.
func (c *checker) idlePod() corev1.PodSpec {
	seconds := int64(c.lifetime().Seconds())
	return corev1.PodSpec{
		RestartPolicy:         corev1.RestartPolicyNever,
		ActiveDeadlineSeconds: &seconds,
		// With 0 the API server would forget the pod while it still has its share.
		TerminationGracePeriodSeconds: new(int64(1)),
		AutomountServiceAccountToken:  new(false),
		EnableServiceLinks:            new(false),
		SecurityContext: &corev1.PodSecurityContext{
			RunAsUser:      new(int64(nobody)),
			RunAsNonRoot:   new(true),
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
		Containers: []corev1.Container{{
			Name:                     containerName,
			Image:                    c.Image,
			Command:                  []string{"sh", "-c", fmt.Sprintf("trap 'exit 0' TERM; sleep %d & wait $!", seconds)},
			TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
			SecurityContext: &corev1.SecurityContext{
				AllowPrivilegeEscalation: new(false),
				Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			},
		}},
	}
}

// pod goes through the scheduler, which alone allocates claims.
func (c *checker) pod(n *node) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: c.meta(n.podName), Spec: c.idlePod()}
	pod.Annotations = c.Annotations
	pod.Spec.HostNetwork = c.hostNetwork
	// GPU nodes mostly have a taint, and a node that is being mended is cordoned.
	pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	onNode := corev1.NodeSelectorRequirement{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{n.name}}
	pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{onNode}}},
		},
	}}
	resources := &pod.Spec.Containers[0].Resources
	if n.usesClaim() {
		pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "rdma", ResourceClaimName: &n.podName}}
		resources.Claims = []corev1.ResourceClaim{{Name: "rdma"}}
	} else {
		resources.Limits = corev1.ResourceList{corev1.ResourceName(c.Pool): resource.MustParse("1")}
	}
	return pod
}

// claim is for one share, or for one of each HCA that has a free one in a perHCA pool. Only there do devices name different HCAs.
func (c *checker) claim(n *node) *resourceapi.ResourceClaim {
	hcas := map[string]bool{}
	for _, d := range n.offer.Devices {
		if isFree(d) {
			hcas[d.HCA] = true
		}
	}
	claim := &resourceapi.ResourceClaim{ObjectMeta: c.meta(n.podName)}
	claim.Spec.Devices.Requests = []resourceapi.DeviceRequest{{
		Name:    "rdma",
		Exactly: &resourceapi.ExactDeviceRequest{DeviceClassName: c.class, Count: int64(len(hcas))},
	}}
	return claim
}

// classOf returns the name that the chart gives to the pool's DeviceClass, unless the pool has only others.
func classOf(view *cluster.View, pool string) string {
	prefix, name, _ := strings.Cut(pool, "/")
	ofChart := strings.ToLower(strings.ReplaceAll(name, "_", "-")) + "." + prefix
	classes := slices.DeleteFunc(view.OurClasses(), func(class string) bool { return view.Classes[class].Pool != pool })
	if len(classes) == 0 || slices.Contains(classes, ofChart) {
		return ofChart
	}
	return classes[0]
}
