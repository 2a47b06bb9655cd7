# Prints what a container has for RDMA, one fact on a line. It needs nothing but sh, and changes nothing.
# $1 is put before each path, and is empty but in tests. The other arguments name the variables that matter.
root=$1
shift
exec 2>/dev/null

newline='
'

# say TEXT prints the start of its first line. Names and output in the container can hold a line end, or a backslash
# that echo would make into one, and the rest would then pass for another fact.
say() {
	printf '%.300s\n' "${1%%"$newline"*}"
}

# get FILE sets value to the first line of FILE, or to nothing.
get() {
	value=
	read -r value <"$1"
}

# lines WORD FILE prints each line of FILE after WORD.
lines() {
	while read -r line; do say "$1 $line"; done <"$2"
}

ports() {
	for port in "$1"/ports/*; do
		[ -d "$port" ] || continue
		say "port ${port##*/}"
		for name in state link_layer rate gids/0; do
			get "$port/$name"
			say "$name $value"
		done
		for gid in "$port"/gids/*; do
			get "$gid"
			[ "$value" = 0000:0000:0000:0000:0000:0000:0000:0000 ] && continue
			address=$value index=${gid##*/}
			# NVIDIA's OFED refuses these reads for the GIDs of other network namespaces.
			get "$port/gid_attrs/ndevs/$index" || continue
			netdev=$value
			get "$port/gid_attrs/types/$index" && say "gid $index $address $netdev $value"
		done
	done
}

for verbs in "$root"/sys/class/infiniband_verbs/uverbs*; do
	get "$verbs/ibdev" || continue
	hca=$root/sys/class/infiniband/$value
	if [ ! -e "$root/dev/infiniband/${verbs##*/}" ]; then
		say "absent $value"
		continue
	fi
	say "hca $value"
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
	"/32 host LOCAL") say "address $address" ;;
	*" link UNICAST") say "subnet $address$first" ;;
	esac
done <"$root/proc/net/fib_trie"
for netdev in "$root"/sys/class/net/*; do
	get "$netdev/mtu" && say "interface ${netdev##*/} $value"
done
lines if_inet6 "$root/proc/net/if_inet6"
# Sockets that listen come first, and a node can have very many others.
for file in "$root"/proc/net/tcp "$root"/proc/net/tcp6; do
	while read -r _ own _ state _; do
		[ "$state" = st ] && continue
		[ "$state" = 0A ] || break
		say "listening ${own#*:}"
	done <"$file"
done

# A command of "kubectl exec" can have other limits than the container's own program, which is its oldest process.
# A start script may set variables for the job. That is the first process with an HCA open, or else the newest that
# another has started: those of "kubectl exec" and of probes have no parent here.
get "$root/proc/self/cgroup"
cgroup=$value
main= user= newest=0
for process in "$root"/proc/[0-9]*; do
	get "$process/cgroup"
	pid=${process##*/}
	[ "$value" = "$cgroup" ] && [ "$pid" != $$ ] || continue
	state=Z
	while read -r name value _; do
		[ "$name" = State: ] && state=$value
		[ "$name" = PPid: ] && parent=$value && break
	done <"$process/status"
	# A process that has ended shows nothing.
	[ "$state" = Z ] && continue
	[ "$pid" -le "${main:-$pid}" ] && main=$pid
	[ "$parent" != 0 ] && [ "$pid" -gt "$newest" ] && newest=$pid
	[ -r "$process/fd" ] || echo hidden-process
	for fd in "$process"/fd/*; do
		[ -c "$fd" ] || [ -n "$root" ] || continue
		for node in "$root"/dev/infiniband/uverbs*; do
			[ "$fd" -ef "$node" ] || continue
			get "$root/sys/class/infiniband_verbs/${node##*/}/ibdev"
			say "open $value"
			user=${user:-$pid}
		done
	done
done
[ "$newest" = 0 ] && newest=$main
job=$root/proc/${user:-$newest}
while read -r _ second third soft _; do
	[ "$second $third" = "locked memory" ] && say "memlock $soft"
done <"$root/proc/${main:-self}/limits"
while read -r name value; do
	[ "$name" = CapEff: ] && say "capabilities $value"
done <"$root/proc/${main:-self}/status"
while read -r _ dir _ options _; do
	[ "$dir" = /dev/shm ] && say "shm $options"
done <"$root/proc/self/mounts"

dirs=$LD_LIBRARY_PATH:/lib:/lib64:/usr/lib:/usr/lib64:/usr/local/lib:/usr/local/lib64
for file in "$root"/etc/ld.so.conf.d/*.conf; do
	while read -r dir; do dirs=$dirs:$dir; done <"$file"
done
IFS=:
for dir in $dirs; do
	for file in "$root$dir"/libibverbs.so.1 "$root$dir"/*-linux-*/libibverbs.so.1; do
		[ -e "$file" ] || continue
		say "libibverbs ${file#"$root"}"
		for provider in "${file%/*}"/lib*-rdmav*.so "${file%/*}"/libibverbs/lib*-rdmav*.so; do
			[ -e "$provider" ] && say "provider ${provider##*/}"
		done
	done
done
unset IFS

command -v ib_write_bw >/dev/null && echo perftest
if command -v ibv_devinfo >/dev/null; then
	echo devinfo
	# sh reads a pipe byte by byte, so a flood is cut first. This has room for hundreds of HCAs.
	printf '%.200000s\n' "$(ibv_devinfo 2>&1)" | while read -r line; do say "devinfo $line"; done
fi

# The variables come last, each ended by a zero byte, since they can hold any text. sh cannot read that format itself.
if command -v cat >/dev/null && (: <"$job/environ"); then
	get "$job/comm"
	say "program process ${job##*/} ($value)"
	echo end
	cat "$job/environ"
else
	echo end
	for name; do eval "printf '%s=%s\\000' $name \"\$$name\""; done
fi
exit 0
