// Package podcheck finds out what a container has for RDMA, with sh alone, and says what a job would miss there.
package podcheck

import (
	"context"
	_ "embed" // for the script
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
)

//go:embed survey.sh
var surveyScript string

const surveyTimeout = 2 * time.Minute

// mostOf bounds the kinds of line whose number the work on the others grows with. A container can have any program as its sh.
var mostOf = map[string]int{"hca": 512, "port": 2048, "gid": 16384, "devinfo": 16384, "provider": 1024, "absent": 4096, "open": 65536}

// The link layers that sysfs names.
const (
	Ethernet   = "Ethernet"
	InfiniBand = "InfiniBand"
)

// Survey is what a container has.
type Survey struct {
	// HCAs are those whose device node the container has, and Absent names the node's others.
	HCAs        []*HCA
	Absent      []string
	HasPerftest bool
	// Listening has the TCP ports that are taken.
	Listening []int
	// Env is that of the job's program or, if that cannot be read, the container's own.
	Env Environment

	// program names the process that Env is from, or is "".
	program string
	// hasHiddenProcess is set if the open files of some process cannot be listed.
	hasHiddenProcess bool
	// interfaces has the MTU of each of the pod's.
	interfaces map[string]int
	hasRDMACM  bool
	// memlock is in bytes or "unlimited", capabilities are in hex, and shm is the options of a mount.
	memlock, capabilities, shm string
	libibverbs                 string
	providers                  []string
	hasDevinfo                 bool
	// devinfoErrors are the lines of ibv_devinfo that describe no HCA.
	devinfoErrors []string
}

// HCA is one that the container has.
type HCA struct {
	Name, PCIAddress string
	// Driver is that of its PCI function, or "rxe".
	Driver  string
	IsIWARP bool
	Ports   []*Port

	opens bool
	// isOpen is set if a process of the container uses it.
	isOpen bool
	// inDevinfo is set if ibv_devinfo has opened it.
	inDevinfo bool
}

// Port is a port of an HCA.
type Port struct {
	Number                 int
	State, LinkLayer, Rate string
	// GIDs are the entries of a RoCE port's table that the container can see, in order.
	GIDs []*GID
	// MTU is that of InfiniBand. It comes from ibv_devinfo, and is 0 without that.
	MTU int
	// SubnetPrefix is that of InfiniBand.
	SubnetPrefix string
}

// Gigabits returns the link's rate, or 0 if that is not known.
func (p *Port) Gigabits() (gigabits float64) {
	_, _ = fmt.Sscanf(p.Rate, "%g Gb/sec", &gigabits)
	return gigabits
}

func (h *HCA) isRoCE(port *Port) bool { return port.LinkLayer == Ethernet && !h.IsIWARP }

// SeesRoCEPort reports whether the container has an ACTIVE RoCE port that passes a test.
func (s *Survey) SeesRoCEPort(test func(*Port) bool) bool {
	return slices.ContainsFunc(s.HCAs, func(hca *HCA) bool {
		return slices.ContainsFunc(hca.Ports, func(port *Port) bool { return hca.isRoCE(port) && port.State == "ACTIVE" && test(port) })
	})
}

// Look surveys a container.
func Look(ctx context.Context, client *cluster.Client, container cluster.Container) (*Survey, error) {
	out, err := client.Shell(ctx, container, surveyTimeout, surveyScript, append([]string{"survey", ""}, variableNames()...)...)
	if err != nil {
		return nil, err
	}
	return parse(out)
}

// HCA returns nil if the container lacks it.
func (s *Survey) HCA(name string) *HCA {
	if i := slices.IndexFunc(s.HCAs, func(hca *HCA) bool { return hca.Name == name }); i >= 0 {
		return s.HCAs[i]
	}
	return nil
}

// parser reads the lines of survey.sh. Each is about the HCA and the port that were named last.
type parser struct {
	Survey
	hca  *HCA
	port *Port

	addresses map[netip.Addr]bool
	subnets   map[netip.Prefix]bool
}

func parse(out string) (*Survey, error) {
	facts, variables, ended := strings.Cut("\n"+out, "\nend\n")
	if !ended {
		return nil, errors.New("the container's sh did not run the script to its end")
	}
	p := &parser{hca: &HCA{}, port: &Port{}, addresses: map[netip.Addr]bool{}, subnets: map[netip.Prefix]bool{}}
	p.interfaces = map[string]int{}
	p.Env = parseEnvironment(variables)
	counts := map[string]int{}
	for line := range strings.Lines(facts) {
		key, value, _ := strings.Cut(strings.TrimSpace(fmt.Sprintf("%.300s", line)), " ")
		if most, isBounded := mostOf[key]; isBounded {
			counts[key]++
			if counts[key] > most {
				return nil, fmt.Errorf("the container's sh has printed more than the limit of %d lines that start with %q", most, key)
			}
		}
		p.readHCA(key, value)
		p.readNetwork(key, value)
		p.readContainer(key, value)
	}
	for _, hca := range p.HCAs {
		for _, port := range hca.Ports {
			p.markOwnGIDs(port)
		}
	}
	survey := p.Survey
	return &survey, nil
}

func (p *parser) readHCA(key, value string) {
	switch key {
	case "absent":
		p.Absent = append(p.Absent, value)
	case "hca":
		p.hca = &HCA{Name: value}
		p.HCAs = append(p.HCAs, p.hca)
	case "opens":
		p.hca.opens = true
	case "soft-roce":
		p.hca.Driver = "rxe"
	case "node_type":
		p.hca.IsIWARP = strings.HasSuffix(value, "RNIC")
	case "uevent":
		if driver, found := strings.CutPrefix(value, "DRIVER="); found && p.hca.Driver == "" {
			p.hca.Driver = driver
		}
		if address, found := strings.CutPrefix(value, "PCI_SLOT_NAME="); found {
			p.hca.PCIAddress = address
		}
	case "port":
		p.port = &Port{Number: number(value)}
		p.hca.Ports = append(p.hca.Ports, p.port)
	case "state":
		_, p.port.State, _ = strings.Cut(value, ": ")
	case "link_layer":
		p.port.LinkLayer = value
	case "rate":
		p.port.Rate = value
	case "gids/0":
		if p.port.LinkLayer == InfiniBand {
			p.port.SubnetPrefix = value[:len(value)/2]
		}
	case "gid":
		p.readGID(value)
	}
}

func (p *parser) readContainer(key, value string) {
	switch key {
	case "rdma_cm":
		p.hasRDMACM = true
	case "memlock":
		p.memlock = value
	case "capabilities":
		p.capabilities = value
	case "shm":
		p.shm = value
	case "libibverbs":
		p.libibverbs = value
	case "provider":
		name, _, _ := strings.Cut(strings.TrimPrefix(value, "lib"), "-rdmav")
		p.providers = append(p.providers, name)
	case "program":
		p.program = value
	case "hidden-process":
		p.hasHiddenProcess = true
	case "open":
		if hca := p.HCA(value); hca != nil {
			hca.isOpen = true
		}
	case "perftest":
		p.HasPerftest = true
	case "devinfo":
		p.hasDevinfo = true
		p.readDevinfo(value)
	}
}

func (p *parser) readDevinfo(line string) {
	key, value, isField := strings.Cut(line, ":\t")
	value = strings.TrimSpace(value)
	switch {
	case line == "":
	case !isField:
		p.devinfoErrors = append(p.devinfoErrors, line)
	case key == "hca_id":
		if p.hca = p.HCA(value); p.hca == nil {
			p.hca = &HCA{}
		}
		p.hca.inDevinfo = true
	case key == "port":
		p.port = &Port{}
		if i := slices.IndexFunc(p.hca.Ports, func(port *Port) bool { return port.Number == number(value) }); i >= 0 {
			p.port = p.hca.Ports[i]
		}
	case key == "active_mtu" && p.port.LinkLayer == InfiniBand:
		p.port.MTU = number(value)
	}
}

// number returns the one that text starts with, or 0.
func number(text string) (n int) {
	_, _ = fmt.Sscanf(text, "%d", &n)
	return n
}
