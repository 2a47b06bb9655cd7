# bound_to -d HCA ... sets bind to the words that run a program on the processors next to the HCA, or to nothing if the
# image has no taskset, or the pod may use none of them. From another socket, perftest would measure the link between the two.
bound_to() {
	bind= processors=
	command -v taskset >/dev/null || return 0
	{ read -r processors <"/sys/class/infiniband/$2/device/local_cpulist"; } 2>/dev/null
	if [ -n "$processors" ] && taskset -c "$processors" sh -c : >/dev/null 2>&1; then
		bind="taskset -c $processors"
	fi
}
