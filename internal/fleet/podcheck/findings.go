package podcheck

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
)

// Verdict is how a finding bears on a job. The values are stable names.
type Verdict string

// The verdicts. A warning harms only some jobs.
const (
	OK       Verdict = "ok"
	Failed   Verdict = "failed"
	Warning  Verdict = "warning"
	Untested Verdict = "untested"
)

// Finding is one thing that a container has or lacks. Its JSON is a stable format.
type Finding struct {
	Check   string  `json:"check"`
	Verdict Verdict `json:"verdict"`
	Message string  `json:"message"`
	Fix     string  `json:"fix,omitempty"`
}

// leastMemlock is far above the defaults of runtimes, and below what a training job registers.
const leastMemlock = 1 << 30

// providerOf has the name in rdma-core of the provider for each kernel driver of a PCI function.
var providerOf = map[string]string{
	"mlx5_core": "mlx5", "mlx5_core.sf": "mlx5", "mlx4_core": "mlx4", "bnxt_en": "bnxt_re",
	"ice": "irdma", "i40e": "irdma", "idpf": "irdma", "efa": "efa", "erdma": "erdma", "hns3": "hns", "ionic": "ionic",
	"mana": "mana", "qede": "qedr", "cxgb4": "cxgb4", "hfi1": "hfi1verbs", "ib_qib": "ipathverbs", "rxe": "rxe",
}

// Findings says what the container has and lacks, in the order in which a job would meet it.
func (s *Survey) Findings(shares Shares) []Finding {
	findings := s.devices(shares)
	// The rest would only repeat that there is no share, whose limit and interfaces are missing too.
	if len(s.HCAs) == 0 {
		return append(findings, s.library())
	}
	findings = append(findings, s.lockedMemory(), s.library())
	for _, hca := range s.HCAs {
		if s.libibverbs != "" || hca.inDevinfo {
			findings = append(findings, s.provider(hca))
		}
	}
	if s.hasDevinfo {
		findings = append(findings, s.devinfo())
	}
	for _, hca := range s.HCAs {
		for _, port := range hca.Ports {
			findings = append(findings, s.portFindings(hca, port, shares.NodeAddresses[hca.Name])...)
		}
	}
	findings = append(findings, s.settingFindings()...)
	return append(findings, s.use(), s.sharedMemory())
}

// ImageFault returns why no program of the image can use an HCA, or "".
func (s *Survey) ImageFault(hca *HCA) string {
	for _, finding := range []Finding{s.library(), s.provider(hca)} {
		if finding.Verdict == Failed {
			return finding.Message + ": " + finding.Fix
		}
	}
	return ""
}

func (s *Survey) names(keep func(*HCA) bool) (names []string) {
	for _, hca := range s.HCAs {
		if keep(hca) {
			names = append(names, hca.Name)
		}
	}
	return names
}

func (s *Survey) devices(shares Shares) (findings []Finding) {
	add := func(verdict Verdict, message, fix string) {
		findings = append(findings, Finding{"devices", verdict, message, fix})
	}
	const ask = `ask for a pool in this container's "limits", or name a claim in its "resources". "kubectl rdma status" lists the pools`
	const others = "a GPU plugin can inject every HCA, as NVIDIA's does with MOFED_ENABLED, and so does privileged: turn that off, or name the job's HCAs in NCCL_IB_HCA"
	all := s.names(func(*HCA) bool { return true })
	extra := s.names(func(hca *HCA) bool {
		return !slices.Contains(shares.HCAs, hca.Name) && !slices.Contains(shares.Withheld, hca.Name)
	})
	missing := slices.DeleteFunc(slices.Clone(shares.HCAs), func(name string) bool { return s.HCA(name) != nil })
	switch {
	case len(all) == 0 && shares.None:
		add(Failed, "the container has no share, and so no HCA", ask)
	case len(all) == 0 && len(missing) == 0:
		add(Failed, "the container has no HCA, so nothing that it asks for is a share of a pool with one", ask)
	case len(missing) > 0:
		add(Failed, "it lacks "+wording.List(missing)+", which its pool has now", "create the pod again: a container keeps the devices that it started with")
	case shares.None:
		add(Warning, "it has no share, and yet has "+wording.List(all), others)
	case shares.HCAs != nil && len(extra) > 0:
		add(Warning, "it has "+wording.List(extra)+", which no share of it gives", others)
	case shares.Count > 0 && len(all) > shares.Count:
		add(Warning, fmt.Sprintf("it has %s, and its claims give only %d", wording.List(all), shares.Count), others)
	case shares.HCAs == nil && shares.Count == 0 && len(s.Absent) == 0 && len(all) > 1:
		add(Untested, "it has every HCA of the node, "+wording.List(all)+", and only the driver can tell whether its pool has them all", "if the pool has fewer: "+others)
	default:
		add(OK, "it has "+wording.List(all), "")
	}
	if closed := s.names(func(hca *HCA) bool { return !hca.opens }); len(closed) > 0 {
		add(Failed, "it may not open the device node of "+wording.List(closed), "ask for a share, since a hostPath gives no access; on the node, /dev/infiniband/uverbs* need the mode 0666")
	}
	if len(all) > 0 && !s.hasRDMACM {
		add(Warning, "it has no /dev/infiniband/rdma_cm, which libfabric's verbs provider needs", "load the module rdma_ucm on the node, and create the pod again")
	}
	return findings
}

func (s *Survey) lockedMemory() Finding {
	const capIPCLock = 1 << 14
	capabilities, _ := strconv.ParseUint(s.capabilities, 16, 64)
	bytes, err := strconv.ParseInt(s.memlock, 10, 64)
	limit := "its program may lock " + resource.NewQuantity(bytes, resource.BinarySI).String()
	switch {
	case s.memlock == "unlimited":
		return Finding{"memlock", OK, "its program may lock any amount of memory", ""}
	case err != nil:
		return Finding{"memlock", Untested, "the limits in /proc cannot be read", ""}
	case bytes >= leastMemlock:
		return Finding{"memlock", OK, limit, ""}
	case capabilities&capIPCLock != 0:
		return Finding{"memlock", OK, limit + ", and IPC_LOCK lifts that unless the pod has hostUsers: false", ""}
	default:
		return Finding{"memlock", Failed, limit + " of memory, too little to register a job's buffers",
			`have the pool's memlock set to unlimited, and create the pod again. If it is, "kubectl rdma inspect" says why the node cannot give it`}
	}
}

func (s *Survey) library() Finding {
	switch {
	case s.libibverbs != "":
		return Finding{"libibverbs", OK, "the image has " + s.libibverbs, ""}
	case len(s.names(func(hca *HCA) bool { return hca.inDevinfo })) > 0:
		return Finding{"libibverbs", OK, "ibv_devinfo works, so the image has it", ""}
	default:
		return Finding{"libibverbs", Failed, "the image has no libibverbs.so.1, without which NCCL and UCX use TCP",
			"install libibverbs1 and ibverbs-providers (Debian, Ubuntu), or libibverbs (Red Hat)"}
	}
}

func (s *Survey) provider(hca *HCA) Finding {
	name, known := providerOf[hca.Driver]
	switch {
	case hca.inDevinfo:
		return Finding{"provider", OK, "the image has the provider for " + hca.Name, ""}
	case !known:
		return Finding{"provider", Untested, fmt.Sprintf("it is not known which provider %s needs, whose driver is %q", hca.Name, hca.Driver), "see whether ibv_devinfo lists it"}
	case slices.Contains(s.providers, name):
		return Finding{"provider", OK, fmt.Sprintf("the image has the provider %s, for %s", name, hca.Name), ""}
	default:
		return Finding{"provider", Failed, fmt.Sprintf("the image lacks the provider %s, so libibverbs does not see %s", name, hca.Name),
			"install ibverbs-providers (Debian, Ubuntu), in a version that has it, or the vendor's package"}
	}
}

func (s *Survey) devinfo() Finding {
	// The library warns of each provider that it cannot load, which would hide what it says of these HCAs.
	lines := slices.DeleteFunc(slices.Clone(s.devinfoErrors), func(line string) bool {
		isNeeded := func(hca *HCA) bool { return strings.Contains(line, "lib"+providerOf[hca.Driver]+"-") }
		return strings.Contains(line, "couldn't load driver") && !slices.ContainsFunc(s.HCAs, isNeeded)
	})
	says := strings.Join(lines[:min(len(lines), 3)], "; ")
	unseen := s.names(func(hca *HCA) bool { return !hca.inDevinfo })
	switch {
	case len(unseen) > 0:
		return Finding{"ibv_devinfo", Failed, strings.TrimSuffix("it does not list "+wording.List(unseen)+": "+says, ": "),
			"mend what is found above. If it names the kernel's ABI, use an rdma-core that fits the node's driver"}
	case says != "":
		return Finding{"ibv_devinfo", OK, "it lists each HCA, and says: " + says, ""}
	default:
		return Finding{"ibv_devinfo", OK, "it lists each HCA", ""}
	}
}

func (s *Survey) portFindings(hca *HCA, port *Port, ofNode []netip.Addr) []Finding {
	name := fmt.Sprintf("port %d of %s", port.Number, hca.Name)
	switch {
	case port.State != "ACTIVE":
		return []Finding{{"port", Failed, name + " is " + port.State, StateRemedy(port.State)}}
	case hca.isRoCE(port):
		return s.gidFindings(name, port, ofNode)
	default:
		return []Finding{{"port", OK, name + " is ACTIVE", ""}}
	}
}

func (s *Survey) use() Finding {
	open := s.names(func(hca *HCA) bool { return hca.isOpen })
	switch {
	case len(open) > 0:
		return Finding{"use", OK, "a process has " + wording.List(open) + " open", ""}
	case s.hasHiddenProcess:
		return Finding{"use", Untested, "the open files of a process cannot be listed, and no other has an HCA open", ""}
	default:
		return Finding{"use", Warning, "no process has an HCA open, so nothing uses RDMA now", "if the job has begun to communicate, see its log with NCCL_DEBUG=INFO or UCX_LOG_LEVEL=info"}
	}
}

// StateRemedy says what to do about a port that is not ACTIVE.
func StateRemedy(state string) string {
	if state == "INIT" || state == "ARMED" {
		return "check that a subnet manager runs on the fabric"
	}
	return "check that its interface is up on the node, and then its cable and its switch port"
}

func (s *Survey) sharedMemory() Finding {
	if slices.Contains(strings.Split(s.shm, ","), "size=65536k") {
		return Finding{"shm", Warning, "/dev/shm has the default 64 MiB, too small for NCCL", "mount an emptyDir with medium: Memory at /dev/shm"}
	}
	return Finding{"shm", OK, "/dev/shm is not held to the default 64 MiB", ""}
}
