package install

import (
	"fmt"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
)

// table makes a mount table of lines that have just the device, the root, the mount point and the options.
func table(t *testing.T, lines ...string) []*mountinfo.Info {
	var text strings.Builder
	for i, line := range lines {
		fmt.Fprintf(&text, "%d 1 %s - ext4 /dev/disk rw\n", i+2, line)
	}
	mounts, err := mountinfo.GetMountsFromReader(strings.NewReader(text.String()), nil)
	if err != nil {
		t.Fatal(err)
	}
	return mounts
}

func TestJudge(t *testing.T) {
	const (
		dir      = "/var/lib/my kubelet/hooks/dra"
		kubelet  = `/var/lib/my\040kubelet`
		hooks    = kubelet + "/hooks"
		podRoot  = "0:50 / / ro"
		hostRoot = "8:1 / / rw"
	)
	for name, test := range map[string]struct {
		// own is the pod's mount of the directory. runc has cleared any noexec on it.
		own  string
		host []string
		want string
	}{
		"one disk":         {"8:1 " + hooks + " " + hooks + " rw", []string{hostRoot}, ""},
		"a noexec /var":    {`8:2 /lib/my\040kubelet/hooks ` + hooks + " rw", []string{hostRoot, "8:2 / /var rw,nosuid,noexec"}, "below /var, which is mounted noexec"},
		"a disk below it":  {"8:3 /hooks " + hooks + " rw", []string{hostRoot, "8:2 / /var rw,noexec", "8:3 / " + kubelet + " rw"}, ""},
		"a like name":      {"8:1 " + hooks + " " + hooks + " rw", []string{hostRoot, "8:2 / /var/lib/my rw,noexec"}, ""},
		"bound over":       {"8:2 /hooks " + hooks + " rw", []string{hostRoot, "8:2 / " + kubelet + " rw,noexec", "8:2 / " + kubelet + " rw"}, ""},
		"bound noexec":     {"8:1 " + hooks + " " + hooks + " rw", []string{hostRoot, "8:1 " + kubelet + " " + kubelet + " rw,noexec"}, "noexec"},
		"a link":           {"8:2 /kubelet/hooks " + hooks + " rw", []string{"8:1 / / rw,noexec", "8:2 / /data rw"}, ""},
		"a link to noexec": {"8:2 /kubelet/hooks " + hooks + " rw", []string{hostRoot, "8:2 / /data rw,noexec"}, "below /data, which is mounted noexec"},
		"a link, in doubt": {"8:2 /kubelet/hooks " + hooks + " rw", []string{hostRoot, "8:2 / /data rw", "8:2 /kubelet /mnt rw,noexec"}, "noexec"},
		"not mounted":      {"0:51 / /proc rw", []string{hostRoot, "0:50 / /run/containerd/rootfs rw"}, "is not a directory of the host"},
		"an empty table":   {"8:1 " + hooks + " " + hooks + " rw", nil, "is not a directory of the host"},
	} {
		err := judge(dir, table(t, podRoot, test.own), table(t, test.host...))
		if (err == nil) != (test.want == "") || err != nil && !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", name, err, test.want)
		}
	}
}
