package harness

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/rdma-shared/rdma-shared-driver/test/checkout"
)

// Render returns the manifests of the release "rdma" in the namespace "system".
func Render(values string, args ...string) (string, error) {
	cmd := exec.Command(checkout.Cached("helm/helm"), append([]string{"template", "rdma", checkout.Chart(), "-n", "system", "-f", "-"}, args...)...)
	cmd.Stdin = strings.NewReader(values)
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("helm, which \"test/lab/setup.sh helm\" builds: %w\n%s", err, out)
	}
	return string(out), nil
}

// Objects returns the manifests of one kind, decoded strictly.
func Objects[T any](t testing.TB, manifests, kind string) (objects []*T) {
	t.Helper()
	for manifest := range strings.SplitSeq(manifests, "\n---\n") {
		var meta metav1.TypeMeta
		Must(t, yaml.Unmarshal([]byte(manifest), &meta))
		if meta.Kind == kind {
			object := new(T)
			Must(t, yaml.UnmarshalStrict([]byte(manifest), object))
			objects = append(objects, object)
		}
	}
	return objects
}

// Values returns a values file with a config in YAML.
func Values(config string) string {
	return "config:\n  " + strings.ReplaceAll(strings.TrimSpace(config), "\n", "\n  ") + "\n"
}

// Classes returns the chart's DeviceClasses for a config.
func Classes(t testing.TB, config string) []*resourceapi.DeviceClass {
	t.Helper()
	manifests, err := Render(Values(config))
	Must(t, err)
	return Objects[resourceapi.DeviceClass](t, manifests, "DeviceClass")
}
