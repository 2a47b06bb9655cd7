# Builds netdevs of several shapes on a node. Each has soft-RoCE, and its far end in the namespace "switch".
modprobe -a 8021q bonding
ip netns add switch
switch() { ip -n switch "$@"; }
switch link set lo up

# cable NETDEV HCA
cable() {
	ip link add "$1" type veth peer name "to-$1" netns switch
	switch link set "to-$1" up
	rdma link add "$2" type rxe netdev "$1"
}

# A bond of two cards.
cable slave0 t_bond0
cable slave1 t_bond1
ip link add bond7 type bond mode active-backup
ip link set slave0 master bond7
ip link set slave1 master bond7
ip address add 172.20.0.1/24 dev bond7
ip link set bond7 up
switch address add 10.128.0.9/22 dev to-slave0

# A VLAN with an MTU of its own. Its trunk has the name that a pod's first interface gets.
cable rdma0 t_vlan
ip link set rdma0 up
ip link add link rdma0 name vlan7 mtu 1400 type vlan id 7
ip address add 172.20.1.1/24 dev vlan7
ip link set vlan7 up
switch link add link to-rdma0 name to-vlan7 type vlan id 7
switch address add 10.128.4.9/22 dev to-vlan7
switch link set to-vlan7 up

# A routed rail. The router knows the scaled subnet, and stands for a pod of another one.
cable routed t_routed
ip address add 172.20.2.5/24 dev routed
ip link set routed up
ip route add 172.20.3.0/24 via 172.20.2.1 table 100
ip rule add from 172.20.2.5 table 100
switch address add 172.20.2.1/24 dev to-routed
switch route add 10.128.8.0/22 dev to-routed
switch address add 10.128.12.9/32 dev lo

# Two rails in one subnet, which also holds the pods.
switch link add name flat up type bridge
switch address add 172.22.0.254/16 dev flat
for n in 1 2; do
	cable "flat$n" "t_flat$n"
	ip address add "172.22.0.$n/16" dev "flat$n"
	ip link set "flat$n" up
	switch link set "to-flat$n" master flat
done
ip route add default via 172.22.0.254 dev flat1 table 101
ip rule add from 172.22.0.1 table 101
