package cluster

import (
	"cmp"
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/naming"
	"github.com/rdma-shared/rdma-shared-driver/pkg/config"
)

const (
	// ChartLabel selects the objects of the chart.
	ChartLabel = "app.kubernetes.io/part-of=rdma-shared-driver"
	// defaultPrefix marks a pool that no config or class tells of, as with a DaemonSet of the user's own.
	defaultPrefix = "rdma/"
)

// These find the pool in the selector of a class of the chart.
var (
	prefixInCEL = regexp.MustCompile(`\.resourcePrefix\s*==\s*["']([^"']+)["']`)
	nameInCEL   = regexp.MustCompile(`\.resourceName\s*==\s*["']([^"']+)["']`)
)

// View is what a user can see of the pools.
type View struct {
	// Offers are sorted by pool and node.
	Offers []*Offer
	// Nodes have their labels, taints, cordon and resources, and nothing else.
	Nodes   map[string]*corev1.Node
	Classes map[string]Class
	// These say which lists the user may read.
	SeesNodes, SeesSlices, SeesClasses bool

	// names has the name of each pool that is known, by its ID.
	names map[string]string
	// onlyNamed has the pools that the user has named, and of which the cluster shows no trace.
	onlyNamed map[string]bool
	// byDRA has the offers of DRA by the name of their ResourceSlice pool.
	byDRA map[string]*Offer
	// byPlugin has the others by pool and node.
	byPlugin map[[2]string]*Offer
}

// Class is a DeviceClass.
type Class struct {
	// Ours is set if it selects devices of this driver.
	Ours bool
	// Pool is empty for a class that somebody has written in another way than the chart does.
	Pool string
	// Resource is the name in "limits" that it serves, if any.
	Resource string
}

// Look reads the offers, but not who holds them. more are pools that the user has named.
func (r *Reader) Look(ctx context.Context, more ...string) (*View, error) {
	v := &View{
		Nodes:     map[string]*corev1.Node{},
		Classes:   map[string]Class{},
		names:     map[string]string{},
		onlyNamed: map[string]bool{},
		byDRA:     map[string]*Offer{},
		byPlugin:  map[[2]string]*Offer{},
	}
	var configured []string
	err := together(
		func() error { return r.readNodes(ctx, v) },
		func() error { return r.readSlices(ctx, v) },
		func() error { return r.readClasses(ctx, v) },
		func() (err error) {
			configured, err = r.readConfigs(ctx)
			return err
		},
	)
	if err != nil {
		return nil, err
	}
	for _, name := range configured {
		v.know(name)
	}
	for _, class := range v.Classes {
		v.know(class.Pool)
	}
	for _, name := range more {
		if !v.IsPool(name) {
			v.onlyNamed[name] = true
			v.know(name)
		}
	}
	v.nameOffers()
	v.addPluginOffers()
	for _, offer := range v.Offers {
		delete(v.onlyNamed, offer.Pool)
	}
	slices.SortFunc(v.Offers, func(a, b *Offer) int {
		return cmp.Or(strings.Compare(a.Pool, b.Pool), strings.Compare(a.Node, b.Node), strings.Compare(a.Through, b.Through))
	})
	return v, nil
}

func idOf(pool string) string {
	_, resourceName, _ := strings.Cut(pool, "/")
	return naming.Unique(resourceName, pool)
}

func (v *View) know(pool string) {
	if pool != "" {
		v.names[idOf(pool)] = pool
	}
}

// IsPool reports whether a name in "limits" is that of a pool.
func (v *View) IsPool(name string) bool {
	return strings.Contains(name, "/") && v.names[idOf(name)] == name
}

// MayBePool is IsPool, and also true for any name with the default prefix.
func (v *View) MayBePool(name string) bool {
	return strings.HasPrefix(name, defaultPrefix) || v.IsPool(name)
}

// Pools returns the sorted names of the pools that a config, a class or a node has.
func (v *View) Pools() []string {
	names := slices.Sorted(maps.Values(v.names))
	return slices.DeleteFunc(names, func(name string) bool { return v.onlyNamed[name] })
}

// ServesLimits reports whether DRA serves a pool to pods that name it in "limits".
func (v *View) ServesLimits(pool string) bool {
	for _, class := range v.Classes {
		if class.Ours && class.Resource == pool {
			return true
		}
	}
	return false
}

// Cordon returns the names in a node's cordon annotation.
func (v *View) Cordon(node string) []string {
	if v.Nodes[node] == nil {
		return nil
	}
	return naming.Cordoned(v.Nodes[node].Annotations[api.Cordon])
}

func (r *Reader) readNodes(ctx context.Context, v *View) (err error) {
	err = Pages(ctx, metav1.ListOptions{}, r.Client.CoreV1().Nodes().List, func(page *corev1.NodeList) {
		for _, node := range page.Items {
			v.Nodes[node.Name] = &corev1.Node{
				ObjectMeta: metav1.ObjectMeta{Name: node.Name, Labels: node.Labels, Annotations: map[string]string{api.Cordon: node.Annotations[api.Cordon]}},
				Spec:       corev1.NodeSpec{Taints: node.Spec.Taints},
				Status:     corev1.NodeStatus{Capacity: node.Status.Capacity, Allocatable: node.Status.Allocatable},
			}
		}
	})
	v.SeesNodes, err = r.Allowed(err, Lack{"list nodes", "the pools of the legacy plugin, and cordons, are not shown"})
	return err
}

func (r *Reader) readClasses(ctx context.Context, v *View) (err error) {
	err = Pages(ctx, metav1.ListOptions{}, r.Client.ResourceV1().DeviceClasses().List, func(page *resourceapi.DeviceClassList) {
		for i := range page.Items {
			v.Classes[page.Items[i].Name] = classOf(&page.Items[i])
		}
	})
	v.SeesClasses, err = r.Allowed(err, Lack{"list deviceclasses.resource.k8s.io", "it is not known which pool a claim asks for"})
	return err
}

func classOf(object *resourceapi.DeviceClass) (class Class) {
	if object.Spec.ExtendedResourceName != nil {
		class.Resource = *object.Spec.ExtendedResourceName
	}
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

// readConfigs returns the names of the pools in the chart's ConfigMaps. Nothing else tells a pool of the legacy
// plugin from the resource of any other device plugin.
func (r *Reader) readConfigs(ctx context.Context) (names []string, err error) {
	err = Pages(ctx, metav1.ListOptions{LabelSelector: ChartLabel}, r.Client.CoreV1().ConfigMaps("").List, func(page *corev1.ConfigMapList) {
		for _, configMap := range page.Items {
			// The dashboard's has no config, and the driver itself reports one that is broken.
			file, err := config.Parse(configMap.Name, []byte(configMap.Data["config.json"]))
			if err != nil {
				continue
			}
			for _, pool := range file.Pools {
				names = append(names, pool.Name())
			}
		}
	})
	_, err = r.Allowed(err, Lack{"list configmaps" + In(""), "in mode legacy, a pool whose name does not start with " + defaultPrefix + " is found only if you name it"})
	return names, err
}
