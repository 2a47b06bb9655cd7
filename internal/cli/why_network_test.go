package cli

import (
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/test/fakes/fakeapi"
)

func TestWhyOfAPodWithoutItsInterface(t *testing.T) {
	const (
		crun    = "{terminated: {reason: StartError, message: 'error executing hook `/hooks/rdma-hook` (exit code: 12)'}}"
		runc    = "{terminated: {reason: StartError, message: 'error running hook #0: exit status 11, stdout: , stderr: rdma-hook: no interface for mlx5_0'}}"
		other   = "{terminated: {reason: StartError, message: 'error executing hook `/hooks/gpu-hook` (exit code: 12)'}}"
		backOff = "{waiting: {reason: CrashLoopBackOff}}"
	)
	with := func(phase, state, lastState string) string {
		return pod("p", "nodeName: node-1, "+limits("rdma/ib: 1"),
			"phase: "+phase+", containerStatuses: [{name: main, state: "+state+", lastState: "+lastState+"}]")
	}
	testWhy(t, fakeapi.Options{}, map[string]whyCase{
		"crun tells only a number": {with("Running", backOff, crun), "network", "all addresses of the node's block are in use"},
		"runc names the HCA":       {with("Running", backOff, runc), "network", "no interface for mlx5_0"},
		"restartPolicy Never":      {with("Failed", runc, "{}"), "network", "create the pod again"},
		"another hook":             {with("Running", backOff, other), "other", "gpu-hook"},
		"it has started since":     {with("Running", "{running: {}}", crun), "notWaiting", "does not wait"},
	})
}
