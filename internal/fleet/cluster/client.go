// Package cluster reads which pools the nodes offer and who holds them, and asks the driver's pods for their reports.
//
// It reads what its user may read, and takes note of the permissions that it lacks for the rest.
package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"
)

// Client is a client of one cluster. It is safe for concurrent use.
type Client struct {
	kubernetes.Interface
	Config *rest.Config

	mu sync.Mutex
	// lacking has the effect of each permission that a read has lacked.
	lacking map[string]string
}

// NewClient makes no request.
func NewClient(config *rest.Config) (*Client, error) {
	clientset, err := kubernetes.NewForConfig(config)
	return &Client{Interface: clientset, Config: config}, err
}

// ForLargeLists changes a config, and returns it. The pages of a list come one after another, so the default of 5
// requests a second would only add pauses.
func ForLargeLists(config *rest.Config) *rest.Config {
	config.QPS = -1
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	return config
}

// Permission is one that the user lacks.
type Permission struct {
	// Name is as "kubectl auth can-i" takes it, such as "list nodes".
	Name string `json:"permission"`
	// Effect says what is missing from the answer without it.
	Effect string `json:"effect"`
}

// Lacking returns the permissions that reads have lacked so far.
func (c *Client) Lacking() (lacking []Permission) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(c.lacking)) {
		lacking = append(lacking, Permission{name, c.lacking[name]})
	}
	return lacking
}

// Allowed judges the result of a read. If that was forbidden, it takes note, and returns false and no error.
func (c *Client) Allowed(err error, permission, effect string) (bool, error) {
	if apierrors.IsForbidden(err) {
		c.lacks(permission, effect)
		return false, nil
	}
	if err != nil {
		return false, fmt.Errorf("%s: %w", permission, err)
	}
	return true, nil
}

func (c *Client) lacks(permission, effect string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lacking == nil {
		c.lacking = map[string]string{}
	}
	c.lacking[permission] = effect
}

// In words a namespace as a flag of kubectl. The empty one stands for all.
func In(namespace string) string {
	if namespace == "" {
		return " --all-namespaces"
	}
	return " -n " + namespace
}

// Each calls take for each item of a list. It reads in pages, so that a large list need not fit in memory.
func Each[Item, List runtime.Object](ctx context.Context, list func(context.Context, metav1.ListOptions) (List, error), options metav1.ListOptions, take func(Item)) error {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		var page List
		err := Retry(ctx, func() (err error) {
			page, err = list(ctx, options)
			return err
		})
		if err != nil && options.Continue != "" {
			// This drops the status. Callers go on after NotFound or Forbidden, and would take a part for the whole.
			return nil, fmt.Errorf("the list broke off: %s", err.Error())
		}
		return page, err
	})
	pages.PageBufferSize = 1
	return pages.EachListItem(ctx, options, func(item runtime.Object) error {
		take(item.(Item))
		return nil
	})
}

// ifServed takes a list of an API that the cluster lacks, as one without DRA does, for an empty one.
func ifServed(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
