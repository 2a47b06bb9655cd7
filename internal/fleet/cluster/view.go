package cluster

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/cordon"
	"github.com/rdma-shared/rdma-shared-driver/internal/fabricready"
	"github.com/rdma-shared/rdma-shared-driver/internal/naming"
)

// defaultPrefix marks a pool that no config or class tells of, as with a DaemonSet of the user's own.
const defaultPrefix = "rdma/"

// These find the pool in the selector of a class of the chart.
var (
	prefixInCEL = regexp.MustCompile(`\.resourcePrefix\s*==\s*["']([^"']+)["']`)
	nameInCEL   = regexp.MustCompile(`\.resourceName\s*==\s*["']([^"']+)["']`)
)

// Scope says what to read.
type Scope struct {
	// Namespace is that of the holders. It is empty for all.
	Namespace string
	// Named are resources that the user has named, and that therefore count as pools.
	Named []string
	// Node, if set, is the only one whose pods are read.
	Node string
	// EveryPod also looks for pods that a device plugin has admitted where none serves a pool now, as after a change of mode.
	EveryPod bool
	// NoHolders leaves out claims and pods.
	NoHolders bool
	// ForAllocator also keeps the slices and allocations of all drivers, which takes much more memory.
	ForAllocator bool
}

// View is what a user can see of the pools.
type View struct {
	// Offers are sorted by pool, node and plugin.
	Offers []*Offer
	// Holders are sorted by namespace, pod and pool.
	Holders []Holder
	// Nodes have their labels, taints, pod networks, resources, boot ID and the check's condition, and nothing else.
	Nodes map[string]*corev1.Node
	// Cordons are by node.
	Cordons map[string][]cordon.Entry
	Classes map[string]Class
	// Slices are by node, and under "" if they are not of one node. They have the taints of the DeviceTaintRules.
	Slices map[string][]*resourceapi.ResourceSlice
	// Allocated has what claims hold, by the name of the ResourceSlice pool.
	Allocated map[string][]resourceapi.DeviceRequestAllocationResult

	// These say which lists the user may read. SeesHolders is by plugin.
	SeesNodes, SeesSlices, SeesClasses bool
	SeesHolders                        map[string]bool

	scope          Scope
	seesTaintRules bool
	// names has the name of each pool that a config, a class or a node has, by its ID.
	names       map[string]string
	offers      map[offerKey]*Offer
	bySlicePool map[string]*Offer
}

// Class is a DeviceClass.
type Class struct {
	*resourceapi.DeviceClass
	// Ours is set if it selects devices of this driver.
	Ours bool
	// Pool is empty for a class that somebody has written in another way than the chart does.
	Pool string
}

// Read returns what the nodes offer, and who holds it.
func (c *Client) Read(ctx context.Context, scope Scope) (*View, error) {
	v := &View{
		Nodes:       map[string]*corev1.Node{},
		Cordons:     map[string][]cordon.Entry{},
		Classes:     map[string]Class{},
		Slices:      map[string][]*resourceapi.ResourceSlice{},
		Allocated:   map[string][]resourceapi.DeviceRequestAllocationResult{},
		SeesHolders: map[string]bool{},
		scope:       scope,
		names:       map[string]string{},
		offers:      map[offerKey]*Offer{},
		bySlicePool: map[string]*Offer{},
	}
	var claims []claim
	var configured []string
	var seesConfigs bool
	group, reading := errgroup.WithContext(ctx)
	group.Go(func() error { return c.readNodes(reading, v) })
	group.Go(func() error { return c.readSlices(reading, v) })
	group.Go(func() error { return c.readClasses(reading, v) })
	group.Go(func() (err error) {
		if !scope.NoHolders {
			claims, err = c.readClaims(reading, v)
		}
		return err
	})
	group.Go(func() (err error) {
		configured, err = c.configuredPools(reading)
		seesConfigs = err == nil
		if err != nil && !apierrors.IsForbidden(err) {
			return fmt.Errorf("read the driver's config: %w", err)
		}
		return nil
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	v.listOffers(configured)

	// Most users may read neither of these. They are told so only where it can change their answer.
	if !seesConfigs && len(scope.Named) == 0 && v.mayMissPools() {
		c.lacks("get configmaps"+In(""), "a legacy pool whose name does not start with "+defaultPrefix+" is found only if you name it")
	}
	if !v.seesTaintRules && v.SeesHolders[DRA] && scope.Namespace == "" && len(v.bySlicePool) > 0 {
		c.lacks("list devicetaintrules.resource.k8s.io", "shares that such a rule holds count as free")
	}
	if scope.NoHolders {
		return v, nil
	}
	return v, c.listHolders(ctx, v, claims)
}

// SeesAll reports whether the user may read the nodes, their offers and all holders.
func (v *View) SeesAll() bool {
	return v.SeesNodes && v.SeesSlices && v.SeesHolders[DRA] && v.SeesHolders[Legacy]
}

func idOf(pool string) string {
	_, resourceName, _ := strings.Cut(pool, "/")
	return naming.Unique(resourceName, pool)
}

func (v *View) addPool(pool string) {
	if pool != "" {
		v.names[idOf(pool)] = pool
	}
}

// poolWithID returns the name of a pool, or its ID if that is all that is known. The hash in the ID tells a right guess.
func (v *View) poolWithID(id string, guesses ...string) string {
	if name, known := v.names[id]; known {
		return name
	}
	for _, guess := range slices.Concat(v.scope.Named, guesses) {
		if idOf(guess) == id {
			return guess
		}
	}
	return id
}

// IsPool reports whether a config, a class or a node has a pool of this name.
func (v *View) IsPool(name string) bool {
	return strings.Contains(name, "/") && v.names[idOf(name)] == name
}

// MayBePool is IsPool, and also true for a name with the default prefix, or one that the user has given.
func (v *View) MayBePool(name string) bool {
	return strings.HasPrefix(name, defaultPrefix) || v.IsPool(name) || strings.Contains(name, "/") && slices.Contains(v.scope.Named, name)
}

// Pools returns the sorted names for which IsPool holds.
func (v *View) Pools() []string { return slices.Sorted(maps.Values(v.names)) }

// mayMissPools reports whether a node has a resource that only the config could show to be a pool.
func (v *View) mayMissPools() bool {
	for _, node := range v.Nodes {
		for name := range node.Status.Capacity {
			if strings.Contains(string(name), "/") && !v.MayBePool(string(name)) {
				// Where the DRA driver is installed, each pool has a class.
				return len(v.OurClasses()) == 0
			}
		}
	}
	return false
}

// OurClasses returns the sorted names of the classes that select devices of this driver.
func (v *View) OurClasses() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(v.Classes)), func(name string) bool { return !v.Classes[name].Ours })
}

// ClassOfLimit returns the class through which DRA serves a name in "limits", or the zero Class.
func (v *View) ClassOfLimit(name string) Class {
	for _, class := range v.Classes {
		explicit := class.Spec.ExtendedResourceName
		if name == resourceapi.ResourceDeviceClassPrefix+class.Name || explicit != nil && *explicit == name {
			return class
		}
	}
	return Class{}
}

func (c *Client) readNodes(ctx context.Context, v *View) (err error) {
	err = Each(ctx, c.CoreV1().Nodes().List, metav1.ListOptions{}, func(node *corev1.Node) {
		v.Cordons[node.Name] = cordonOf(node)
		v.Nodes[node.Name] = &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: node.Name, Labels: node.Labels},
			Spec:       corev1.NodeSpec{Taints: node.Spec.Taints, PodCIDRs: node.Spec.PodCIDRs},
			Status: corev1.NodeStatus{
				Capacity:    node.Status.Capacity,
				Allocatable: node.Status.Allocatable,
				NodeInfo:    corev1.NodeSystemInfo{BootID: node.Status.NodeInfo.BootID},
				Conditions:  fabricready.Only(node.Status.Conditions),
			},
		}
	})
	v.SeesNodes, err = c.Allowed(err, "list nodes", "the pools of the legacy plugin, and cordons, are not shown")
	return err
}

func (c *Client) readClasses(ctx context.Context, v *View) (err error) {
	err = Each(ctx, c.ResourceV1().DeviceClasses().List, metav1.ListOptions{}, func(class *resourceapi.DeviceClass) {
		v.Classes[class.Name] = classOf(class)
	})
	v.SeesClasses, err = c.Allowed(ifServed(err), "list deviceclasses.resource.k8s.io", "it is not known which pool a claim asks for")
	return err
}

func classOf(object *resourceapi.DeviceClass) Class {
	class := Class{DeviceClass: object}
	for _, selector := range object.Spec.Selectors {
		if selector.CEL == nil || !strings.Contains(selector.CEL.Expression, api.DriverName) {
			continue
		}
		class.Ours = true
		prefixes := prefixInCEL.FindAllStringSubmatch(selector.CEL.Expression, -1)
		names := nameInCEL.FindAllStringSubmatch(selector.CEL.Expression, -1)
		if len(prefixes) == 1 && len(names) == 1 {
			class.Pool = prefixes[0][1] + "/" + names[0][1]
		}
	}
	return class
}
