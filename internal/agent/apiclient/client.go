// Package apiclient connects both plugins to the API server, and reports when that stops letting them in.
//
// It must not import client-go's clientset or typed clients. They link the types of every API group, which the
// legacy plugin has no memory for.
package apiclient

import (
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/rdma-shared/rdma-shared-driver/internal/agent/node"
)

// codecs decode a Node, a watch event and a Status.
var codecs = func() serializer.CodecFactory {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(corev1.SchemeGroupVersion, &corev1.Node{})
	metav1.AddToGroupVersion(scheme, corev1.SchemeGroupVersion)
	return serializer.NewCodecFactory(scheme)
}()

// Client is a process's connection to the API server. The caller runs Node, and polls Monitor.
type Client struct {
	// Config and HTTP are for making a clientset that shares the connection, and whose requests Monitor sees.
	Config  *rest.Config
	HTTP    *http.Client
	Node    *node.Source
	Monitor *Monitor
}

// New makes no request. Without a kubeconfig it uses the pod's service account. client-go reads the files of
// the token and the CA again from time to time, so both can be rotated.
func New(kubeconfig, nodeName, version string) (*Client, error) {
	rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{}).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("configure the Kubernetes client: %w; mount the pod's service account token or, outside a pod, pass --kubeconfig", err)
	}
	// Each claim costs one GET, and a job can start a node's worth of pods at once.
	config.QPS = 200
	config.Burst = 1000
	config.UserAgent = "rdma-shared-driver/" + version

	monitor := &Monitor{}
	config.Wrap(monitor.wrap)
	config.Wrap(obeyRetryAfter)
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("configure the Kubernetes client: %w", err)
	}
	monitor.client = httpClient

	coreConfig := rest.CopyConfig(config)
	coreConfig.APIPath = "/api"
	coreConfig.GroupVersion = &corev1.SchemeGroupVersion
	coreConfig.NegotiatedSerializer = codecs.WithoutConversion()
	coreConfig.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	core, err := rest.RESTClientForConfigAndClient(coreConfig, httpClient)
	if err != nil {
		return nil, fmt.Errorf("configure the Kubernetes client: %w", err)
	}
	return &Client{Config: config, HTTP: httpClient, Node: &node.Source{Name: nodeName, Client: core}, Monitor: monitor}, nil
}
