package job

import (
	"fmt"
	"regexp"
	"strconv"
)

// The TCP ports on which the programs meet, over the pods' ordinary network.
const (
	ncclPort   = 18600
	ucxPort    = 13337
	launchPort = 2222
)

// GIDIndexes are those that a library says it takes, in the order of the HCAs.
type GIDIndexes []int

var (
	ncclGID = regexp.MustCompile(`IbDev (\d+) Port 1 qp_num \d+ mtu \d+ GID (\d+) `)
	ucxGID  = regexp.MustCompile(`rxe(\d+):1 using gid_index=(\d+) `)
	ucxLane = regexp.MustCompile(`inter-node cfg#\d+ tag\((\S+?)[ )]`)
)

// indexesIn takes a pattern whose groups are an HCA's number and its index.
func indexesIn(log string, pattern *regexp.Regexp) (indexes GIDIndexes) {
	seen := map[string]bool{}
	for _, match := range pattern.FindAllStringSubmatch(log, -1) {
		if !seen[match[1]] {
			seen[match[1]] = true
			index, _ := strconv.Atoi(match[2]) // The pattern has checked it.
			indexes = append(indexes, index)
		}
	}
	return indexes
}

// Lane returns the transport and the device that UCX's log names for messages to another node, such as "rc_verbs/rxe0:1".
func Lane(log string) string {
	if match := ucxLane.FindStringSubmatch(log); match != nil {
		return match[1]
	}
	return ""
}

// NCCL passes a message over each HCA with NCCL's own transport, and returns the client's GIDs. It needs LibrariesImage.
// variables are for both sides, as in "A=1 B=2".
func (j *Job) NCCL(variables string) (GIDIndexes, error) {
	command := "env NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=NET " + variables + " nccl-transfer"
	_, log, err := j.Run(ncclPort, command, command+" "+j.Server.Status.PodIP)
	return indexesIn(log, ncclGID), err
}

// UCX runs ucx_perftest, and returns the client's lane. It needs LibrariesImage.
func (j *Job) UCX(variables string) (string, error) {
	command := "env UCX_LOG_LEVEL=info " + variables + " ucx_perftest"
	// UCX splits large messages by the links' rates, and takes a veth for faster than soft-RoCE.
	_, log, err := j.Run(ucxPort, command, command+" -t tag_bw -s 4096 -n 20 -w 1 "+j.Server.Status.PodIP)
	return Lane(log), err
}

// UCXIndexes returns the GIDs that UCX takes in a pod.
func (r *Rank) UCXIndexes(variables string) (GIDIndexes, error) {
	log, err := r.Exec("UCX_LOG_LEVEL=debug " + variables + " ucx_info -d | grep 'using gid_index'")
	return indexesIn(log, ucxGID), err
}

// MPI runs NetPIPE under Open MPI, with a rank in each pod. It needs MPIImage, and returns the output of both ranks.
//
// On a cluster, an operator gives the pods sshd and DNS. Here a shell takes one connection in the place of sshd.
func (j *Job) MPI() (Traffic, error) {
	const launch = `sh -c 'cd /tmp
		printf "#!/bin/sh\nshift; echo \"\$*\" | nc %s %d\n" >agent; chmod +x agent
		SHELL=/bin/sh mpirun --mca plm_ssh_agent /tmp/agent --mca plm_ssh_no_tree_spawn 1 --host %s,%s -np 2 \
			-x UCX_LOG_LEVEL=info NPopenmpi -l 1024 -u 4096 -n 20 -p 0 2>&1'`
	client := fmt.Sprintf(launch, j.Server.Status.PodIP, launchPort, j.Client.Spec.Hostname, j.Server.Spec.Hostname)
	return j.onOwnGIDs(launchPort, fmt.Sprint("nc -l -p ", launchPort, " -e sh"), client)
}
