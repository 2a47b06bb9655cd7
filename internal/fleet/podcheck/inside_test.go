package podcheck

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const (
	hca      = "sys/class/infiniband/mlx5_0/"
	port     = hca + "ports/1/"
	lib      = "usr/lib/x86_64-linux-gnu/"
	devinfo  = "bin/ibv_devinfo"
	running  = "State:\tS (sleeping)\n"
	limitsOf = "Limit Soft Limit Hard Limit Units\nMax locked memory %s unlimited bytes\n"
)

// files are those of a container, by path. The empty text removes all whose path starts so, and "-> " starts a link.
type files map[string]string

func withGID(f files, index, version, netdev, gid string) {
	f[port+"gid_attrs/types/"+index] = version + "\n"
	f[port+"gid_attrs/ndevs/"+index] = netdev + "\n"
	f[port+"gids/"+index] = gid + "\n"
}

// soundContainer has a share of the first of two HCAs, 10.64.0.9 on rdma0, and the view of its GIDs.
func soundContainer() files {
	f := files{
		"dev/infiniband/uverbs0":                    "-",
		"dev/infiniband/rdma_cm":                    "-",
		"sys/class/infiniband_verbs/uverbs0/ibdev":  "mlx5_0\n",
		"sys/class/infiniband_verbs/uverbs1/ibdev":  "mlx5_1\n",
		hca + "node_type":                           "1: CA\n",
		hca + "device/uevent":                       "DRIVER=mlx5_core\nPCI_SLOT_NAME=0000:3b:00.0\n",
		port + "state":                              "4: ACTIVE\n",
		port + "link_layer":                         "Ethernet\n",
		"sys/class/infiniband/mlx5_1/device/uevent": "DRIVER=mlx5_core\n",
		"sys/class/net/rdma0/mtu":                   "9000\n",
		"proc/net/fib_trie":                         "Main:\n  +-- 0.0.0.0/0 3 0 5\n  |-- 10.64.0.0\n     /18 link UNICAST\n  |-- 10.64.0.9\n     /32 host LOCAL\n",
		"proc/net/tcp":                              "sl local_address rem_address st\n0: 00000000:4E21 00000000:0000 0A\n1: 0100007F:0016 0100007F:9000 01\n",
		"proc/self/cgroup":                          "0::/\n",
		"proc/self/limits":                          fmt.Sprintf(limitsOf, "65536"),
		"proc/self/mounts":                          "shm /dev/shm tmpfs rw,size=65536k 0 0\ntmpfs /dev/shm tmpfs rw,size=8388608k 0 0\n",
		"proc/1/cgroup":                             "0::/\n",
		"proc/1/limits":                             fmt.Sprintf(limitsOf, "unlimited"),
		"proc/1/status":                             running + "PPid:\t0\nCapEff:\t0000000000000000\n",
		"proc/1/comm":                               "train\n",
		"proc/1/environ":                            "HOME=/\x00",
		"proc/1/fd/3":                               "-> ../../../dev/infiniband/uverbs0",
		"bin/cat":                                   "-> /bin/cat",
		"sys/class/net/eth0/mtu":                    "1500\n",
		lib + "libibverbs.so.1":                     "-",
		lib + "libibverbs/libmlx5-rdmav34.so":       "-",
		lib + "libibverbs/libbnxt_re-rdmav34.so":    "-",
	}
	withGID(f, "0", "IB/RoCE v1", "eth2", "fe80:0000:0000:0000:0000:0000:0000:0001")
	withGID(f, "1", "IB/RoCE v1", "eth2", "0000:0000:0000:0000:0000:ffff:c0a8:0a01")
	// This is another pod's, whose interface has the same name.
	withGID(f, "3", "IB/RoCE v1", "rdma0", "0000:0000:0000:0000:0000:ffff:0a40:0008")
	withGID(f, "10", "IB/RoCE v1", "rdma0", "0000:0000:0000:0000:0000:ffff:0a40:0009")
	withGID(f, "11", "RoCE v2", "rdma0", "0000:0000:0000:0000:0000:ffff:0a40:0009")
	return f
}

// survey runs the script on a sound container with some changes. Nothing but the container's programs is on the PATH.
func survey(t *testing.T, changes files) *Survey {
	t.Helper()
	all := soundContainer()
	for name, text := range changes {
		if text == "" {
			maps.DeleteFunc(all, func(other, _ string) bool { return strings.HasPrefix(other, name) })
		}
	}
	maps.Copy(all, changes)
	root := t.TempDir()
	for name, text := range all {
		if text == "" {
			continue
		}
		name = filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			t.Fatal(err)
		}
		write := func() error { return os.WriteFile(name, []byte(text), 0o755) }
		if target, isLink := strings.CutPrefix(text, "-> "); isLink {
			write = func() error { return os.Symlink(target, name) }
		}
		if err := write(); err != nil {
			t.Fatal(err)
		}
	}
	command := exec.Command("sh", append([]string{"-c", surveyScript, "survey", root}, variableNames()...)...)
	command.Env = []string{"PATH=" + root + "/bin", "LD_LIBRARY_PATH=/opt/rdma", "UCX_TLS=self"}
	out, err := command.Output()
	if err != nil {
		t.Fatal(err)
	}
	s, err := parse(string(out))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestFindings(t *testing.T) {
	own := Shares{HCAs: []string{"mlx5_0"}}
	second := files{"dev/infiniband/uverbs1": "-"}
	for name, test := range map[string]struct {
		files
		Shares
		// want is the start of each finding that is not ok, one on a line.
		want string
	}{
		"sound":                 {nil, own, ""},
		"sound, for a tenant":   {nil, Shares{}, ""},
		"no share":              {files{"dev/": ""}, Shares{None: true}, "devices failed: the container has no share"},
		"another resource":      {files{"dev/": ""}, Shares{}, "devices failed: the container has no HCA"},
		"an HCA that came late": {nil, Shares{HCAs: []string{"mlx5_0", "mlx5_1"}}, "devices failed: it lacks mlx5_1"},
		"injected":              {second, own, "devices warning: it has mlx5_1, which no share"},
		"injected, with none":   {nil, Shares{None: true}, "devices warning: it has no share, and yet has mlx5_0"},
		"injected, by count":    {second, Shares{Count: 1}, "devices warning: it has mlx5_0, mlx5_1, and its claims give only 1"},
		"perhaps injected":      {second, Shares{}, "devices untested: it has every HCA of the node"},
		"from before a cordon":  {second, Shares{HCAs: own.HCAs, Withheld: []string{"mlx5_1"}}, ""},
		"no rdma_cm":            {files{"dev/infiniband/rdma_cm": ""}, own, "devices warning: it has no /dev/infiniband/rdma_cm"},

		"low memlock":    {files{"proc/1/limits": fmt.Sprintf(limitsOf, "8388608")}, own, "memlock failed: its program may lock 8Mi of memory"},
		"a high memlock": {files{"proc/1/limits": fmt.Sprintf(limitsOf, "4294967296")}, own, ""},
		"IPC_LOCK":       {files{"proc/1/limits": fmt.Sprintf(limitsOf, "65536"), "proc/1/status": running + "CapEff:\t0000000000004000\n"}, own, ""},
		"shared processes": {files{
			"proc/1/cgroup": "0::/../pause\n",
			"proc/7/fd/3":   "-> ../../../dev/infiniband/uverbs0", "proc/7/environ": "A=b\x00",
			"proc/7/status": running, "proc/30/status": running, "proc/30/fd/0": "-",
			"proc/7/cgroup": "0::/\n", "proc/7/limits": fmt.Sprintf(limitsOf, "16777216"),
			"proc/30/cgroup": "0::/\n", "proc/30/limits": fmt.Sprintf(limitsOf, "65536"),
		}, own, "memlock failed: its program may lock 16Mi"},

		"no libibverbs":      {files{"usr/": ""}, own, "libibverbs failed"},
		"no provider":        {files{lib + "libibverbs/libmlx5": ""}, own, "provider failed: the image lacks the provider mlx5"},
		"another driver":     {files{hca + "device/uevent": "DRIVER=bnxt_en\n"}, own, ""},
		"a new driver":       {files{hca + "device/uevent": "DRIVER=novel\n"}, own, "provider untested"},
		"soft-RoCE":          {files{hca + "parent": "eth2\n"}, own, "provider failed: the image lacks the provider rxe"},
		"in LD_LIBRARY_PATH": {files{"usr/": "", "opt/rdma/libibverbs.so.1": "-", "opt/rdma/libmlx5-rdmav57.so": "-"}, own, ""},
		"in ld.so.conf":      {files{"usr/": "", "etc/ld.so.conf.d/a.conf": "# a\n/opt/a\n", "opt/a/libibverbs.so.1": "-", "opt/a/libibverbs/libmlx5-rdmav57.so": "-"}, own, ""},
		"elsewhere":          {files{"usr/": "", devinfo: "#!/bin/sh\nprintf 'hca_id:\\tmlx5_0\\n'"}, own, ""},
		"a refused ABI": {files{devinfo: "#!/bin/sh\necho \"couldn't load driver 'libhns-rdmav34.so'\"; echo 'libibverbs: Warning: Driver mlx5 does not support the kernel ABI of 9' >&2"}, own,
			"ibv_devinfo failed: it does not list mlx5_0: libibverbs: Warning: Driver mlx5 does not support the kernel ABI"},

		"port down":  {files{port + "state": "1: DOWN\n"}, own, "port failed: port 1 of mlx5_0 is DOWN"},
		"InfiniBand": {files{port + "link_layer": "InfiniBand\n", port + "gid_attrs": ""}, own, ""},
		"small shm":  {files{"proc/self/mounts": "shm /dev/shm tmpfs rw,nosuid,size=65536k,inode64 0 0\n"}, own, "shm warning"},
	} {
		t.Run(name, func(t *testing.T) {
			got := notOK(t, survey(t, test.files).Findings(test.Shares))
			if len(got) != min(len(test.want), 1) || !strings.HasPrefix(strings.Join(got, "\n"), test.want) {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

// notOK words the findings that are not ok, and checks that each failure has a fix.
func notOK(t *testing.T, findings []Finding) (lines []string) {
	for _, f := range findings {
		if f.Verdict != OK {
			lines = append(lines, fmt.Sprint(f.Check, " ", f.Verdict, ": ", f.Message))
		}
		if f.Verdict == Failed && f.Fix == "" {
			t.Errorf("%+v has no fix", f)
		}
	}
	return lines
}

func TestInfiniBandHasASubnetPrefixAndAnMTU(t *testing.T) {
	s := survey(t, files{
		port + "link_layer": "InfiniBand\n",
		port + "gids/0":     "fe80:0000:0000:0001:0002:c903:0000:0001\n",
		devinfo:             "#!/bin/sh\nprintf 'hca_id:\\tmlx5_0\\n\\t\\tport:\\t1\\n\\t\\t\\tmax_mtu:\\t\\t4096 (5)\\n\\t\\t\\tactive_mtu:\\t\\t2048 (4)\\n'",
	})
	seen := s.HCAs[0].Ports[0]
	if got, want := fmt.Sprint(seen.SubnetPrefix, " ", seen.MTU, " ", s.HCAs[0].PCIAddress, " ", s.Listening), "fe80:0000:0000:0001 2048 0000:3b:00.0 [20001]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAContainersTextStaysItsText(t *testing.T) {
	const flood = `line='a warning that is printed again and again'; for _ in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17; do line=$line$line; done; echo "$line"`
	for name, changes := range map[string]files{
		"an escape":   {devinfo: "#!/bin/sh\nprintf '%s\\n' 'x\\nhca forged\\nend\\n'\n"},
		"a flood":     {devinfo: "#!/bin/sh\n" + flood + "\n"},
		"a file name": {lib + "libibverbs/lib\nhca forged\nend\n-rdmav34.so": "-"},
		"a program":   {"proc/1/comm": `\nhca forged` + "\n"},
	} {
		s := survey(t, changes)
		if text := fmt.Sprint(s.Findings(Shares{})); s.HCA("forged") != nil || s.program == "" || len(text) > 4000 {
			t.Errorf("%s: %.5000s", name, text)
		}
	}
	if _, err := parse(strings.Repeat("hca a\n", 600_000) + "end\n"); err == nil || !strings.Contains(err.Error(), "more than the limit of 512") {
		t.Errorf("a sh that floods: %v", err)
	}
}
