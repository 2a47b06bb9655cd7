# Prints what a container has for RDMA, one fact on a line. It needs nothing but sh, and changes nothing.
# $1 is put before each path, and is empty but in tests.
root=$1
exec 2>/dev/null

# get FILE sets value to the first line of FILE, or to nothing.
get() {
	value=
	read -r value <"$1"
}

# lines WORD FILE prints each line of FILE after WORD.
lines() {
	while read -r line; do echo "$1 $line"; done <"$2"
}

ports() {
	for port in "$1"/ports/*; do
		[ -d "$port" ] || continue
		echo "port ${port##*/}"
		for name in state link_layer rate gids/0; do
			get "$port/$name"
			echo "$name $value"
		done
		# An empty entry of the table has no type, which is the quickest way to pass it by.
		for type in "$port"/gid_attrs/types/*; do
			get "$type"
			[ "$value" = "RoCE v2" ] || continue
			index=${type##*/}
			get "$port/gid_attrs/ndevs/$index"
			netdev=$value
			get "$root/sys/class/net/$netdev/mtu" || continue
			mtu=$value
			get "$port/gids/$index"
			echo "gid $index $value $netdev $mtu"
		done
	done
}

for verbs in "$root"/sys/class/infiniband_verbs/uverbs*; do
	get "$verbs/ibdev" || continue
	hca=$root/sys/class/infiniband/$value
	if [ ! -e "$root/dev/infiniband/${verbs##*/}" ]; then
		echo "absent $value"
		continue
	fi
	echo "hca $value"
	# Permission bits do not show what the cgroup forbids.
	(: <>"$root/dev/infiniband/${verbs##*/}") && echo opens
	[ -e "$hca/parent" ] && echo soft-roce
	lines node_type "$hca/node_type"
	lines uevent "$hca/device/uevent"
	ports "$hca"
done
[ -e "$root/dev/infiniband/rdma_cm" ] && echo rdma_cm

# The table of GIDs is the whole node's. These tell which addresses are the pod's.
while read -r first second third; do
	case "$first $second $third" in
	"|-- "*) address=$second ;;
	"/32 host LOCAL") echo "address $address" ;;
	*" link UNICAST") echo "subnet $address$first" ;;
	esac
done <"$root/proc/net/fib_trie"
while read -r netdev _; do echo "routed $netdev"; done <"$root/proc/net/route"
lines if_inet6 "$root/proc/net/if_inet6"
# Sockets that listen come first, and a node can have very many others.
for file in "$root"/proc/net/tcp "$root"/proc/net/tcp6; do
	while read -r _ own _ state _; do
		[ "$state" = st ] && continue
		[ "$state" = 0A ] || break
		echo "listening ${own#*:}"
	done <"$file"
done

# A command of "kubectl exec" can have other limits than the container's own program, which is its oldest process.
get "$root/proc/self/cgroup"
cgroup=$value
main=
for process in "$root"/proc/[0-9]*; do
	get "$process/cgroup"
	pid=${process##*/}
	[ "$value" = "$cgroup" ] && [ "$pid" -le "${main:-$pid}" ] && main=$pid
	[ "$main" = 1 ] && break
done
while read -r _ second third soft _; do
	[ "$second $third" = "locked memory" ] && echo "memlock $soft"
done <"$root/proc/${main:-self}/limits"
while read -r name value; do
	[ "$name" = CapEff: ] && echo "capabilities $value"
done <"$root/proc/${main:-self}/status"
while read -r _ dir _ options _; do
	[ "$dir" = /dev/shm ] && echo "shm $options"
done <"$root/proc/self/mounts"

dirs=$LD_LIBRARY_PATH:/lib:/lib64:/usr/lib:/usr/lib64:/usr/local/lib:/usr/local/lib64
for file in "$root"/etc/ld.so.conf.d/*.conf; do
	while read -r dir; do dirs=$dirs:$dir; done <"$file"
done
IFS=:
for dir in $dirs; do
	for file in "$root$dir"/libibverbs.so.1 "$root$dir"/*-linux-*/libibverbs.so.1; do
		[ -e "$file" ] || continue
		echo "libibverbs ${file#"$root"}"
		for provider in "${file%/*}"/lib*-rdmav*.so "${file%/*}"/libibverbs/lib*-rdmav*.so; do
			[ -e "$provider" ] && echo "provider ${provider##*/}"
		done
	done
done
unset IFS

command -v ib_write_bw >/dev/null && echo perftest
if command -v ibv_devinfo >/dev/null; then
	echo devinfo
	ibv_devinfo 2>&1 | while read -r line; do echo "devinfo $line"; done
fi
echo end
