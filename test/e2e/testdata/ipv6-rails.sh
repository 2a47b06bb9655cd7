# Takes IPv4 off ib0 and ib1, gives them fd00:10::/64 and fd00:11::/64, and does for IPv6 what carry-macvlans does.
. /etc/lab/node
is_roce="protocol ipv6 flower ip_proto udp dst_port 4791"
for n in 0 1; do
	ip -4 address flush dev ib$n
	ip address add fd00:1$n::$number/64 dev ib$n nodad
	tc filter add dev ib$n ingress prio 11 $is_roce action pedit ex munge eth dst set 03:00:00:00:00:00 pipe action skbedit ptype host
	for path in /sys/class/net/dummy*; do
		dummy=${path##*/}
		# IPv6 prefers the route of the interface that it is told only among those of one metric.
		ip route append fd00:1$n::/64 dev $dummy metric 256
		tc filter add dev $dummy egress prio 3 $is_roce dst_ip fd00:1$n::/64 \
			action pedit ex munge eth dst set ff:ff:ff:ff:ff:ff pipe action mirred egress redirect dev ib$n
	done
done

# The pods' addresses are random, so the netdev gets its copy of each when that appears. A deprecated one is no parent.
cat >/tmp/copy-addresses <<'END'
ip -6 -o monitor address all-nsid | while read -r line; do
	case $line in *" fd00:1"*"/64 "*) ;; *) continue ;; esac
	address=fd00:${line#* fd00:}
	address=${address%%/*}
	rail=${address#fd00:1}
	case $line in
	*Deleted*) ip address delete $address/128 dev ib${rail%%:*} ;;
	*) ip address add $address/128 dev ib${rail%%:*} nodad preferred_lft 0 ;;
	esac
done
END
/bin/sh /tmp/copy-addresses </dev/null >/tmp/copy-addresses.log 2>&1 &
