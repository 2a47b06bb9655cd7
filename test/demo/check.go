package main

import (
	"fmt"
	"os/exec"
	"strings"

	"github.com/rdma-shared/rdma-shared-driver/test/checkout"
	"github.com/rdma-shared/rdma-shared-driver/test/job"
)

// breakARail mends the rail afterwards, for those who keep the cluster.
func (s *story) breakARail() error {
	s.step(`Breaking a rail: "ip link set ib1 mtu 600" on node-2`)
	if _, err := s.lab.OnNode("node-2", "ip link set ib1 mtu 600"); err != nil {
		return err
	}
	status, _ := s.plugin("status", "rdma/roce")
	s.excerpt(status, "STATE", "node-")
	notice("the port is still ACTIVE, so the pool is healthy.")

	s.step("Letting kubectl rdma check find it")
	out, exitStatus := s.plugin("check", "rdma/roce", "-n", job.Namespace, "--image", "localhost/rdma-tools:lab", "-o", "wide")
	s.excerpt(out, "VERDICT", "rxe", "ports passed, on")
	if exitStatus != 2 || !strings.Contains(out, "its MTU is 600") || !strings.Contains(out, "2 of 4 ports passed") {
		return fmt.Errorf("the check has not found the rail, and has the exit status %d:\n%s", exitStatus, out)
	}
	notice("it sent RDMA traffic from ordinary pods. With a third node, it would name only the port that is wrong.")
	_, err := s.lab.OnNode("node-2", "ip link set ib1 mtu 1500")
	return err
}

// plugin runs kubectl rdma, and returns all that it prints and its exit status.
func (s *story) plugin(args ...string) (string, int) {
	cmd := exec.CommandContext(s.ctx, checkout.Cached("plugin/kubectl-rdma"), append(args, "--kubeconfig", s.lab.Kubeconfig)...)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		return err.Error(), -1
	}
	return string(out), cmd.ProcessState.ExitCode()
}
