package plan

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"strings"

	"helm.sh/helm/v4/pkg/chart/common"
	chartutil "helm.sh/helm/v4/pkg/chart/common/util"
	"helm.sh/helm/v4/pkg/chart/loader/archive"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/engine"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/yaml"

	"github.com/rdma-shared/rdma-shared-driver/deployments/helm"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
)

// chartRefusal matches the error of a template that calls "fail". Any other error of a template is one of the cluster,
// or of a value of the wrong type.
var chartRefusal = regexp.MustCompile(`(?s)^execution error at \(.*?\): (.*)`)

// chartValues are those that plan takes as they are, with the chart's defaults.
type chartValues struct {
	Mode              string              `json:"mode"`
	AllowedNamespaces map[string][]string `json:"allowedNamespaces"`
}

// installation is what the chart would install.
type installation struct {
	chartValues
	// refusal says why Helm would not install it. The rest is then empty.
	refusal string
	config  []byte
	// drivers has the pod of each DaemonSet, DRA's first.
	drivers []cluster.Driver
}

// driver returns that of a plugin, and whether the mode has that plugin.
func (i *installation) driver(plugin string) (cluster.Driver, bool) {
	for _, d := range i.drivers {
		if d.Plugin() == plugin {
			return d, true
		}
	}
	return cluster.Driver{}, false
}

func loadChart() (*chart.Chart, error) {
	var files []*archive.BufferedFile
	err := fs.WalkDir(helm.Files, helm.ChartDir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := helm.Files.ReadFile(path)
		files = append(files, &archive.BufferedFile{Name: strings.TrimPrefix(path, helm.ChartDir+"/"), Data: data})
		return err
	})
	if err != nil {
		return nil, err
	}
	return loader.LoadFiles(files)
}

// capabilitiesOf returns what the chart's templates can ask of a cluster: its version, and the kinds that it serves.
func capabilitiesOf(client discovery.DiscoveryInterface) (*common.Capabilities, error) {
	server, err := client.ServerVersion()
	if err != nil {
		return nil, fmt.Errorf("get the cluster's version: %w", err)
	}
	version, err := common.ParseKubeVersion(server.GitVersion)
	if err != nil {
		return nil, err
	}
	// Like Helm, this goes on without an API of another program that does not answer.
	_, lists, err := client.ServerGroupsAndResources()
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return nil, fmt.Errorf("list the cluster's APIs: %w", err)
	}
	capabilities := &common.Capabilities{KubeVersion: *version, HelmVersion: common.DefaultCapabilities.HelmVersion}
	for _, list := range lists {
		capabilities.APIVersions = append(capabilities.APIVersions, list.GroupVersion)
		for _, resource := range list.APIResources {
			capabilities.APIVersions = append(capabilities.APIVersions, list.GroupVersion+"/"+resource.Kind)
		}
	}
	return capabilities, nil
}

// render does what "helm upgrade" does before it changes anything. release is NAMESPACE/NAME.
func render(ctx context.Context, helmEngine engine.Engine, capabilities *common.Capabilities, release string, values *Values) (*installation, error) {
	loaded, err := loadChart()
	if err != nil {
		return nil, err
	}
	options := common.ReleaseOptions{IsUpgrade: true}
	options.Namespace, options.Name, _ = strings.Cut(release, "/")
	input, err := chartutil.ToRenderValues(loaded, values.target(), options, capabilities)
	if err != nil {
		return &installation{refusal: strings.Join(strings.Fields(err.Error()), " ")}, nil
	}
	files, err := helmEngine.RenderWithContext(ctx, loaded, input)
	if refusal := chartRefusal.FindStringSubmatch(fmt.Sprint(err)); refusal != nil {
		return &installation{refusal: refusal[1]}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("render the chart: %w", err)
	}

	installed := &installation{}
	allValues, err := input.Table("Values")
	if err != nil {
		return nil, err
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(allValues, &installed.chartValues); err != nil {
		return nil, err
	}
	return installed, installed.readObjects(files)
}

func (i *installation) readObjects(files map[string]string) error {
	const templates = helm.ChartDir + "/templates/"
	var configMap corev1.ConfigMap
	if err := yaml.Unmarshal([]byte(files[templates+"configmap.yaml"]), &configMap); err != nil {
		return fmt.Errorf("read the chart's ConfigMap: %w", err)
	}
	i.config = []byte(configMap.Data["config.json"])
	documents := utilyaml.NewYAMLToJSONDecoder(strings.NewReader(files[templates+"daemonsets.yaml"]))
	for {
		var set appsv1.DaemonSet
		err := documents.Decode(&set)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("read the chart's DaemonSets: %w", err)
		}
		if set.Kind != "" {
			i.drivers = append(i.drivers, cluster.Driver{Pod: &corev1.Pod{ObjectMeta: set.Spec.Template.ObjectMeta, Spec: set.Spec.Template.Spec}})
		}
	}
}
