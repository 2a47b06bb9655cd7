# Gives new pods an ordinary network that has only IPv6.
. /etc/lab/node
other=$((3 - number))
sysctl -qw net.ipv6.conf.all.forwarding=1
ip address add fd77::$number/64 dev spare0 nodad
ip route add fd77:$other::/64 via fd77::$other
for file in /etc/cni/net.d/*; do
	echo '{"cniVersion": "1.0.0", "name": "lab6", "plugins": [{"type": "bridge", "bridge": "cni6", "isGateway": true,
		"ipam": {"type": "host-local", "subnet": "fd77:'$number'::/64", "routes": [{"dst": "fd77::/16"}], "dataDir": "/run/cni"}}]}' >$file
done
