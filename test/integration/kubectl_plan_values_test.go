package integration

import (
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/rdma-shared/rdma-shared-driver/test/checkout"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

func TestKubectlPlanSeesEveryKey(t *testing.T) {
	t.Parallel()
	// Each has a pool that differs from plannedIB in that key, and a part of what plan must say of it.
	samples := map[string]struct{ pool, want string }{
		"resourcePrefix":      {"resourcePrefix: site", "site/ib gpu-1, gpu-2 appears"},
		"resourceName":        {"resourceName: other", "rdma/other gpu-1, gpu-2 appears"},
		"rdmaHcaMax":          {"rdmaHcaMax: 9", "shares from 8 to 9"},
		"devices":             {"devices: [ib0]", "loses mlx5_1"},
		"selectors":           {"selectors: {ifNames: [ib0]}", "loses mlx5_1"},
		"exclude":             {"exclude: {ifNames: [ib1]}", "loses mlx5_1"},
		"nodeSelector":        {"nodeSelector: {group: gpu}", "small-1 goes"},
		"optional":            {"optional: true, devices: [ib1]", "small-1 goes it is optional"},
		"minActiveHCAs":       {"minActiveHCAs: 1", "minActiveHCAs from 0 to 1"},
		"minRate":             {"minRate: 10", "minRate from 0 to 10"},
		"maxFlaps":            {"maxFlaps: 5", "maxFlaps from none to 5"},
		"access":              {"access: mad", "access from verbs to mad"},
		"requireActive":       {"requireActive: all", "requireActive from any to all"},
		"maxSharesPerRequest": {"maxSharesPerRequest: 2", "maxSharesPerRequest from 1 to 2"},
		"perHCA":              {"perHCA: true", "perHCA from false to true"},
		"memlock":             {"memlock: 1536Mi", "memlock from unlimited to 1536Mi"},
		"podLimits":           {"podLimits: {handles: 4}", "podLimits from none to 4 handles"},
		"sharesMax":           {"sharesMax: 2", "sharesMax from 0 to 2"},
		"network":             {"network: {addresses: [{hosts: 192.168.0.0/21, pods: 198.18.0.0/15}]}", "network from none to macvlan"},
		"dscp":                {"dscp: 26", "dscp from none to 26"},
		"env":                 {"env: {A: b}", `A from none to "b"`},
	}
	var keys struct{ Top, Pool []string }
	h.Must(t, yaml.Unmarshal([]byte(readFile(checkout.Chart()+"/config-keys.yaml")), &keys))
	f := newPlannedFleet(t, "dra")
	for _, key := range keys.Pool {
		sample, exists := samples[key]
		if !exists {
			t.Errorf("there is no sample of the key %s", key)
			continue
		}
		// Of a key that comes twice, Helm takes the last.
		out, _ := f.plan(planValues("", "{resourceName: ib, rdmaHcaMax: 8, "+sample.pool+"}", plannedRails))
		h.Contains(t, strings.Join(strings.Fields(out), " "), sample.want)
	}
	h.Equal(t, "the keys beside the pools", []string{"periodicUpdateInterval", "configList"}, keys.Top)
	f.foresees(planValues("---\nconfig: {periodicUpdateInterval: 0}", plannedIB, plannedRails), 0, "periodicUpdateInterval from 60 to 0", "as they are: 0")
}

func TestKubectlPlanTakesValuesAsHelmDoes(t *testing.T) {
	t.Parallel()
	f := newPlannedFleet(t, "dra")
	values := planValues("", plannedIB, plannedRails)
	config := writeFile(t, t.TempDir()+"/config", "{configList: [{resourceName: ib, rdmaHcaMax: 5}]}")
	large := writeFile(t, t.TempDir()+"/large", strings.Repeat("a: b\n", 4<<20))
	for args, want := range map[string]string{
		"--set config.configList[0].rdmaHcaMax=9,mode=both":                                    "shares from 8 to 9",
		"--set-string config.configList[0].env.A=1":                                            `A from none to "1"`,
		"--set config.configList[0].rdmaHcaMax=3 --set-json config.configList[0].rdmaHcaMax=4": "shares from 8 to 3",
		`--set-json {"mode":"both"}`:                                                           "from dra to both",
		"--set-file config=" + config:                                                          "shares from 8 to 5",
		"--set dra.extraArgs={--layout=slots}":                                                 "is left out",
		"--set mode":                                                                           `--set mode: key "mode" has no value`,
		"-f /dev/zero":                                                                         "-f /dev/zero: the file is larger than the limit",
		"-f " + large:                                                                          "larger than the limit",
		"--set-file config=/dev/zero":                                                          "larger than the limit",
	} {
		out, _ := f.plan(values, strings.Fields(args)...)
		h.Contains(t, out, want)
	}
}

func TestKubectlPlanOfANetworkWithoutItsHook(t *testing.T) {
	t.Parallel()
	f := newPlannedFleet(t, "dra")
	f.hosts["small-1"] = hostWithParents(t)
	// Without the mount table, nothing says that the hook could run.
	f.hosts["small-1"].Delete("/proc/1")
	const pool = "{resourceName: ib, rdmaHcaMax: 8, network: {addresses: [{hosts: 192.168.0.0/21, pods: 198.18.0.0/15}]}}"
	f.foresees(planValues("", pool, plannedRails), 2, "rdma/ib small-1 empty its network needs the hook", "mount table cannot be read",
		"team-a/whole small-1 rdma/ib its pool's network needs the hook")
	f.hosts["small-1"].ShowMounts()
	f.foresees(planValues("", pool, plannedRails), 0, "network from none to macvlan", "!hook")
	f.foresees(planValues("cdi: {hookDir: /elsewhere}", pool, plannedRails), 1, "small-1 a pool's network needs the hook, and the driver there cannot see")
}
