package lab

import (
	"encoding/json"
	"fmt"
	"strings"

	specs "tags.cncf.io/container-device-interface/specs-go"
)

// HookCommand returns the command line that the DRA driver on the first node has written for a pool's first device.
func (l *Lab) HookCommand(resourceName string) (string, error) {
	text, err := l.Guest("cat /run/cdi/shared.dra.rdma-dra.json")
	if err != nil {
		return "", err
	}
	var spec specs.Spec
	if err := json.Unmarshal([]byte(text), &spec); err != nil {
		return "", err
	}
	for _, device := range spec.Devices {
		if hooks := device.ContainerEdits.Hooks; strings.Contains(device.Name, "_"+resourceName+"-") && len(hooks) > 0 {
			return hooks[0].Path + " " + strings.Join(hooks[0].Args[1:], " "), nil
		}
	}
	return "", fmt.Errorf("pool %s has no hook in %s", resourceName, text)
}

// AddNamespace makes a network and a mount namespace on the first node that stand for a pod. It returns a file with
// the state that a runtime would give a hook.
func (l *Lab) AddNamespace(name string) (state string, err error) {
	state = "/tmp/" + name + ".json"
	_, err = l.Guest(fmt.Sprintf(`ip netns add %[1]s; echo '{"root": {"path": "/"}}' >/tmp/config.json
		ip netns exec %[1]s sh -c 'echo "{\"pid\": $$, \"bundle\": \"/tmp\"}" >%[2]s; exec sleep 9999' >/dev/null 2>&1 &
		until [ -s %[2]s ]; do sleep 0.1; done`, name, state))
	return state, err
}
