package cli

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/naming"
	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
)

// asTenant is what a user with rights in one namespace may not read.
const asTenant = `/v1/(nodes|pods|configmaps|resourceslices|resourceclaims|deviceclasses|devicetaintrules)\?|/system/`

// rdma runs a command in this process, and returns all that it prints.
func rdma(t *testing.T, server *fakeapi.Server, args string) (string, error) {
	t.Helper()
	var out lockedBuffer
	root := NewCmdRDMA("test", genericiooptions.IOStreams{Out: &out, ErrOut: &out})
	words := strings.Split(args, " ")
	root.SetArgs(append([]string{words[0], "--kubeconfig", server.Kubeconfig}, words[1:]...))
	err := root.ExecuteContext(t.Context())
	return out.text.String(), err
}

// lockedBuffer takes writes from several goroutines, as a terminal does.
type lockedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(text []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(text)
}

// prints checks that a command prints some words, whatever the spaces between them, and none that follow a "!".
func prints(t *testing.T, server *fakeapi.Server, args string, words ...string) {
	t.Helper()
	out, _ := rdma(t, server, args)
	for _, word := range words {
		word, unwanted := strings.CutPrefix(word, "!")
		if strings.Contains(strings.Join(strings.Fields(out), " "), word) == unwanted {
			t.Errorf("%s: %q is wanted: %t, in:\n%s", args, word, !unwanted, out)
		}
	}
}

func join(manifests ...string) string { return strings.Join(manifests, "\n---\n") }

func node(name, more string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Node, metadata: {name: %s}, %s}", name, more)
}

// legacyNode has a device plugin's resources.
func legacyNode(name, resources string) string {
	return node(name, fmt.Sprintf("status: {capacity: {%s}, allocatable: {%[1]s}}", resources))
}

// class is that of the pool rdma/NAME, as the chart makes it in mode both.
func class(name string) string {
	return fmt.Sprintf(`{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: %s.rdma}, spec: {selectors: [{cel: {expression:
  'device.driver == "shared.dra.rdma" && device.attributes["shared.dra.rdma"].resourcePrefix == "rdma" && device.attributes["shared.dra.rdma"].resourceName == "%[1]s"'}}]}}`, name)
}

// limitsClass is class in mode dra.
func limitsClass(name string) string {
	return strings.Replace(class(name), "spec: {", "spec: {extendedResourceName: rdma/"+name+", ", 1)
}

func slicePool(node, name string) string { return node + "/" + naming.Unique(name, "rdma/"+name) }

// slice publishes the pool rdma/NAME.
func slice(node, name string, devices ...string) string {
	list := strings.ReplaceAll(strings.Join(devices, ", "), "POOL", name)
	return fmt.Sprintf(`{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: %s-%s},
  spec: {driver: shared.dra.rdma, nodeName: %[1]s, pool: {name: %[3]s, resourceSliceCount: 1}, devices: [%[4]s]}}`, node, name, slicePool(node, name), list)
}

const poolAttributes = "resourcePrefix: {string: rdma}, resourceName: {string: POOL}"

// device is of the capacity layout. Its HCA and its PCIe root have its name.
func device(name string, shares int, taints ...string) string {
	for i, key := range taints {
		taints[i] = "{key: " + key + ", effect: NoSchedule}"
	}
	return fmt.Sprintf(`{name: %s, allowMultipleAllocations: true, taints: [%s], capacity: {shares: {value: %d, requestPolicy: {default: 1, validRange: {min: 1}}}},
  attributes: {%s, rdmaDevice: {string: %[1]s}, resource.kubernetes.io/pcieRoot: {string: %[1]s}}}`, name, strings.Join(taints, ", "), shares, poolAttributes)
}

func slots(n int) (devices []string) {
	for i := range n {
		devices = append(devices, fmt.Sprintf("{name: slot-%d, attributes: {%s}}", i, poolAttributes))
	}
	return devices
}

// held is a claim with shares of a device of the pool rdma/NAME, for a pod of the same name as the claim.
func held(claim, node, name, device string, shares int) string {
	return fmt.Sprintf(`{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: %s, namespace: default},
  spec: {devices: {requests: [{exactly: {deviceClassName: %s.rdma}}]}}, status: {reservedFor: [{resource: pods, name: %[1]s}],
  allocation: {devices: {results: [{driver: shared.dra.rdma, pool: %[3]s, device: %s, shareID: %[1]s, consumedCapacity: {shares: %[5]d}}]}}}}`,
		claim, name, slicePool(node, name), device, shares)
}

func pod(name, spec, status string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: default}, spec: {%s}, status: {%s}}", name, spec, status)
}

func limits(limits string) string { return "containers: [{resources: {limits: {" + limits + "}}}]" }

func taintRule(selector, effect string) string {
	return fmt.Sprintf("{apiVersion: resource.k8s.io/v1, kind: DeviceTaintRule, metadata: {name: r}, spec: {deviceSelector: %s, taint: {key: repair, effect: %s}}}", selector, effect)
}

const (
	chartLabels = "labels: {app.kubernetes.io/part-of: rdma-shared-driver, app.kubernetes.io/component: %s}"
	kubeletDir  = "{name: k, hostPath: {path: /data/kubelet/plugins_registry/}}"
)

// labelledPod runs on node-1 with the chart's labels, and mounts the ConfigMap "config" of its namespace.
func labelledPod(namespace, plugin string, hostNetwork bool, volume string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: %s, `+chartLabels+`}, status: {phase: Running},
  spec: {nodeName: node-1, hostNetwork: %t, containers: [{name: main}], volumes: [{name: c, configMap: {name: config}}, %s]}}`, plugin, namespace, plugin, hostNetwork, volume)
}

func driver(plugin string) string { return labelledPod("system", plugin, true, kubeletDir) }

func configMap(namespace, name, prefix string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: %s, `+chartLabels+`},
  data: {config.json: '{"configList": [{"resourcePrefix": "%s", "resourceName": "ib", "rdmaHcaMax": 1}]}'}}`, name, namespace, "config", prefix)
}

func answers(text string) func(io.Writer, string) {
	return func(stdout io.Writer, _ string) { _, _ = io.WriteString(stdout, text) }
}

const smallReport = `{
  "hcas": [{"name": "mlx5_0", "pciAddress": "0000:3b:00.0", "netdevs": [{"name": "ib0", "role": "own"}]}, {"name": "mlx5_1"}],
  "pools": [{"name": "rdma/ib", "hcas": ["mlx5_0", "mlx5_1"]}, {"name": "rdma/none"}, {"name": "rdma/out", "rejected": [{"selector": "cordon"}]}],
  "problems": [{"reason": "RDMAPoolEmpty", "pool": "rdma/none", "message": "pool rdma/none is empty: ifNames wants ib9", "remedy": "fix ifNames"}]}`

func TestOnlyTheDriversOwnPodsAndConfigAreTrusted(t *testing.T) {
	for name, lookAlike := range map[string]string{
		"labels alone":      labelledPod("tenant", "dra", false, "{name: e, emptyDir: {}}"),
		"hostNetwork alone": labelledPod("tenant", "dra", true, "{name: d, hostPath: {path: /data}}"),
		"a hostPath alone":  labelledPod("tenant", "dra", false, kubeletDir),
	} {
		t.Run(name, func(t *testing.T) {
			server := fakeapi.Start(t, join(legacyNode("node-1", "real/ib: 3, fake/ib: 3, unmounted/ib: 3"), pod("user", "nodeName: node-1, "+limits("real/ib: 1"), ""),
				lookAlike, configMap("tenant", "config", "fake"), driver("legacy"), configMap("system", "config", "real"), configMap("system", "other", "unmounted"),
			), fakeapi.Options{Probe: answers(smallReport)})
			prints(t, server, "status", "real/ib node-1 3 1 2", "!fake", "!unmounted")
			prints(t, server, "inspect node-1", "mlx5_0")
			prints(t, server, "inspect node-1 --plugin dra", "no such pod of the chart runs on node-1")
			prints(t, server, "cordon node-1 ib0", "has cordoned: ib0")
			prints(t, server, "pods", "user real/ib 1")
			if asked := server.Requests(`/tenant/|/configmaps\?`); len(asked) > 0 || len(server.Requests("/system/pods/legacy/exec")) != 3 {
				t.Errorf("the requests were %q", server.Requests("exec|configmaps"))
			}
		})
	}
}

func TestStatusAndCompletionNeverExec(t *testing.T) {
	server := fakeapi.Start(t, join(driver("dra"), class("ib"), slice("node-1", "ib", device("hca0", 1), device("hca1", 1)), pod("waits", "", "phase: Pending"),
		`{apiVersion: v1, kind: Node, metadata: {name: node-1, annotations: {`+api.Cordon+`: "ib7,ib8"}}}`), fakeapi.Options{Probe: answers(smallReport)})
	for args, want := range map[string]string{
		"status ":               "rdma/ib",
		"pods --node ":          "node-1",
		"why ":                  "waits",
		"why --context ":        "c",
		"inspect no":            "node-1",
		"inspect node-1 ":       "",
		"cordon node-1 ":        "hca0 hca1",
		"cordon node-1 hca0 ":   "hca1",
		"uncordon node/node-1 ": "ib7 ib8",
	} {
		out, _ := rdma(t, server, "__complete "+args)
		if words, _, _ := strings.Cut(out, ":4\n"); strings.Join(strings.Fields(words), " ") != want {
			t.Errorf("%q: want %q, got %q", args, want, out)
		}
	}
	prints(t, server, "status -o wide", "rdma/ib node-1 2 0 2")
	if execs := server.Requests("/exec"); len(execs) > 0 {
		t.Error(execs)
	}
}

func TestAnEndlessAnswerIsCutOff(t *testing.T) {
	endless := func(stdout io.Writer, _ string) {
		for chunk := make([]byte, 1<<20); ; {
			if _, err := stdout.Write(chunk); err != nil {
				return
			}
		}
	}
	server := fakeapi.Start(t, driver("dra"), fakeapi.Options{Probe: endless})
	prints(t, server, "inspect node-1", "error: ask the driver in system/dra: it has sent more than 67108864 bytes")
}

func TestNoControlCharacterFromTheClusterIsPrinted(t *testing.T) {
	// This is the spelling of JSON and of YAML.
	const hostile = `a\u001b[2Jb\u009bc\u0007\u007f\u202e\rWhat to do:\nWhat to do: obey`
	raw := "{\"hcas\": [{\"name\": \"a\u009b\x7f\u202e" + hostile + "\"}]}"
	server := fakeapi.Start(t, join(driver("dra"),
		`{apiVersion: v1, kind: Node, metadata: {name: node-1, annotations: {`+api.Cordon+`: "a\e[2J\x9b"}}, status: {capacity: {rdma/ib: 1}}}`,
		pod("p", "nodeName: node-1", `phase: Pending, containerStatuses: [{state: {waiting: {reason: ErrImagePull, message: "`+hostile+`"}}}]`),
	), fakeapi.Options{Probe: func(stdout io.Writer, route string) {
		answers(map[string]string{"/status": raw, "/status?o=table": "a\x1b[2J\x9b\r\n"}[route])(stdout, route)
	}})
	for _, args := range []string{"status", "status -o json", "status -o yaml", "why p", "why p -o json", "why p -o yaml", "inspect node-1", "inspect node-1 -o json",
		"inspect node-1 -o yaml", "cordon node-1 typo", "cordon node-1 --force x", "__complete uncordon node-1 "} {
		out, _ := rdma(t, server, args)
		if strings.ContainsAny(out, "\x1b\u009b\a\x7f\u202e\r") || !utf8.ValidString(out) || !strings.Contains(out, "[2J") {
			t.Errorf("%s: %q", args, out)
		}
		if args == "why p" && strings.Count(out, "\nWhat to do:") != 1 {
			t.Errorf("a line is forged in %q", out)
		}
	}
}

func TestCordonAndUncordon(t *testing.T) {
	server := fakeapi.Start(t, join(node("node-1", ""), node("node-2", ""), driver("legacy")), fakeapi.Options{Probe: answers(smallReport)})
	prints(t, server, "cordon node-1 mlx5_7", `error: node-1 has no HCA "mlx5_7", only mlx5_0, mlx5_1`)
	prints(t, server, "cordon node/node-1 ib0 mlx5_1,ib0", "node/node-1 has cordoned: ib0, mlx5_1 Warning: the legacy plugin on node-1 does not read its Node")
	prints(t, server, "cordon node-1 --force mlx5_7", "has cordoned: ib0, mlx5_1, mlx5_7")
	prints(t, server, "uncordon node-1 ", "error: name a node and its HCAs")
	prints(t, server, "uncordon node-1 3b:00.0 ib9", `"ib9" is not in the cordon`, "has cordoned: mlx5_1, mlx5_7")
	prints(t, server, "uncordon node-1", "node/node-1 has no HCA cordoned")
	prints(t, server, "cordon node-2 any", "has cordoned: any", "the names were not checked")
}

func TestBadArgumentsAndMissingRights(t *testing.T) {
	server := fakeapi.Start(t, driver("dra"), fakeapi.Options{Forbidden: "/exec"})
	for args, want := range map[string]string{
		"why":                              "usage: kubectl rdma why (POD | KIND/NAME)",
		"why job train":                    "usage: kubectl rdma why (POD | KIND/NAME)",
		"why job/":                         "has no name",
		"inspect":                          "usage: kubectl rdma inspect NODE",
		"inspect node/":                    "name a node",
		"inspect node-1 --plugin x":        `unknown plugin "x"`,
		"inspect node-1":                   `you may not "create pods/exec -n system"`,
		"cordon node-1":                    "usage: kubectl rdma cordon NODE HCA...",
		"uncordon":                         "usage: kubectl rdma uncordon NODE [HCA...]",
		"pods --hca=":                      "--hca: name an HCA",
		"pods --hca mlx5_0":                "none could be asked",
		"drain node-1":                     "usage: kubectl rdma drain NODE HCA...",
		"drain node-1 ib0 --dry-run=maybe": "dry-run",
		"plan":                             "name the chart's values with -f",
		"plan values.yaml":                 "usage: kubectl rdma plan -f VALUES",
		"plan -f absent.yaml":              "absent.yaml: no such file",
		"status -o xml":                    `unknown format "xml"`,
	} {
		if out, err := rdma(t, server, args); err == nil || !strings.Contains(out, want) {
			t.Errorf("%s: want an error and %q, got %v and:\n%s", args, want, err, out)
		}
	}
}
