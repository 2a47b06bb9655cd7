# Prints the index of the pod's own RoCE v2 GID, and the address in it.
# Set hca to the RDMA device, and netdev to the pod's interface on it: rdma0, or net1 with Multus.
port=/sys/class/infiniband/$hca/ports/1
address=$(ip -o address show dev "$netdev" | sed -n 's|.* inet6* \([0-9a-f.:]*\)/.* scope global.*|\1|p' | head -n 1)
case $address in
# This file has an IPv6 address in full, as a GID has it but for the colons. Its scope 00 is global.
*:*) gid=$(grep " 00 .. *$netdev\$" /proc/net/if_inet6 | head -n 1 | cut -c 1-32 | sed 's|....|&:|g; s|:$||') ;;
*) gid=$(printf '0000:0000:0000:0000:0000:ffff:%02x%02x:%02x%02x' $(echo "$address" | tr . ' ')) ;;
esac
for index in $(grep -l "$gid" "$port"/gids/* 2>/dev/null | sed 's|.*/||' | sort -n); do
	if [ "$(cat "$port/gid_attrs/ndevs/$index" "$port/gid_attrs/types/$index" | xargs)" = "$netdev RoCE v2" ]; then
		echo "$index $address"
		exit
	fi
done
echo "no GID of $hca has the address of $netdev" >&2
exit 1
