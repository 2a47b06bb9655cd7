package cli

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
)

// onlyPods returns a client whose lists of pods have only those named, as namespace/name. kubectl's drain library runs
// a caller's filters after its own, so a bare pod or a DaemonSet that does not hold the HCA would stop the drain.
// Each pod that a list has had is added to listed.
func onlyPods(client kubernetes.Interface, names, listed sets.Set[string]) kubernetes.Interface {
	return narrowClient{client, names, listed}
}

type narrowClient struct {
	kubernetes.Interface
	names, listed sets.Set[string]
}

func (c narrowClient) CoreV1() typedcorev1.CoreV1Interface {
	return narrowCore{c.Interface.CoreV1(), c.names, c.listed}
}

type narrowCore struct {
	typedcorev1.CoreV1Interface
	names, listed sets.Set[string]
}

func (c narrowCore) Pods(namespace string) typedcorev1.PodInterface {
	return narrowPods{c.CoreV1Interface.Pods(namespace), c.names, c.listed}
}

type narrowPods struct {
	typedcorev1.PodInterface
	names, listed sets.Set[string]
}

func (p narrowPods) List(ctx context.Context, options metav1.ListOptions) (*corev1.PodList, error) {
	list, err := p.PodInterface.List(ctx, options)
	if err != nil {
		return nil, err
	}
	list.Items = slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return !p.names.Has(pod.Namespace + "/" + pod.Name) })
	for _, pod := range list.Items {
		p.listed.Insert(pod.Namespace + "/" + pod.Name)
	}
	return list, nil
}
