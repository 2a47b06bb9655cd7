# Runs trials at once, each with small messages and then with large ones.
#
#   $1      the seconds that one run may take
#   $2, $3  perftest's options for small and for large messages
#
# Four more for each trial: the server's address, the same as /proc/net/tcp has it, its TCP port for small messages, and
# perftest's options for our own port. Each run prints one line: the trial's number, small or large, and what "run" says.
set -f
limit=$1 small=$2 large=$3
shift 3

# connected ADDRESS PORT succeeds if a TCP connection to there is established.
connected() {
	peer=$1:$(printf %04X "$2")
	for table in /proc/net/tcp /proc/net/tcp6; do
		[ -e "$table" ] || continue
		while read -r _ _ remote state _; do
			[ "$remote $state" = "$peer 01" ] && return
		done <"$table"
	done
	return 1
}

# run PORT OPTIONS prints what perftest does, and its exit status. perftest can hang where packets are dropped.
# That shows a fault of RDMA only if it has met its server, and is not still waiting for TCP.
run() {
	$bind ib_write_bw $own $2 -p "$1" "$address" &
	perftest=$!
	(
		sleep "$limit" >/dev/null 2>&1
		if connected "$hex" "$1"; then echo "[hung]"; else echo "[unreached]"; fi
		kill -9 "$perftest"
	) &
	watchdog=$!
	wait "$perftest"
	echo "[status $?]"
	kill "$watchdog" 2>/dev/null
}

# step NAME PORT OPTIONS tries again while the server is away, since that starts anew after each client.
step() {
	for _ in 1 2 3 4 5 6 7 8 9 10; do
		out=$(run "$2" "$3" 2>&1)
		case $out in
		*"Couldn't connect"*) sleep 1 ;;
		*) break ;;
		esac
	done
	echo "$number $1" $out
	case $out in *"[status 0]"*) return ;; esac
	return 1
}

number=0
while [ $# -gt 0 ]; do
	address=$1 hex=$2 port=$3 own=$4
	shift 4
	bound_to $own
	{ step small "$port" "$small" && step large $((port + 1)) "$large"; } &
	number=$((number + 1))
done
wait
