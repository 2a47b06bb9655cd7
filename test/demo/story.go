package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/rdma-shared/rdma-shared-driver/test/job"
	"github.com/rdma-shared/rdma-shared-driver/test/lab"
)

// story shows a little of what each step prints, and logs all of it.
type story struct {
	ctx     context.Context
	log     io.Writer
	started time.Time
	lab     *lab.Lab
	job     *job.Job
}

func (s *story) step(title string) {
	fmt.Printf("\n[%3.0fs] %s\n", time.Since(s.started).Seconds(), title)
	fmt.Fprintf(s.log, "\n===== %s\n", title)
}

func show(line string) { fmt.Println("         " + line) }

func notice(line string) { fmt.Println("       Notice: " + line) }

// excerpt logs a program's output, and shows the lines that have one of some words.
func (s *story) excerpt(output string, words ...string) {
	fmt.Fprintln(s.log, output)
	for line := range strings.Lines(output) {
		for _, word := range words {
			if strings.Contains(line, word) {
				show(strings.TrimSpace(line))
				break
			}
		}
	}
}

func (s *story) tell() error {
	for _, chapter := range []func() error{s.install, s.startJob, s.register, s.write, s.runMPI, s.breakARail} {
		if err := chapter(); err != nil {
			return err
		}
	}
	s.step("Done. docs/dayone.md shows how to do all this on a cluster.")
	return nil
}

func (s *story) install() error {
	s.step("Installing the chart with demo/job/values.yaml, and asking the driver what it offers")
	notes, err := s.lab.Install("-f", "demo/job/values.yaml")
	if err != nil {
		return err
	}
	s.excerpt(notes)
	if err := s.lab.WaitForDriver(); err != nil {
		return err
	}
	report, err := s.lab.Kubectl("exec", "-n", lab.Namespace, "ds/rdma-rdma-shared-driver-dra", "--", "kubelet-plugin", "inspect")
	if err != nil {
		return err
	}
	hcas, pools, _ := strings.Cut(report, "\nPool ")
	s.excerpt(hcas)
	s.excerpt("Pool "+pools, "Pool ", "+ ", "- ", "pods get")
	notice("it says why each adapter is in the pool or not.")
	return nil
}

func (s *story) startJob() (err error) {
	s.step(`Starting demo/job/job.yaml: "restricted" namespace, uid 1000, no capability, limits: {rdma/roce: 8}`)
	if err := job.Import(s.lab, job.MPIImage); err != nil {
		return err
	}
	s.job, err = job.Start(s.ctx, s.lab, job.MPIImage, job.Rails[0])
	if err != nil {
		return err
	}
	for _, rank := range []job.Rank{s.job.Server, s.job.Client} {
		limit := rank.Spec.Containers[0].Resources.Limits["rdma/roce"]
		show(fmt.Sprintf("%s on %s: asked %s, holds %s", rank.Name, rank.Spec.NodeName, rank.Annotations["shared.dra.rdma/asked"], &limit))
		interfaces, err := rank.Exec(`ip -o -4 address | awk '{ print $2, $4 }'`)
		if err != nil {
			return err
		}
		s.excerpt(interfaces, "rdma")
	}
	notice("each pod has an interface and an address on each rail. The cluster has no Multus and no IPAM for them.")
	notice("a limit of 8 would stay Pending under DRA. The chart made it 1, which gives the same devices.")
	return nil
}

func (s *story) register() error {
	s.step("Registering 64 MiB of memory in a pod")
	out, err := s.job.Client.Exec(`echo "uid $(id -u), ulimit -l $(ulimit -l), devices" $(ls /dev/infiniband)` + "\n" + job.Register(64))
	if err != nil {
		return err
	}
	s.excerpt(out, "")
	if !strings.HasSuffix(out, "\nregistered") {
		return fmt.Errorf("the pod cannot register 64 MiB: %s", out)
	}
	notice("the runtime's limit is 8 MiB. The share lifted it, with no privilege and no change to the node.")
	return nil
}

func (s *story) write() error {
	s.step("Writing from one pod into the other's memory on each rail, with ib_write_bw")
	for _, rail := range job.Rails {
		onRail, err := s.job.On(rail)
		if err != nil {
			return err
		}
		traffic, err := onRail.WriteBandwidth(job.Large)
		if err != nil {
			return err
		}
		show(rail.Interface + " on " + rail.HCA + ":")
		s.excerpt(traffic.Output, "GID: ", "#bytes", fmt.Sprintf(" %d ", job.Large))
	}
	notice("each GID ends in its pod's own address. The link is emulated, so the rate means nothing.")
	return nil
}

func (s *story) runMPI() error {
	s.step("Running an MPI job with a rank in each pod: Debian's Open MPI, UCX and NetPIPE")
	traffic, err := s.job.MPI()
	if err != nil {
		return err
	}
	s.excerpt(traffic.Output, "inter-node", " bytes ")
	// UCX falls back to TCP without failing.
	if lane := job.Lane(traffic.Output); !strings.HasPrefix(lane, "rc_verbs/") {
		return fmt.Errorf("the job did not use RDMA, but %q", lane)
	}
	notice("it was told no HCA and no GID. UCX names the transport for messages first, and rc_verbs is RDMA.")
	notice(fmt.Sprintf("the nodes counted %d RoCE packets between the pods' own addresses.", traffic.ToServer+traffic.ToClient))
	return nil
}
