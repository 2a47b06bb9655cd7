# Gives the node rails whose routes come from FRR, by BGP unnumbered, from a leaf that is a network namespace.
# bgp6 has IPv6, and bgp4 has a /32 whose routes have an IPv6 next hop. vrf6 and vrf4 lie in a VRF.
modprobe vrf
mkdir -p /opt/frr /var/tmp
tar -xf /lab/frr.tar -C /opt/frr
echo 'frrvty:x:120:root' >>/etc/group
ip netns add leaf
ip netns exec leaf sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1
ip -n leaf link set lo up
ip -n leaf address add fd00:99::1/64 dev lo
ip -n leaf address add 198.18.15.1/32 dev lo
ip link add blue up type vrf table 77

# rail NAME ADDRESS [VRF]
rail() {
	ip link add $1 type veth peer name $1 netns leaf
	[ $# = 2 ] || ip link set $1 master $3
	ip address add $2 dev $1
	ip link set $1 up
	ip -n leaf link set $1 up
	rdma link add t_$1 type rxe netdev $1
}
rail bgp6 "fd00:1::7/64 nodad"
rail bgp4 172.25.0.7/32
rail vrf6 "fd00:2::7/64 nodad" blue
rail vrf4 172.25.1.7/24 blue
ip -n leaf address add fd00:1::1/64 dev bgp6 nodad
ip -n leaf address add fd00:2::1/64 dev vrf6 nodad
ip -n leaf address add fe80::1/64 dev vrf6 nodad
ip -n leaf address add 172.25.1.1/24 dev vrf4
ip route add default via fe80::1 dev vrf6 vrf blue
ip route add default via 172.25.1.1 dev vrf4 vrf blue

# speaker NAME AS IPV4 IPV6 [PREFIX OF THE COMMANDS]
speaker() {
	dir=/run/frr-$1
	mkdir -p $dir
	: >$dir/zebra.conf
	cat >$dir/bgpd.conf <<-END
		router bgp $2
		 bgp router-id 10.0.0.${2#650}
		 no bgp ebgp-requires-policy
		 no bgp network import-check
		 neighbor bgp4 interface remote-as external
		 neighbor bgp4 timers connect 2
		 neighbor bgp6 interface remote-as external
		 neighbor bgp6 timers connect 2
		 address-family ipv4 unicast
		  network $3
		  no neighbor bgp6 activate
		 exit-address-family
		 address-family ipv6 unicast
		  network $4
		  neighbor bgp6 activate
		 exit-address-family
	END
	libraries=/opt/frr/usr/lib/x86_64-linux-gnu
	for daemon in zebra bgpd; do
		LD_LIBRARY_PATH=$libraries:$libraries/frr:/opt/frr/lib/x86_64-linux-gnu ${5:-} /opt/frr/usr/lib/frr/$daemon -d -u root -g root -P 0 \
			-f $dir/$daemon.conf -i $dir/$daemon.pid -z $dir/zserv --vty_socket $dir </dev/null >$dir/$daemon.log 2>&1 || cat $dir/$daemon.log
	done
}
speaker leaf 65020 172.25.0.0/16 fd00:90::/28 "ip netns exec leaf"
speaker node 65010 172.25.0.7/32 fd00:1::/64
