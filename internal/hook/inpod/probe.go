package inpod

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/rdma-shared/rdma-shared-driver/internal/hook"
)

const (
	// answerTime is the wait after each of two probes. RFC 5227 has seconds, for slow links. A fabric answers in microseconds.
	answerTime = 15 * time.Millisecond
	arpRequest = 1
)

// arpPacket is ARP for IPv4 on Ethernet, as it is on the wire.
type arpPacket struct {
	HardwareType, ProtocolType uint16
	MACLength, IPLength        uint8
	Operation                  uint16
	SenderMAC                  [6]byte
	SenderIP                   [4]byte
	TargetMAC                  [6]byte
	TargetIP                   [4]byte
}

// prober asks the rails whether another host has an address, as in RFC 5227. That happens when ranges change, or a
// node's address moves, while pods run.
//
// It asks from the parents, since the pod in question has the MAC address that ours would ask from, and older kernels
// do not hand a macvlan a broadcast from its own.
type prober struct {
	// socket is in the node's namespace. One serves all parents, since closing each takes the kernel milliseconds.
	socket  int
	parents []netlink.Link
	// claims has the MAC address of each other host that has, or asks for, an address.
	claims map[netip.Addr]net.HardwareAddr
}

// arpProtocol is ETH_P_ARP in the byte order of the network.
func arpProtocol() uint16 {
	return binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ARP))
}

func (p *pod) newProber(interfaces []*podInterface) (*prober, error) {
	r := &prober{claims: map[netip.Addr]net.HardwareAddr{}}
	for _, i := range interfaces {
		r.parents = append(r.parents, i.parent)
	}
	err := netns.Set(p.nodeNamespace)
	if err != nil {
		return nil, err
	}
	r.socket, err = unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, int(arpProtocol()))
	return r, errors.Join(err, netns.Set(p.namespace))
}

func (r *prober) isClaimed(i *podInterface) bool { return r.claims[i.address] != nil }

// probe asks for the interfaces' addresses, and waits for answers. It first asks on every rail, since a change of
// ranges can move a block from one rail to another. It asks again on each address's own, in case a packet was lost.
func (r *prober) probe(trying []*podInterface) error {
	for _, i := range trying {
		delete(r.claims, i.address)
		for _, parent := range r.parents {
			if err := r.send(i, parent); err != nil {
				return err
			}
		}
	}
	if err := r.listen(trying, answerTime); err != nil {
		return err
	}
	for _, i := range trying {
		if err := r.send(i, i.parent); err != nil {
			return err
		}
	}
	return r.listen(trying, answerTime)
}

// send has no sender's IP address, so that no host learns anything from the probe.
func (r *prober) send(i *podInterface, parent netlink.Link) error {
	probe := arpPacket{HardwareType: unix.ARPHRD_ETHER, ProtocolType: unix.ETH_P_IP, MACLength: 6, IPLength: 4, Operation: arpRequest}
	copy(probe.SenderMAC[:], parent.Attrs().HardwareAddr)
	probe.TargetIP = i.address.As4()
	packet, _ := binary.Append(nil, binary.BigEndian, probe) // It fails only for a type of no fixed size.
	everybody := &unix.SockaddrLinklayer{Ifindex: parent.Attrs().Index, Protocol: arpProtocol(), Halen: 6, Addr: [8]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}}
	// A full queue drops the probe, as the wire might. That is why there are two.
	if err := unix.Sendto(r.socket, packet, 0, everybody); err != nil && !errors.Is(err, unix.ENOBUFS) {
		return i.fail(hook.Unexpected, fmt.Errorf("ask on %s who has %s: %w", parent.Attrs().Name, i.address, err))
	}
	return nil
}

// listen notes the claims that have arrived, and those that arrive within some time. It stops once all addresses are claimed.
func (r *prober) listen(trying []*podInterface, wait time.Duration) error {
	deadline := time.Now().Add(wait)
	buffer := make([]byte, binary.Size(arpPacket{}))
	for slices.ContainsFunc(trying, func(i *podInterface) bool { return !r.isClaimed(i) }) {
		length, from, err := unix.Recvfrom(r.socket, buffer, 0)
		left := time.Until(deadline)
		switch {
		case err == nil:
			r.note(trying, buffer[:length], from.(*unix.SockaddrLinklayer).Ifindex)
			// A storm of ARP must not keep the hook reading for ever.
			if left < -answerTime {
				return nil
			}
		case !errors.Is(err, unix.EAGAIN):
			return fmt.Errorf("read the answers to ARP: %w", err)
		case left <= 0:
			return nil
		default:
			// Whatever ends the wait, the next read tells what there is.
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(r.socket), Events: unix.POLLIN}}, int(left.Milliseconds())+1)
		}
	}
	return nil
}

// note takes a packet that has arrived on a link of the node.
func (r *prober) note(trying []*podInterface, data []byte, link int) {
	var packet arpPacket
	if _, err := binary.Decode(data, binary.BigEndian, &packet); err != nil || !r.isParent(link) {
		return
	}
	mac := net.HardwareAddr(packet.SenderMAC[:])
	claimed := netip.AddrFrom4(packet.SenderIP)
	// Another host's probe counts as a claim. Ours comes back where two rails share a switch.
	if claimed.IsUnspecified() && packet.Operation == arpRequest && !r.isOurs(mac) {
		claimed = netip.AddrFrom4(packet.TargetIP)
	}
	for _, i := range trying {
		// On another rail, a router with proxy ARP may answer for any address. So only a pod's own MAC address counts there.
		if i.address == claimed && (link == i.parent.Attrs().Index || bytes.Equal(mac, macOf(claimed))) {
			r.claims[claimed] = mac
		}
	}
}

func (r *prober) isParent(link int) bool {
	return slices.ContainsFunc(r.parents, func(parent netlink.Link) bool { return parent.Attrs().Index == link })
}

func (r *prober) isOurs(mac net.HardwareAddr) bool {
	return slices.ContainsFunc(r.parents, func(parent netlink.Link) bool { return bytes.Equal(parent.Attrs().HardwareAddr, mac) })
}
