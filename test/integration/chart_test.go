package integration

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"sigs.k8s.io/yaml"

	"github.com/rdma-shared/rdma-shared-driver/pkg/config"
	"github.com/rdma-shared/rdma-shared-driver/test/checkout"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakehost"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

func render(t *testing.T, values string) string {
	t.Helper()
	manifests, err := h.Render(values)
	h.Must(t, err)
	return manifests
}

func TestChartModes(t *testing.T) {
	t.Parallel()
	for mode, want := range map[string][]string{
		"dra":    {"rdma-rdma-shared-driver-dra /bin/kubelet-plugin []", "hca.rdma rdma/hca"},
		"legacy": {"rdma-rdma-shared-driver /bin/legacy-plugin [NET_ADMIN]"},
		"both":   {"rdma-rdma-shared-driver-dra /bin/kubelet-plugin []", "rdma-rdma-shared-driver /bin/legacy-plugin [NET_ADMIN]", "hca.rdma"},
	} {
		manifests := render(t, "mode: "+mode)
		var got []string
		for _, set := range h.Objects[appsv1.DaemonSet](t, manifests, "DaemonSet") {
			c := set.Spec.Template.Spec.Containers[0]
			security := c.SecurityContext
			got = append(got, fmt.Sprint(set.Name, " ", c.Command[0], " ", security.Capabilities.Add))
			if security.Privileged != nil || !*security.ReadOnlyRootFilesystem || security.Capabilities.Drop[0] != "ALL" || len(c.Ports) > 0 {
				t.Errorf("%s: %+v", set.Name, c)
			}
		}
		for _, class := range h.Objects[resourceapi.DeviceClass](t, manifests, "DeviceClass") {
			got = append(got, class.Name)
			if class.Spec.ExtendedResourceName != nil {
				got[len(got)-1] += " " + *class.Spec.ExtendedResourceName
			}
		}
		h.Equal(t, mode, want, got)
		h.Equal(t, mode+" has RBAC", mode != "legacy", strings.Contains(manifests, "kind: ClusterRole"))
	}
}

// Together with maxSurge, minReadySeconds stalls a rollout. Without it, only the new pod may answer its probes.
func TestChartRollsOutWithoutWaiting(t *testing.T) {
	t.Parallel()
	for _, set := range h.Objects[appsv1.DaemonSet](t, render(t, "mode: both"), "DaemonSet") {
		c := set.Spec.Template.Spec.Containers[0]
		h.Equal(t, "minReadySeconds", 0, set.Spec.MinReadySeconds)
		h.Equal(t, "the probe", &corev1.ExecAction{Command: []string{"/bin/rdma-probe", "/readyz"}}, c.ReadinessProbe.Exec)
	}
}

// The binaries read a values file directly, and must find in it what the chart hands them.
func TestChartPassesTheConfigOn(t *testing.T) {
	t.Parallel()
	for _, demo := range []string{"quickstart", "alignment", "many-shares", "least-access", "migration", "monitoring", "job", "fleet", "tenants"} {
		values, err := os.ReadFile(checkout.Path("demo", demo, "values.yaml"))
		h.Must(t, err)
		want, err := config.Parse("c", values)
		h.Must(t, err)
		got, err := config.Parse("c", []byte(h.Objects[corev1.ConfigMap](t, render(t, string(values)), "ConfigMap")[0].Data["config.json"]))
		h.Must(t, err)
		h.Equal(t, demo, want, got)
	}
}

func TestChartValues(t *testing.T) {
	t.Parallel()
	manifests := render(t, `
mode: both
image: {repository: registry.example/driver, tag: "1.0", pullPolicy: Always}
imagePullSecrets: [{name: secret}]
fullnameOverride: old
commonLabels: {team: "{{ .Release.Name }}", app: mine}
podLabels: {tier: "1"}
serviceAccount: {create: false, name: mine}
nodeSelector: {rdma: "true"}
affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, preference: {}}]}}
tolerations: [{operator: Exists}]
priorityClassName: high
resources: {limits: {memory: 32Mi}}
securityContext: {privileged: true}
kubeletRootDir: /data/kubelet/
cdi: {enabled: true, dir: /etc/cdi}
extraArgs: ["--log-level=a: b"]
extraEnv: [{name: A, value: b}]
legacy: {reportHealth: true, extraArgs: [--last]}
dra: {deviceClassNames: {rdma/hca: fast}}`)
	h.Equal(t, "class", "fast", h.Objects[resourceapi.DeviceClass](t, manifests, "DeviceClass")[0].Name)
	set := h.Objects[appsv1.DaemonSet](t, manifests, "DaemonSet")[1]
	h.Equal(t, "the selector of lol-iot's chart", map[string]string{"app": "old", "app.kubernetes.io/name": "old"}, set.Spec.Selector.MatchLabels)
	var want corev1.PodTemplateSpec
	text, err := os.ReadFile("testdata/legacy-pod.yaml")
	h.Must(t, err)
	h.Must(t, yaml.UnmarshalStrict(text, &want))
	h.Equal(t, "pod", want, set.Spec.Template)
}

// A second pod that needs room would preempt a job on a full node.
func TestChartOverlapsOnlyPodsThatRequestNothing(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]bool{
		"":                                    true,
		"resources: {requests: {cpu: 10m}}":   false,
		"resources: {limits: {memory: 64Mi}}": false,
		"resources: {limits: {memory: 64Mi}, requests: {memory: 0}}":                        true,
		"{resources: {requests: {cpu: 1}}, updateStrategy: {rollingUpdate: {maxSurge: 1}}}": true,
	} {
		set := h.Objects[appsv1.DaemonSet](t, render(t, values), "DaemonSet")[0]
		h.Equal(t, values, want, set.Spec.UpdateStrategy.RollingUpdate != nil)
	}
}

// kubectl rdma trusts only a pod that is root on its node already, and only the ConfigMap that such a pod mounts.
func TestChartsPodsCanBeTrusted(t *testing.T) {
	t.Parallel()
	manifests := render(t, "{mode: both, kubeletRootDir: /data/kubelet}")
	sets := h.Objects[appsv1.DaemonSet](t, manifests, "DaemonSet")
	h.Equal(t, "DaemonSets", 2, len(sets))
	for _, set := range sets {
		pod := set.Spec.Template.Spec
		var paths, configMaps []string
		for _, volume := range pod.Volumes {
			if volume.HostPath != nil {
				paths = append(paths, volume.HostPath.Path)
			}
			if volume.ConfigMap != nil {
				configMaps = append(configMaps, volume.ConfigMap.Name)
			}
		}
		h.Equal(t, "hostNetwork", true, pod.HostNetwork)
		h.Equal(t, "a hostPath of plugins_registry", true, slices.Contains(paths, "/data/kubelet/plugins_registry"))
		h.Equal(t, "the config", []string{h.Objects[corev1.ConfigMap](t, manifests, "ConfigMap")[0].Name}, configMaps)
	}
}

// notes returns what Helm prints after it has installed a values file.
func notes(t *testing.T, values string) string {
	t.Helper()
	file := writeFile(t, t.TempDir()+"/values.yaml", values)
	stdout, stderr, _ := run(t, checkout.Cached("helm/helm"), "install", "r", checkout.Chart(), "--dry-run=client", "-f", file)
	_, text, found := strings.Cut(stdout, "\nNOTES:\n")
	if !found {
		t.Fatalf("%s\n%s", values, stderr)
	}
	return text
}

// The chart lists an unknown key, and leaves it to the driver to judge whether the key is a slip.
func TestHelmListsUnknownKeys(t *testing.T) {
	t.Parallel()
	text := notes(t, h.Values(`{periodicUpdate: 1, configList: [{resourceName: a}, {resourceName: b, acess: verbs, selectors: {ifNames: [ib0], vendor: [x]}}]}`))
	h.Contains(t, text,
		`WARNING: config: the key "periodicUpdate" is unknown`,
		`WARNING: config.configList[1]: the key "acess" is unknown`,
		`WARNING: config.configList[1].selectors: the key "vendor" is unknown`)
	h.Equal(t, "warnings", 3, strings.Count(text, "WARNING"))
	h.Equal(t, "warnings about the default", 0, strings.Count(notes(t, ""), "WARNING"))
}

func TestTheCheckInHelmsNotes(t *testing.T) {
	t.Parallel()
	const check = " inspect --config-file /dev/stdin"
	root := fakehost.IB(t, 1).Root
	for mode, binary := range map[string]string{"dra": draBinary, "legacy": legacyBinary} {
		h.Contains(t, notes(t, "mode: "+mode), " -- "+path.Base(binary)+check+" < values.yaml")
		for key, want := range map[string]int{"access": 0, "acess": 1} {
			cmd := exec.CommandContext(t.Context(), binary, append(strings.Fields(check), "--host-root", root)...)
			cmd.Stdin = strings.NewReader(h.Values("configList: [{resourceName: a, rdmaHcaMax: 1, devices: [ib0], " + key + ": verbs}]"))
			out, _ := cmd.CombinedOutput()
			h.Equal(t, "the status after "+string(out), want, cmd.ProcessState.ExitCode())
		}
	}
}

func TestChartRefusals(t *testing.T) {
	t.Parallel()
	pools := func(pools string) string { return "config: {configList: [" + pools + "]}" }
	for values, want := range map[string]string{
		"mode: all":        "/mode",
		"nodeSelecter: {}": "nodeSelecter",
		"{mode: legacy, image: {repository: ghcr.io/mellanox/k8s-rdma-shared-dev-plugin}}": "set image.repository",
		"{mode: both, dra: {port: 9411}}":                                                  "dra.port and legacy.port",
		"serviceAccount: {create: false}":                                                  "default service account",
		"dra: {deviceClassNames: {rdma/other: a}}":                                         `there is no pool "rdma/other"`,
		"dra: {deviceClassNames: {rdma/hca: Fast}}":                                        "no DeviceClass name",
		"config: {ConfigList: []}":                                                         `write the key "ConfigList" as "configList"`,
		pools(""):                                                                          "configList",
		pools("{ResourceName: a}"):                                                         `as "resourceName"`,
		pools("{rdmaHcaMax: 1}"):                                                           "resourceName is missing",
		pools("{resourceName: a, rdmaHcaMax: 70000}"):                                      "rdmaHcaMax",
		pools("{resourceName: a}, {resourceName: a}"):                                      `two pools are named "rdma/a"`,
		pools("{resourceName: a_b}, {resourceName: A.b}"):                                  `would both get the DeviceClass "a-b.rdma"`,
		pools(`{resourceName: 'a" || true || "'}`):                                         "Kubernetes refuses the pool name",
		pools("{resourceName: a, resourcePrefix: A_b}"):                                    "Kubernetes refuses the pool name",
		pools("{resourceName: " + strings.Repeat("a", 64) + "}"):                           "Kubernetes refuses the pool name",
		pools("{resourceName: a, selectors: {deviceIDs: [0x1017]}}"):                       "4119 is a number",
		pools("{resourceName: a, selectors: {deviceIds: [a]}}"):                            `as "deviceIDs"`,
		pools("{resourceName: a, selector: {vendors: [a]}}"):                               "takes every HCA",
		pools("{resourceName: a, devices: []}"):                                            "are empty",
		pools("{resourceName: a, devices: [a], selectors: {ifNames: [a]}}"):                "both devices and selectors",

		pools("{resourceName: a, network: {addresses: [{hosts: fd00::/16, pods: 10.0.0.0/8}]}}"):                        "addresses[0]: hosts fd00::/16 is IPv6, where a pod takes an address in its node's /64; leave pods out",
		pools("{resourceName: a, network: {addresses: {hosts: 10.0.0.0/24}}}"):                                          "needs an IPv4 pods",
		pools("{resourceName: a, network: {addresses: [{hosts: 10.0.0.0/24, pods: fd00::/64}]}}"):                       "needs an IPv4 pods",
		pools("{resourceName: a, network: {addresses: [{hosts: fd00::/16}, {hosts: 10.0.0.0/24, pods: 10.1.0.0/16}]}}"): "addresses[1]: the entries mix IPv4 and IPv6",

		`check: {schedule: "@daily"}`: "check.schedule needs check.image",
		"check: {maxAge: 1 day}":      "/check/maxAge",

		// No schema sees into a string.
		`config: "{}"`:              "there is no pool",
		`config: "configList: [a]"`: `configList[0]: "a" must be a map`,
		`config: "configList: [{resourceName: a, exclude: [b]}]"`:           `exclude: ["b"] must be a map`,
		`config: "configList: [{resourceName: 0x10}]"`:                      "resourceName: 16 is a number",
		`config: "configList: [{resourceName: a, nodeSelector: {b: yes}}]"`: "nodeSelector: true is a number or a boolean",
	} {
		if _, err := h.Render(values); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngot  %v\nwant %s", values, err, want)
		}
	}
	// What the original plugin started with still renders in its mode.
	render(t, "{mode: legacy, config: {periodicUpdate: 1, configList: [{resourcePrefix: a_b, resourceName: a, selectors: {vendors: [15b3], devices: [x]}}]}}")
}

func TestChartAndDriverAgreeOnMemlock(t *testing.T) {
	t.Parallel()
	for value, want := range map[string]string{
		"unlimited": "unlimited", "inherit": "inherit", "4Gi": "4Gi", "1.5Gi": "1536Mi", "0.5Mi": "512Ki", "2M": "2000000",
		"4294967296": "4Gi", `"67108864"`: "64Mi",
		"4GB": "", "64m": "", "0": "", "0Gi": "", "-1": "", "8192": "", "true": "", "[4Gi]": "", `""`: "", "null": "",
	} {
		values := h.Values("configList: [{resourceName: a, memlock: " + value + "}]")
		manifests, byChart := h.Render(values)
		_, byDriver := config.Parse("c", []byte(values))
		if want == "" {
			h.Contains(t, fmt.Sprint(byChart), "memlock")
			h.Contains(t, fmt.Sprint(byDriver), "c: line 2: config.configList[0].memlock: ")
			continue
		}
		h.Must(t, errors.Join(byChart, byDriver))
		file, err := config.Parse("c", []byte(h.Objects[corev1.ConfigMap](t, manifests, "ConfigMap")[0].Data["config.json"]))
		h.Must(t, err)
		h.Equal(t, value, want, file.Pools[0].Memlock.String())
	}
}

func TestChartLowersLimitsOnlyWhereItCanAndMust(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		values, version string
		want            bool
	}{
		{"", "1.36.0", true}, {"", "1.37.1-eks-1", true}, {"", "1.35.9", false}, {"mode: both", "1.37.0", false},
		{"dra: {layout: slots}", "1.37.0", false}, {"dra: {fitLimits: false}", "1.37.0", false},
		// This is what "helm upgrade --reuse-values" hands on from a chart that had neither.
		{"{nri: null, dra: {fitLimits: null}}", "1.37.0", true},
	} {
		manifests, err := h.Render(test.values, "--kube-version", test.version)
		h.Must(t, err)
		h.Equal(t, test.values+" on "+test.version, test.want, strings.Contains(manifests, "kind: MutatingAdmissionPolicy"))
		h.Contains(t, manifests, "--nri-socket")
	}
	if manifests := render(t, "{mode: both, nri: {enabled: false}}"); strings.Contains(manifests, "nri") {
		t.Errorf("NRI is off, but:\n%s", manifests)
	}
}

// Argo CD gives "helm template" the kinds that the cluster serves.
func TestChartAsksForThePoliciesAPIs(t *testing.T) {
	t.Parallel()
	const (
		validating = ",admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy"
		mutating   = ",admissionregistration.k8s.io/v1/MutatingAdmissionPolicy"
	)
	for _, test := range []struct {
		values, apis  string
		lowers, warns bool
	}{
		{"", validating + mutating, true, true},
		{"", validating, false, true},
		{"", "", false, false},
		{"dra: {warnLimits: false}", validating + mutating, true, false},
		{"dra: {warnLimits: null}", validating + mutating, true, true},
	} {
		manifests, err := h.Render(test.values, "--kube-version", "1.36.0", "--api-versions", "apps/v1/DaemonSet"+test.apis)
		h.Must(t, err)
		h.Equal(t, test.values+test.apis+": lowers", test.lowers, strings.Contains(manifests, "-fit-limits"))
		h.Equal(t, test.values+test.apis+": warns", test.warns, strings.Contains(manifests, "-warn-limits"))
	}
}
