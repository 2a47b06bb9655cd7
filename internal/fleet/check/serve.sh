# Keeps one server of perftest running for each argument, which has its options. They end with the pod.
# A server ends after one client, also when that is killed.
set -f
exec </dev/null >/dev/null 2>&1
for options; do
	bound_to $options
	while :; do
		$bind ib_write_bw $options || sleep 1
	done &
done
