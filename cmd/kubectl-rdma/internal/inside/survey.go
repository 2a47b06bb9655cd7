// Package inside finds out what a container has for RDMA, with sh alone, and says what a job would miss there.
package inside

import (
	"context"
	_ "embed" // for the script
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/rdma-shared/rdma-shared-driver/cmd/kubectl-rdma/internal/cluster"
)

//go:embed survey.sh
var surveyScript string

const surveyTimeout = 2 * time.Minute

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

	hasRDMACM bool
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
	// inDevinfo is set if ibv_devinfo has opened it.
	inDevinfo bool
}

// Port is a port of an HCA.
type Port struct {
	Number                 int
	State, LinkLayer, Rate string
	// GID is the pod's own, of RoCE v2. It is nil if there is none.
	GID *GID
	// MTU is that of the GID's interface. On InfiniBand it comes from ibv_devinfo, and is 0 without that.
	MTU int
	// SubnetPrefix is that of InfiniBand.
	SubnetPrefix string

	// gids are those whose interface has the name of one of the pod's. Other pods have such names too.
	gids []GID
}

// GID is an entry of a port's table.
type GID struct {
	Index   int
	Address netip.Addr
	Netdev  string
	// Subnet is not valid if the address lies in none.
	Subnet netip.Prefix

	mtu int
}

// Look surveys a container.
func Look(ctx context.Context, client *cluster.Client, container cluster.Container) (*Survey, error) {
	out, err := client.Shell(ctx, container, surveyTimeout, surveyScript, "survey")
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

	addresses []netip.Addr
	subnets   []netip.Prefix
	routed    []string
}

func parse(out string) (*Survey, error) {
	if !strings.HasSuffix(out, "end\n") {
		return nil, errors.New("the container's sh did not run the script to its end")
	}
	p := &parser{hca: &HCA{}, port: &Port{}}
	for line := range strings.Lines(out) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		p.readHCA(key, value)
		p.readNetwork(key, value)
		p.readContainer(key, value)
	}
	for _, hca := range p.HCAs {
		for _, port := range hca.Ports {
			p.chooseGID(port)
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
		var gid GID
		var text string
		_, _ = fmt.Sscan(value, &gid.Index, &text, &gid.Netdev, &gid.mtu)
		if address, err := netip.ParseAddr(text); err == nil {
			gid.Address = address.Unmap()
			p.port.gids = append(p.port.gids, gid)
		}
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
