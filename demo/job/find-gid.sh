# Prints the index of the pod's own RoCE v2 GID, and the IPv4 address in it.
# Set hca to the RDMA device, and netdev to the pod's interface on it: rdma0, or net1 with Multus.
port=/sys/class/infiniband/$hca/ports/1
address=$(ip -o -4 address show dev "$netdev" | sed 's|.* inet \([0-9.]*\)/.*|\1|')
gid=$(printf '0000:0000:0000:0000:0000:ffff:%02x%02x:%02x%02x' $(echo "$address" | tr . ' '))
for index in $(grep -l "$gid" "$port"/gids/* 2>/dev/null | sed 's|.*/||' | sort -n); do
	if [ "$(cat "$port/gid_attrs/ndevs/$index" "$port/gid_attrs/types/$index" | xargs)" = "$netdev RoCE v2" ]; then
		echo "$index $address"
		exit
	fi
done
echo "no GID of $hca has the address of $netdev" >&2
exit 1
