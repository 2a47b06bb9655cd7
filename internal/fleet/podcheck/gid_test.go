package podcheck

import (
	"fmt"
	"maps"
	"net/netip"
	"strings"
	"testing"
)

// environ gives the container's program some variables.
func environ(variables ...string) files {
	return files{"proc/1/environ": "SECRET=a\nend\x00" + strings.Join(variables, "\x00") + "\x00"}
}

func merged(all ...files) files {
	f := files{}
	for _, more := range all {
		maps.Copy(f, more)
	}
	return f
}

var (
	// noView has the versions as the kernel has them.
	noView = files{port + "gid_attrs/types/0": "RoCE v2\n", port + "gid_attrs/types/1": "RoCE v2\n", port + "gid_attrs/types/3": "RoCE v2\n"}
	// noInterface is a pod of a pool without a network.
	noInterface = merged(noView, files{port + "gids/10": "", port + "gids/11": "", "sys/class/net/rdma0": ""})
	// withOFED has no readable attributes for the GIDs of other namespaces.
	withOFED = files{port + "gid_attrs/ndevs/0": "", port + "gid_attrs/ndevs/3": "", port + "gid_attrs/ndevs/1": "",
		port + "gid_attrs/ndevs/10": "rdma0\n", port + "gid_attrs/ndevs/11": "rdma0\n"}
)

func TestWhichGIDTheLibrariesTake(t *testing.T) {
	ipv6 := files{"proc/net/if_inet6": "fd000000000000000000000000000009 05 40 00 80 rdma0\n"}
	withGID(ipv6, "5", "RoCE v2", "rdma0", "fd00:0000:0000:0000:0000:0000:0000:0009")
	for name, test := range map[string]struct {
		files
		// want has the indexes of NCCL and UCX.
		want string
	}{
		"with the view":        {nil, "11 11"},
		"without it":           {noView, "1 1"},
		"with OFED":            {withOFED, "11 11"},
		"IPv4 first":           {ipv6, "11 11"},
		"IPv6 if told":         {merged(ipv6, environ("NCCL_IB_ADDR_FAMILY=AF_INET6")), "5 11"},
		"v1 if told":           {merged(noView, environ("NCCL_IB_ROCE_VERSION_NUM=1")), "10 1"},
		"a range":              {merged(noView, environ("NCCL_IB_ADDR_RANGE=10.64.0.0/10", "UCX_IB_ROCE_SUBNETS=^192.168.0.0/16,fe80::/10")), "3 3"},
		"a range with nothing": {merged(noView, environ("NCCL_IB_ADDR_RANGE=172.16.0.0/12", "UCX_IB_ROCE_SUBNETS=172.16.0.0/12")), "0 none"},
		"fixed":                {environ("NCCL_IB_GID_INDEX=3", "UCX_IB_GID_INDEX=99"), "3 none"},
		"not fixed":            {environ("NCCL_IB_GID_INDEX=-1", "UCX_IB_GID_INDEX=auto"), "11 11"},
	} {
		s := survey(t, test.files)
		var got []string
		for _, library := range []Library{NCCL, UCX} {
			if gid := s.HCAs[0].Ports[0].Choose(library, s.Env); gid != nil {
				got = append(got, fmt.Sprint(gid.Index))
			} else {
				got = append(got, "none")
			}
		}
		if strings.Join(got, " ") != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
	if got, want := fmt.Sprint(survey(t, nil).HCAs[0].Ports[0].JobGID(nil)), "&{11 10.64.0.9 true rdma0 true 9000 10.64.0.0/18}"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestFindingsOnGIDsAndSettings(t *testing.T) {
	const takes = "on port 1 of mlx5_0, NCCL and UCX take "
	for name, test := range map[string]struct {
		files
		want []string
	}{
		"no network": {noInterface, []string{"gid warning: " + takes + "the node's GID at index 1: 192.168.10.1 on eth2; " +
			"NCCL works with it; UCX uses TCP, since the pod has no eth2; programs that use rdma_cm have no address on this port"}},
		"and UCX's variable": {merged(noInterface, environ("UCX_IB_ROCE_REACHABILITY_MODE=all")),
			[]string{"gid warning: " + takes + "the node's GID at index 1: 192.168.10.1 on eth2; NCCL works with it; programs that"}},
		"no network, with OFED": {merged(noInterface, withOFED), []string{"gid failed: on port 1 of mlx5_0, NCCL and UCX find no GID"}},
		"a neighbour's": {merged(noView, environ("NCCL_IB_ADDR_RANGE=10.64.0.0/10")),
			[]string{"gid failed: on port 1 of mlx5_0, NCCL takes another pod's GID at index 3", "gid warning: on port 1 of mlx5_0, UCX takes the node's GID"}},

		"RDMA off":      {environ("NCCL_IB_DISABLE=1", "NCCL_NET=Socket"), []string{`settings failed: NCCL_IB_DISABLE="1" turns`, `settings failed: NCCL_NET="Socket"`}},
		"only TCP":      {environ("UCX_TLS=tcp,cuda_copy,sm"), []string{`settings failed: UCX_TLS="tcp,cuda_copy,sm" leaves UCX no RDMA`}},
		"all but RDMA":  {environ("UCX_TLS=^ib"), []string{"settings failed: UCX_TLS"}},
		"an empty GID":  {environ("NVSHMEM_IB_GID_INDEX=99"), []string{`settings failed: NVSHMEM_IB_GID_INDEX="99" names a GID with no address`}},
		"a fixed index": {environ("NCCL_IB_GID_INDEX=11"), []string{`settings warning: NCCL_IB_GID_INDEX="11" fixes the index`}},
		"no such HCA":   {environ("NCCL_IB_HCA==mlx5", "UCX_NET_DEVICES=eth0"), []string{"settings failed: NCCL_IB_HCA", `settings failed: UCX_NET_DEVICES="eth0" names no HCA`}},
		"one HCA more":  {environ("NCCL_IB_HCA=mlx5_0:1,mlx5_1:1"), []string{`settings warning: NCCL_IB_HCA="mlx5_0:1,mlx5_1:1" names mlx5_1, which the pod lacks`}},
		"no HCA left":   {environ("NCCL_IB_HCA=^mlx5"), []string{"settings failed: NCCL_IB_HCA"}},
		"no interface":  {environ("NCCL_SOCKET_IFNAME=net1"), []string{`settings failed: NCCL_SOCKET_IFNAME="net1" leaves no interface of the pod, which has eth0, rdma0`}},
		"good settings": {environ("NCCL_IB_DISABLE=0", "NCCL_NET=IB", "UCX_TLS=rc_x,sm", "NCCL_IB_HCA=mlx5", "UCX_NET_DEVICES=mlx5_0:1,eth0", "NCCL_SOCKET_IFNAME=^lo,docker"), nil},
		"on InfiniBand": {merged(files{port + "link_layer": "InfiniBand\n"}, environ("NCCL_IB_GID_INDEX=99")), nil},
		"forged lines":  {environ("NCCL_NET=IB\nend\nmemlock 1\nabsent mlx5_0\n"), nil},

		"a start script's": {files{"proc/1/fd": "", "proc/9/cgroup": "0::/\n", "proc/9/status": running + "PPid:\t1\n", "proc/9/fd/0": "-", "proc/9/environ": "NCCL_IB_DISABLE=1\x00",
			"proc/1/fd/0": "-", "proc/20/cgroup": "0::/\n", "proc/20/status": running + "PPid:\t0\n", "proc/20/fd/0": "-", "proc/20/environ": "PROBE=1\x00"},
			[]string{"settings failed: NCCL_IB_DISABLE", "use warning: no process has an HCA open"}},
		"a zombie":       {files{"proc/9/cgroup": "0::/\n", "proc/9/status": "State:\tZ (zombie)\nPPid:\t1\n"}, nil},
		"no cat":         {files{"bin/cat": ""}, []string{`settings failed: UCX_TLS="self"`, "settings untested"}},
		"hidden process": {files{"proc/1/fd": ""}, []string{"use untested"}},
	} {
		t.Run(name, func(t *testing.T) {
			shares := Shares{HCAs: []string{"mlx5_0"}, NodeAddresses: map[string][]netip.Addr{"mlx5_0": {netip.MustParseAddr("192.168.10.1")}}}
			got := notOK(t, survey(t, test.files).Findings(shares))
			matches := len(got) == len(test.want)
			for i := 0; matches && i < len(got); i++ {
				matches = strings.HasPrefix(got[i], test.want[i])
			}
			if !matches {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}
