# Gives each node the rail p2p, with a /31 to a router. That is a network namespace of node-1, to which spare1 leads from node-2.
. /etc/lab/node
if [ $number = 1 ]; then
	ip netns add router
	ip link set spare1 netns router name to-2
	ip link add p2p type veth peer name to-1 netns router
	ip netns exec router sysctl -qw net.ipv4.ip_forward=1
	for n in 1 2; do
		ip -n router address add 172.24.0.$((2 * n))/31 dev to-$n
		ip -n router link set to-$n up
	done
else
	ip link set spare1 name p2p
fi
ip address add 172.24.0.$((2 * number + 1))/31 dev p2p
ip link set p2p up
ip route add 172.24.0.0/16 via 172.24.0.$((2 * number))
rdma link add rxe3 type rxe netdev p2p
