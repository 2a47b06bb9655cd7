package check

import (
	"cmp"
	"context"
	_ "embed" // for the scripts
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/fabric"
	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/podcheck"
)

// The servers stay up for the whole check. So a round needs one exec in each pod, in any order.
var (
	//go:embed serve.sh
	serveScript string
	//go:embed send.sh
	sendScript string
	//go:embed bind.sh
	bindScript string
)

// Client and server get the same options, since newer versions of perftest refuse any difference. -u waits a second
// for an answer, nearer to what jobs do than the default. The buffers are small, since an exec can miss the pool's memlock.
const (
	everyRun      = "-F -u 18 --output=bandwidth --report_gbits "
	smallMessages = everyRun + "-s 64 -n 5"
	// largeMessages are twice the largest MTU of RDMA.
	largeMessages = everyRun + "-s 8192 -n 5"
	rateMessages  = everyRun + "-s 65536 -t 32 -D 4"
)

// overIPv6 has perftest meet its partner at an IPv6 address. It has nothing to do with the family of the GIDs.
const overIPv6 = "--ipv6-addr"

// The servers' TCP ports lie below those of NodePorts and of outgoing connections, which matters with hostNetwork.
const firstTCPPort, lastTCPPort = 20000, 29000

// LeastRunTimeout leaves room for a run that measures the rate.
const LeastRunTimeout = 10 * time.Second

// execTime is what an exec may take beside the runs in it.
const execTime = 2 * time.Minute

var (
	// rdmaError matches what perftest says when packets are lost, and when the other end's address does not resolve.
	rdmaError = regexp.MustCompile(`\[hung\]|Completion with error|Failed to modify QP \d+ to RTR`)
	tcpError  = regexp.MustCompile(`\[unreached\]|Couldn't connect`)
	rateAtEnd = regexp.MustCompile(`(\d+\.\d+) \[status 0\]`)
)

func (c *checker) large() string {
	if c.Bandwidth {
		return rateMessages
	}
	return largeMessages
}

func (c *checker) startServers(ctx context.Context, n *node, survey *podcheck.Survey) error {
	args := []string{"serve"}
	// Another check may be choosing its ports on this node too.
	next := firstTCPPort + rand.IntN(lastTCPPort-firstTCPPort)
	for _, p := range n.ports {
		if p.Verdict != "" {
			continue
		}
		for slices.Contains(survey.Listening, next) || slices.Contains(survey.Listening, next+1) {
			next++
		}
		p.tcpPort = next
		next += 2
		options := p.options + n.meetingOption()
		args = append(args,
			fmt.Sprintf("%s %s -p %d", options, smallMessages, p.tcpPort),
			fmt.Sprintf("%s %s -p %d", options, c.large(), p.tcpPort+1))
	}
	if _, err := c.client.Shell(ctx, c.container(n), execTime, bindScript+serveScript, args...); err != nil {
		return fmt.Errorf("perftest cannot be started in the pod: %w", err)
	}
	return nil
}

func (c *checker) runRound(ctx context.Context, round int, trials []*fabric.Trial) {
	if ctx.Err() != nil {
		return
	}
	c.Say("Round %d of at most %d: %d trials.", round, fabric.Rounds, len(trials))
	bySender := map[*node][]*fabric.Trial{}
	for _, trial := range trials {
		sender := c.node(trial.From.Node)
		bySender[sender] = append(bySender[sender], trial)
	}
	each(ctx, slices.Collect(maps.Keys(bySender)), func(n *node) { c.send(ctx, n, bySender[n]) })
	if slices.ContainsFunc(trials, func(trial *fabric.Trial) bool { return trial.Outcome != fabric.Passed }) {
		c.dropLostPods(ctx, trials)
	}
}

// dropLostPods takes the nodes out of the check whose pods have ended. To a partner that looks like lost packets.
func (c *checker) dropLostPods(ctx context.Context, trials []*fabric.Trial) {
	states, err := c.podStates(ctx)
	if err != nil {
		for _, trial := range trials {
			if trial.Outcome != fabric.Passed {
				trial.Outcome = fabric.NotRun
				trial.Detail = "it is not known whether the pods still ran: " + err.Error()
			}
		}
		return
	}
	for _, n := range c.nodes {
		if n.obstacle != "" || states[n.podName].address.IsValid() {
			continue
		}
		for _, p := range n.ports {
			p.settle(fabric.Untested, cmp.Or(states[n.podName].why, podDeleted))
		}
	}
}

func (n *node) port(wanted *fabric.Port) *port {
	return n.ports[slices.IndexFunc(n.ports, func(p *port) bool { return &p.Port == wanted })]
}

// send runs the trials that start from one node.
func (c *checker) send(ctx context.Context, n *node, trials []*fabric.Trial) {
	args := []string{"send", strconv.Itoa(int(math.Ceil(c.RunTimeout.Seconds()))), smallMessages, c.large()}
	for _, trial := range trials {
		server := c.node(trial.To.Node)
		options := n.port(trial.From).options + server.meetingOption()
		args = append(args, server.address.String(), inProcNet(server.address), strconv.Itoa(server.port(trial.To).tcpPort), options)
	}
	out, err := c.client.Shell(ctx, c.container(n), 2*c.RunTimeout+execTime, bindScript+sendScript, args...)
	for i, trial := range trials {
		if err != nil {
			trial.Detail = "no command can be run in the pod: " + err.Error()
		} else {
			c.readTrial(trial, i, out)
		}
	}
}

// meetingOption is for a node's servers and their clients. It starts with a space, or is empty.
func (n *node) meetingOption() string {
	if n.address.Is6() {
		return " " + overIPv6
	}
	return ""
}

// inProcNet spells an address as /proc/net/tcp and tcp6 do on amd64 and arm64: each four bytes are in reverse.
func inProcNet(address netip.Addr) (text string) {
	for word := range slices.Chunk(address.AsSlice(), 4) {
		text += fmt.Sprintf("%08X", binary.LittleEndian.Uint32(word))
	}
	return text
}

// readTrial takes a trial's outcome from its last line of send.sh. Only errors that are known to be RDMA's count
// against the ports. Any other is taken for one of the tool.
func (c *checker) readTrial(trial *fabric.Trial, number int, out string) {
	var size, says string
	for line := range strings.Lines(out) {
		if rest, found := strings.CutPrefix(strings.TrimSpace(line), strconv.Itoa(number)+" "); found {
			size, says, _ = strings.Cut(rest, " ")
		}
	}
	passed := strings.Contains(says, "[status 0]")
	switch {
	case passed && size == "large":
		trial.Outcome = fabric.Passed
	case passed, size == "":
		trial.Detail = "the pod's sh ended before the trial did"
	case rdmaError.MatchString(says) && size == "small":
		trial.Outcome = fabric.NothingPasses
	case rdmaError.MatchString(says):
		trial.Outcome = fabric.OnlySmallPasses
	case strings.Contains(says, "unrecognized option") && strings.Contains(says, overIPv6):
		trial.Detail = "the pods have only IPv6, and the image's perftest is too old to meet over that: " + c.useAnotherImage()
	case tcpError.MatchString(says):
		trial.Detail = fmt.Sprintf("the pods cannot meet over their ordinary network: see that no NetworkPolicy or firewall closes the TCP ports from %d to 29999", firstTCPPort)
	default:
		trial.Detail = fmt.Sprintf("perftest could not run: %.300s", says)
	}
	if c.Bandwidth && trial.Outcome == fabric.Passed {
		if match := rateAtEnd.FindStringSubmatch(says); match != nil {
			trial.Gbps, _ = strconv.ParseFloat(match[1], 64)
		}
		// perftest prints 0 if it cannot time the processor's clock.
		if trial.Gbps == 0 {
			trial.Outcome = fabric.NotRun
			trial.Detail = fmt.Sprintf("messages pass, but perftest measured no rate: %.300s", says)
		}
	}
}
