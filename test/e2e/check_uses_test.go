//go:build lab

package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
	"github.com/rdma-shared/rdma-shared-driver/test/lab"
)

const (
	bareImage = "localhost/bare:lab"
	// This server has no file, and so plays a registry with no image.
	startEmptyRegistry = "mkdir /tmp/empty; httpd -p 127.0.0.1:5000 -h /tmp/empty"
	missingImage       = "127.0.0.1:5000/missing:lab"
)

// importBareImage makes an image of the guest's busybox alone, in Docker's format.
const importBareImage = `mkdir -p /tmp/bare/bin; cd /tmp/bare
	cp /bin/busybox bin/; ln -s busybox bin/sh; ln -s busybox bin/sleep; tar -cf layer.tar bin
	sum=$(sha256sum layer.tar | cut -c1-64)
	echo '{"architecture": "amd64", "os": "linux", "config": {"Env": ["PATH=/bin"]}, "rootfs": {"type": "layers", "diff_ids": ["sha256:'$sum'"]}}' >config.json
	echo '[{"Config": "config.json", "RepoTags": ["` + bareImage + `"], "Layers": ["layer.tar"]}]' >manifest.json
	tar -cf image.tar layer.tar config.json manifest.json; ctr -n k8s.io images import --local image.tar`

func TestCheckInUse(t *testing.T) {
	c := startWith(t, lab.Options{TwoNodes: true})
	c.onBothNodes("ctr -n k8s.io images import --local /lab/rdma-check.tar; " + importBareImage)
	c.installForCheck("dra")
	c.create(`{apiVersion: v1, kind: Namespace, metadata: {name: restricted, labels: {pod-security.kubernetes.io/enforce: restricted}}}`,
		`{apiVersion: v1, kind: Namespace, metadata: {name: capped}}`,
		`{apiVersion: v1, kind: ResourceQuota, metadata: {name: none, namespace: capped}, spec: {hard: {pods: 0}}}`)
	c.kubectl("create", "rolebinding", "edit", "--clusterrole=edit", "--user=tenant")
	c.kubectl("create", "clusterrolebinding", "reader", "--clusterrole=system:kube-scheduler", "--user=reader")

	c.subtest("our image, restricted", func(c cluster) {
		c.checkSays("rdma/own -n restricted --image "+lab.CheckImage, 0, "4 of 4 ports passed")
	})
	c.subtest("hostNetwork", func(c cluster) {
		c.checkSays("rdma/host --host-network", 0, "with hostNetwork", "4 of 4 ports passed")
	})
	c.subtest("perHCA, one node, as a tenant", func(c cluster) {
		c.kubectl("create", "-f", "demo/tenants/reader.yaml")
		c.checkSays("rdma/rails --node node-2 --as tenant --as-group tenants --image "+toolsImage, 0, "2 of 2 ports passed, on 1 node")
	})
	c.subtest("bandwidth", func(c cluster) {
		// The rates vary severalfold under emulation, so the verdicts and the exit status mean nothing.
		out, _ := c.checkCommand("rdma/own --bandwidth --image " + lab.CheckImage).CombinedOutput()
		c.t.Log(string(out))
		h.Equal(c.t, "the ports with two rates", 4, len(regexp.MustCompile(`(?m)^node-\d +rxe\d +\w+ +\d[\d.e-]* +\d`).FindAll(out, -1)))
	})
	c.subtest("cordon", checkCordons)
	c.subtest("obstacles", checkMeetsObstacles)
	c.subtest("signals", checkGetsSignals)
	c.subtest("pods", checkLooksIntoPods)
}

func checkCordons(c cluster) {
	c.must(c.OnNode("node-2", "ip address delete 192.168.11.2/24 dev ib1"))
	c.checkSays("rdma/host --cordon", 2, "node-2 rxe1 failed it has no RoCE v2 GID", "node/node-2 has cordoned")
	c.must(c.OnNode("node-2", "ip address add 192.168.11.2/24 dev ib1"))
	h.Contains(c.t, c.kubectl("get", "node", "node-2", "-o", "jsonpath={.metadata.annotations}"), "it has no RoCE v2 GID")
	c.checkSays("rdma/host", 1, "node-2 rxe1 untested it is cordoned", "2 of 4 ports passed")
	c.must(c.rdma("uncordon node-2"))
}

// The exit status 1 shows that no port is blamed.
func checkMeetsObstacles(c cluster) {
	const allPorts = "node-1,node-2 rxe0,rxe1 untested "
	c.checkSays("rdma/own --image "+bareImage, 1, allPorts+"the image has no perftest")
	c.checkSays("rdma/own --image localhost/rdma-shared-driver:0.0.0-dev", 1, allPorts+"the image has no sh")
	c.onBothNodes(startEmptyRegistry)
	c.checkSays("rdma/own --image "+missingImage, 1, allPorts+"the image cannot be pulled")
	c.checkSays("rdma/own -n capped", 1, allPorts+"a quota of the namespace capped refuses the pod")
	c.checkSays("rdma/host -n restricted --host-network", 1, allPorts+"Pod Security forbids hostNetwork in the namespace restricted")
	c.checkSays("rdma/own --as reader --image "+toolsImage, 1, "where you may not create pods, create pods/exec")
	c.checkSays("rdma/own --as tenant --image "+toolsImage, 1, `you may not "list resourceslices`, "no node that you can see offers rdma/own")

	c.create(limitsPod("holder-1", "rdma/tiny: 1"), limitsPod("holder-2", "rdma/tiny: 1"))
	c.ready("holder-1", "holder-2")
	c.checkSays("rdma/tiny", 1, "node-1,node-2 rxe2 untested the pool is full")
}

func checkGetsSignals(c cluster) {
	for _, signal := range []os.Signal{os.Interrupt, os.Kill} {
		cmd := c.checkCommand("rdma/own")
		stderr, err := cmd.StderrPipe()
		h.Must(c.t, err)
		h.Must(c.t, cmd.Start())
		for lines := bufio.NewScanner(stderr); lines.Scan() && !strings.HasPrefix(lines.Text(), "Round 1"); {
			c.t.Log(lines.Text())
		}
		h.Contains(c.t, c.leftByChecks(), "pod/rdma-check-", "job.batch/rdma-check-")
		h.Must(c.t, cmd.Process.Signal(signal))
		rest, _ := io.ReadAll(stderr)
		c.t.Log(string(rest), cmd.Wait())
		if signal == os.Interrupt {
			h.Equal(c.t, "what is left after Ctrl-C", "", c.leftByChecks())
		}
	}
	c.wait("the killed check's objects to go", func() error {
		if left := c.leftByChecks(); left != "" {
			return errors.New(left)
		}
		return nil
	})
}

func checkLooksIntoPods(c cluster) {
	const pod = `{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {volumes: [{name: empty, emptyDir: {medium: Memory}}], containers: [%s]}}`
	container := func(name, image, limits, emptyDir string) string {
		return fmt.Sprintf(`{name: %s, image: %q, command: [sleep, "9999"], %s, resources: {limits: {%s}}, volumeMounts: [{name: empty, mountPath: %s}]}`,
			name, image, nonRoot, limits, emptyDir)
	}
	c.create(
		fmt.Sprintf(pod, "sound", container("main", lab.CheckImage, "rdma/own: 1", "/dev/shm")+", "+container("no-share", toolsImage, "", "/tmp")),
		fmt.Sprintf(pod, "lacking", container("no-library", bareImage, "rdma/host: 1", "/tmp")+", "+
			container("no-provider", toolsImage, "rdma/host: 1", "/usr/lib/x86_64-linux-gnu/libibverbs")),
		limitsPod("holder", "rdma/tiny: 1"))
	c.kubectl("delete", "pods", "--ignore-not-found", "holder-1", "holder-2")
	c.ready("sound", "lacking", "holder")

	c.checkSays("pod/sound", 0, "devices ok it has rxe0, rxe1", "memlock ok", "ibv_devinfo ok", "gid ok on port 1 of rxe1, NCCL and UCX take the pod's GID at index", "on rdma1, MTU 1500", "shm ok")
	stdout, stderr := c.check("pod/sound -c main --as tenant", 0)
	h.Equal(c.t, "a tenant's warnings", "", stderr)
	h.Contains(c.t, stdout, "on rdma0")
	c.checkSays("pod/sound -c no-share --as tenant", 2, "devices failed the container has no share")
	c.checkSays("pod/lacking -c no-library --as tenant", 2, "libibverbs failed", "gid warning on port 1 of rxe0, NCCL and UCX take the node's GID", "settings ok", "shm warning")
	c.checkSays("pod/lacking -c no-provider --as tenant", 2, "provider failed the image lacks the provider rxe", "ibv_devinfo failed")
	c.checkSays("pod/holder --as tenant", 2, "memlock failed its program may lock 8Mi")
	c.checkSays("pod/holder --as reader", 1, `you may not "create pods/exec -n default"`)
	driver := c.kubectl("get", "pods", "-n", lab.Namespace, "-l", "app", "-o", "jsonpath={.items[0].metadata.name}")
	c.checkSays("pod/"+driver+" -n "+lab.Namespace, 1, "the container main has no sh")
}
