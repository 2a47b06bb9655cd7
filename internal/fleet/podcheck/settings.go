package podcheck

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
)

// Environment has those variables of a program that bear on RDMA.
type Environment map[string]string

// setting is a variable that can keep a job from RDMA.
type setting struct {
	name string
	// judge returns what is wrong with a value that is not empty, and OK if nothing is.
	judge func(s *Survey, name, value string) (Verdict, string)
}

var settings = []setting{
	{"NCCL_IB_DISABLE", judgeDisable},
	{"NCCL_NET", judgeNCCLNet},
	{"UCX_TLS", judgeTransports},
	{"NCCL_IB_GID_INDEX", judgeIndex},
	{"UCX_IB_GID_INDEX", judgeIndex},
	{"NVSHMEM_IB_GID_INDEX", judgeIndex},
	{"MC_GID_INDEX", judgeIndex},
	{"NCCL_IB_HCA", judgeHCAPrefixes},
	{"NVSHMEM_HCA_LIST", judgeHCAPrefixes},
	{"UCX_NET_DEVICES", judgeUCXDevices},
	{"NCCL_SOCKET_IFNAME", judgeInterfacePrefixes},
	{"NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", judgeInterfacePrefixes},
	{"GLOO_SOCKET_IFNAME", judgeInterfaceNames},
	{"FI_VERBS_IFACE", judgeInterfacePrefixes},
}

// variableNames returns all that a survey keeps. A program's other variables may be secrets.
func variableNames() []string {
	names := []string{"NCCL_IB_TC", "NCCL_IB_ADDR_FAMILY", "NCCL_IB_ADDR_RANGE", "NCCL_IB_ROCE_VERSION_NUM", "UCX_IB_ROCE_SUBNETS", "UCX_IB_ROCE_REACHABILITY_MODE"}
	for _, s := range settings {
		names = append(names, s.name)
	}
	return names
}

// parseEnvironment reads the format of /proc/PID/environ.
func parseEnvironment(text string) Environment {
	names := variableNames()
	env := Environment{}
	for pair := range strings.SplitSeq(text, "\x00") {
		if name, value, _ := strings.Cut(pair, "="); value != "" && slices.Contains(names, name) {
			// The kernel allows no longer value, so a longer one is not from a real process.
			env[name] = value[:min(len(value), 128<<10)]
		}
	}
	return env
}

func (s *Survey) settingFindings() (findings []Finding) {
	for _, setting := range settings {
		value := s.Env[setting.name]
		if value == "" {
			continue
		}
		if verdict, why := setting.judge(s, setting.name, value); verdict != OK {
			message := fmt.Sprintf("%s=%.80q %s", setting.name, value, why)
			findings = append(findings, Finding{"settings", verdict, message, "unset it, in the pod, its image or its start script: the libraries choose well by themselves"})
		}
	}
	switch {
	case s.program == "":
		const why = "the program's environment cannot be read, so only the container's own variables were looked at"
		return append(findings, Finding{"settings", Untested, why, "add cat to the image, and run the program as the container's user"})
	case len(findings) == 0:
		return []Finding{{"settings", OK, "no variable of " + s.program + " keeps it from RDMA", ""}}
	default:
		return findings
	}
}

func judgeDisable(_ *Survey, _, value string) (Verdict, string) {
	if number(value) == 0 {
		return OK, ""
	}
	return Failed, "turns NCCL's RDMA off"
}

func judgeNCCLNet(_ *Survey, _, value string) (Verdict, string) {
	if !strings.EqualFold(value, "Socket") {
		return OK, ""
	}
	return Failed, "makes NCCL use TCP"
}

// judgeTransports knows UCX's list, which a ^ in front turns into one of transports to leave out.
func judgeTransports(_ *Survey, _, value string) (Verdict, string) {
	list, excludes := strings.CutPrefix(value, "^")
	named := func(families ...string) bool {
		return slices.ContainsFunc(strings.Split(list, ","), func(name string) bool { return slices.Contains(families, strings.TrimPrefix(name, `\`)) })
	}
	hasRDMA := slices.ContainsFunc(strings.Split(list, ","), func(name string) bool {
		family, _, _ := strings.Cut(strings.TrimPrefix(name, `\`), "_")
		return slices.Contains([]string{"all", "ib", "rc", "ud", "dc", "srd", "gga"}, family)
	})
	if excludes {
		hasRDMA = !named("ib") && (!named("rc") || !named("ud"))
	}
	if hasRDMA {
		return OK, ""
	}
	return Failed, "leaves UCX no RDMA transport"
}

// judgeIndex passes any index on InfiniBand, where no pod changes the table.
func judgeIndex(s *Survey, name, _ string) (Verdict, string) {
	index, isFixed := s.Env.fixedIndex(name)
	verdict, why := OK, ""
	for _, hca := range s.HCAs {
		for _, port := range hca.Ports {
			if !isFixed || !hca.isRoCE(port) {
				continue
			}
			gid := port.gidAt(index)
			if !gid.IsRoutable() {
				return Failed, fmt.Sprintf("names a GID with no address, on port %d of %s", port.Number, hca.Name)
			}
			verdict, why = Warning, "fixes the index, which differs from pod to pod and from node to node"
		}
	}
	return verdict, why
}

func judgeHCAPrefixes(s *Survey, _, value string) (Verdict, string) {
	return judgeList(value, s.names(func(*HCA) bool { return true }), "HCA")
}

func judgeInterfacePrefixes(s *Survey, _, value string) (Verdict, string) {
	return judgeList(value, slices.Sorted(maps.Keys(s.interfaces)), "interface")
}

// judgeInterfaceNames is for Gloo, which fails on any name that it does not find.
func judgeInterfaceNames(s *Survey, name, value string) (Verdict, string) {
	verdict, why := judgeInterfacePrefixes(s, name, "="+value)
	if verdict == Warning {
		return Failed, why
	}
	return verdict, why
}

// judgeUCXDevices passes over the interfaces in the list, which are for TCP.
func judgeUCXDevices(s *Survey, name, value string) (Verdict, string) {
	list, excludes := strings.CutPrefix(value, "^")
	hcas := slices.DeleteFunc(strings.Split(list, ","), func(device string) bool { return s.interfaces[device] > 0 })
	switch {
	case value == "all":
		return OK, ""
	case excludes:
		return judgeHCAPrefixes(s, name, "^="+list)
	case len(hcas) == 0:
		return Failed, "names no HCA, so UCX uses TCP"
	default:
		return judgeHCAPrefixes(s, name, "="+strings.Join(hcas, ","))
	}
}

// judgeList knows NCCL's lists. They hold prefixes, or whole names after a =, each with an optional :port. After a ^
// they say what to leave out.
func judgeList(value string, present []string, kind string) (Verdict, string) {
	list, excludes := strings.CutPrefix(value, "^")
	list, exact := strings.CutPrefix(list, "=")
	chosen := map[string]bool{}
	var lacking []string
	for _, item := range wording.Names(list) {
		wanted, _, _ := strings.Cut(item, ":")
		found := false
		for _, name := range present {
			if name == wanted || !exact && strings.HasPrefix(name, wanted) {
				chosen[name] = true
				found = true
			}
		}
		if !found {
			lacking = append(lacking, fmt.Sprintf("%.40s", wanted))
		}
	}
	switch {
	case excludes && len(chosen) == len(present), !excludes && len(chosen) == 0:
		return Failed, fmt.Sprintf("leaves no %s of the pod, which has %s", kind, wording.List(present))
	case !excludes && len(lacking) > 0:
		return Warning, fmt.Sprintf("names %s, which the pod lacks", wording.List(lacking))
	default:
		return OK, ""
	}
}
