package integration

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/rdma-shared/rdma-shared-driver/pkg/config"
	"github.com/rdma-shared/rdma-shared-driver/test/checkout"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

// Each config goes to the chart as a map and as a string, and the driver reads the chart's whole output. The schema
// cannot see into a string, so there it is enough that the driver refuses a bad one.
func TestChartAndDriverAgreeOnValues(t *testing.T) {
	t.Parallel()
	for keys, good := range map[string]bool{
		`selectors: {vendors: "15b3", functionTypes: VF, linkTypes: 32}`:                     true,
		`devices: ib0, optional: true, minActiveHCAs: 2, nodeSelector: {a.b/c: "", D: e}`:    true,
		`selectors: {pciAddresses: ["3B:00.0", "/sys/devices/pci0000:3a/0000:3b:00.0/net"]}`: true,
		`selectors: {rdmaDevices: ["mlx5_[!0-3]", "mlx5_3:1"], vendors: [mellanox]}`:         true,
		`exclude: {vendors: ["0x8086"], ifNames: "eth*", linkTypes: [RoCE]}`:                 true,
		`selectors: {pciAddresses: ["0000:3b:00.0, 0000:5e:00.0"]}`:                          false,
		`selectors: {rdmaDevices: "mlx5_0,mlx5_1"}`:                                          false,
		`selectors: {rdmaDevices: ["mlx5_[0"]}`:                                              false,
		`exclude: {ifName: [ib0]}`:                                                           false,
		`exclude: {vendors: [intel]}`:                                                        false,
		`exclude: [ib0]`:                                                                     false,
		`nodeSelector: {"a b": c}`:                                                           false,
		`nodeSelector: null`:                                                                 false,
		`minActiveHCAs: -1`:                                                                  false,
		`rdmaHcaMax: 1.5`:                                                                    false,
		`access: all`:                                                                        false,
		`nodeSelector: {a: b}}, {resourceName: a, nodeSelector: {a: c}}, {resourceName: a`:   true,
		`nodeSelector: {a: b}}, {resourceName: a, nodeSelector: {a: b}`:                      false,
	} {
		t.Run(keys, func(t *testing.T) {
			t.Parallel()
			text := "configList: [{resourceName: a, " + keys + "}]"
			want, byDriver := config.Parse("c", []byte(text))
			h.Equal(t, fmt.Sprint("the driver takes it: ", byDriver), good, byDriver == nil)
			_, byChart := h.Render(h.Values(text))
			h.Equal(t, fmt.Sprint("the chart takes it: ", byChart), good, byChart == nil)
			for _, values := range []string{h.Values(text), "config: " + strconv.Quote(text)} {
				manifests, err := h.Render(values)
				var got *config.File
				if err == nil {
					got, err = config.Parse("c", []byte(manifests))
				}
				h.Equal(t, fmt.Sprint("both take ", values, err), good, err == nil)
				if good {
					h.Equal(t, "the config", want.Config, got.Config)
				}
			}
		})
	}
}

func TestChartTakesAConfigFile(t *testing.T) {
	t.Parallel()
	file := writeFile(t, t.TempDir()+"/config.json", "\ufeff{\r\n\t// the pools\r\n\t\"configList\": [{\"resourceName\": \"a\", \"rdmaHcaMax\": 1000,},]\r\n}\r\n")
	manifests, err := h.Render("", "--set-file", "config="+file)
	h.Must(t, err)
	h.Equal(t, "the class", "a.rdma", h.Objects[resourceapi.DeviceClass](t, manifests, "DeviceClass")[0].Name)
	_, err = h.Render(`config: "{"`)
	h.Contains(t, fmt.Sprint(err), "the string is neither JSON nor YAML")
}

func TestChartForAFleet(t *testing.T) {
	t.Parallel()
	manifests, err := h.Render("", "-f", checkout.Path("demo/fleet/values.yaml"), "--kube-version", "1.37.0")
	h.Must(t, err)
	h.Equal(t, "one class for each name", 2, len(h.Objects[resourceapi.DeviceClass](t, manifests, "DeviceClass")))
	// 63 of the smaller group's 63 shares mean "keep others off".
	h.Contains(t, manifests, `"rdma/fabric":[1,31]`)

	_, values, _ := strings.Cut(readFile(checkout.Path("demo/fleet/values.yaml")), "config:")
	h.Contains(t, readFile(checkout.Path("docs/fleet.md")), "```yaml\nconfig:"+values+"```")
}

func TestTheLegacyPluginHasATokenOnlyWhereItNeedsOne(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]bool{
		"": false, "legacy: {watchNode: true}": true, "config: {configList: [{resourceName: a, nodeSelector: {a: b}}]}": true,
	} {
		manifests := render(t, "mode: legacy\n"+values)
		pod := h.Objects[appsv1.DaemonSet](t, manifests, "DaemonSet")[0].Spec.Template.Spec
		h.Equal(t, values+": token", want, *pod.AutomountServiceAccountToken)
		h.Equal(t, values+": flag", want, strings.Contains(manifests, "--node-name"))
		var rules []rbacv1.PolicyRule
		for _, role := range h.Objects[rbacv1.ClusterRole](t, manifests, "ClusterRole") {
			rules = append(rules, role.Rules...)
		}
		nodes := []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"nodes"}, Verbs: []string{"get", "watch"}}}
		nodes = append(nodes, rbacv1.PolicyRule{APIGroups: []string{"networking.k8s.io"}, Resources: []string{"servicecidrs"}, Verbs: []string{"list"}})
		nodes = append(nodes, rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"events"}, Verbs: []string{"create"}})
		h.Equal(t, values+": rights", map[bool][]rbacv1.PolicyRule{true: nodes}[want], rules)
	}
}

func TestChartOnOtherClusters(t *testing.T) {
	t.Parallel()
	for version, want := range map[string]bool{"1.29.9": false, "1.30.0-gke.1": true} {
		manifests, err := h.Render("mode: legacy", "--kube-version", version)
		h.Must(t, err)
		h.Equal(t, "recursiveReadOnly on "+version, want, strings.Contains(manifests, "recursiveReadOnly:"))
	}

	h.Equal(t, "an SCC elsewhere", false, strings.Contains(render(t, ""), "securitycontextconstraints"))
	manifests, err := h.Render("mode: legacy", "--api-versions", "security.openshift.io/v1")
	h.Must(t, err)
	h.Equal(t, "the SCC", []string{"privileged"}, h.Objects[rbacv1.Role](t, manifests, "Role")[0].Rules[0].ResourceNames)

	digest := "sha256:" + strings.Repeat("a", 64)
	manifests = render(t, `{mode: both, enabled: true, global: {a: b}, updateStrategy: {type: OnDelete}, image: {tag: "1", digest: "`+digest+`"}}`)
	for _, set := range h.Objects[appsv1.DaemonSet](t, manifests, "DaemonSet") {
		h.Equal(t, "the strategy", appsv1.DaemonSetUpdateStrategy{Type: appsv1.OnDeleteDaemonSetStrategyType}, set.Spec.UpdateStrategy)
		h.Equal(t, "the image", "localhost/rdma-shared-driver:1@"+digest, set.Spec.Template.Spec.Containers[0].Image)
	}

	manifests, err = h.Render("", "--skip-tests")
	h.Must(t, err)
	h.Equal(t, "pods with --skip-tests", 0, len(h.Objects[corev1.Pod](t, manifests, "Pod")))
}
