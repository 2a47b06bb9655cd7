#!/usr/bin/env bash
# Fetches and builds the programs that the tests need, into a cache outside the checkout.
#
#   setup.sh PART...    parts: helm lab upgrade quick e2e lint ci
#
# A part is built again only when its inputs change. Only the packages given to "install" are installed
# on this machine; everything else is unpacked into the cache.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../.." && pwd)
cache=${LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rdma-shared-driver}
PATH=$PATH:/usr/sbin:/sbin

say() { echo "[setup ${SECONDS}s] $*"; }
die() { echo "setup: $*" >&2; exit 1; }

# once NAME FUNCTION FILE... runs FUNCTION in a fresh $cache/NAME, unless it has run with the same text and files.
once() {
	local dir=$cache/$1 build=$2 sum
	shift 2
	sum=$({ declare -f "$build" go_build; cat /dev/null "$@"; } | sha256sum)
	[ "$(cat "$dir/.stamp" 2>/dev/null)" != "$sum" ] || return 0
	rm -rf "$dir"
	mkdir -p "$dir"
	(cd "$dir"; "$build")
	echo "$sum" >"$dir/.stamp"
}

as_root() {
	if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

need_apt() {
	[ "$(uname -sm)" = "Linux x86_64" ] && command -v apt-get >/dev/null ||
		die "the lab runs on Debian or Ubuntu on x86-64; a debian:13 container will do. 'make test' runs on any Linux."
}

# install PACKAGE... installs those packages that this machine lacks.
install() {
	local package missing=()
	for package; do
		dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
	done
	[ ${#missing[@]} -gt 0 ] || return 0
	say "to install with apt-get, as root: ${missing[*]}"
	as_root apt-get update -qq
	as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# debian COMMAND... runs apt-get or apt-cache on the release of Debian in $suite, with a state of its own. So the guest
# and the images are the same whatever this machine runs, and making them needs no root.
suite=bookworm
debian() {
	local state=$scratch/apt-$suite
	if [ ! -e "$state" ]; then
		mkdir -p "$state"/{empty,lists/partial}
		echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] ${DEBIAN_MIRROR:-http://deb.debian.org/debian} $suite main" >"$state/sources.list"
		debian apt-get update -qq --error-on=any
	fi
	"$@" -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts="$state/empty" -o Dir::Etc::PreferencesParts="$state/empty" \
		-o Dir::State::Lists="$state/lists" -o Dir::State::status=/dev/null -o Dir::Cache="$state" \
		-o APT::Architectures=amd64 -o APT::Default-Release= -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=1
}

# unpack DIR PACKAGE... unpacks Debian packages and their dependencies. No package script runs.
unpack() {
	local dir=$1 debs deb
	shift
	debs=$(mktemp -d -p "$scratch")
	mkdir -p "$debs/partial" "$dir"
	debian apt-get install -qq --download-only --no-install-recommends -o Dir::Cache::archives="$debs" "$@"
	for deb in "$debs"/*.deb; do dpkg-deb -x "$deb" "$dir"; done
	rm -rf "$dir"/usr/share/{doc,man,locale,info} "$dir"/usr/lib/x86_64-linux-gnu/gconv
}

# unpack_alone DIR PACKAGE is unpack without the dependencies.
unpack_alone() {
	(cd "$scratch"; debian apt-get download -qq "$2")
	dpkg-deb -x "$scratch/$2"_*.deb "$1"
}

# add_busybox DIR links each busybox applet that DIR lacks.
add_busybox() {
	local applet
	for applet in $("$1/bin/busybox" --list); do
		[ -e "$1/bin/$applet" ] || ln -sf busybox "$1/bin/$applet"
	done
}

# go_build PACKAGE... builds programs at the versions in tools/go.mod, into the current directory.
go_build() {
	local version=k8s.io/component-base/version out=$PWD/ tag minor progress
	cd "$here/tools"
	tag=$(go list -m -f '{{.Version}}' k8s.io/kubernetes)
	minor=$(cut -d. -f2 <<<"$tag")
	progress='/^(#|go: [^d])|\.go:/ { print } ++n % 250 == 0 { print "  " n " packages"; fflush() }'
	CGO_ENABLED=0 GOGC=400 GOFLAGS=-buildvcs=false go build -v -tags no_btrfs,no_devmapper,no_zfs \
		-gcflags=all=-dwarf=false \
		-ldflags "-s -w -X $version.gitVersion=$tag -X $version.gitMajor=1 -X $version.gitMinor=$minor" \
		-o "$out" "$@" 2>&1 | awk "$progress"
}

build_helm() {
	say "building Helm"
	go_build helm.sh/helm/v4/cmd/helm
}

build_kubernetes() {
	say "building Kubernetes and containerd: about 3,000 packages, 10 to 15 minutes on two cores"
	go_build k8s.io/kubernetes/cmd/{kube-apiserver,kube-controller-manager,kube-scheduler,kubectl,kubelet} \
		github.com/containerd/containerd/v2/cmd/{containerd,containerd-shim-runc-v2,ctr}
}

build_etcd() {
	say "unpacking etcd"
	unpack_alone . etcd-server
}

build_prometheus() {
	say "unpacking Prometheus"
	unpack_alone . prometheus
	[ -e usr/bin/promtool ] || unpack_alone . promtool
}

build_registry() {
	say "unpacking an image registry"
	unpack_alone . docker-registry
}

# Debian 12's QEMU 7.2 will not do. If the guest's kernel patches code that its other processor is running, as it does
# to turn a feature on, that QEMU can keep the half-patched translation, and both processors then loop on it for ever.
build_qemu() {
	local suite=trixie
	say "unpacking QEMU"
	unpack root qemu-system-x86
	# It runs on Debian 13's libraries, whatever this machine has.
	cat >qemu-system-x86_64 <<-'END'
		#!/bin/sh
		usr=$(dirname "$0")/root/usr
		lib=$usr/lib/x86_64-linux-gnu
		exec "$lib/ld-linux-x86-64.so.2" --library-path "$lib" "$usr/bin/qemu-system-x86_64" \
			-L "$usr/share/qemu" -L "$usr/share/seabios" "$@"
	END
	chmod +x qemu-system-x86_64
}

build_guest() {
	local kernel release module
	say "making the guest's kernel and disk"
	# Debian 12 keeps to Linux 6.1, and withdraws old builds of it.
	kernel=$(debian apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ { print $2 }')
	release=${kernel#linux-image-}
	# The shell is dash, because busybox's would run its own ip and mount.
	unpack root dash busybox-static iproute2 runc crun containernetworking-plugins mount kmod time
	unpack_alone root "$kernel"
	mv "root/boot/vmlinuz-$release" vmlinuz
	rm -rf root/lib/modules/*/kernel/{sound,drivers/{gpu,media,net/wireless}}
	depmod -b root "$release"
	add_busybox root
	mkdir -p root/{dev,proc,sys,run,tmp,lab,var/log} initramfs/{bin,dev,root,modules}
	cp -r "$here/guest/root/." root/
	mkfs.ext4 -q -d root disk.img 4G >/dev/null

	cp root/bin/busybox initramfs/bin/
	cp "$here/guest/initramfs-init" initramfs/init
	modprobe -d root -S "$release" --show-depends -a virtio_pci virtio_blk crc32c_generic ext4 |
		awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r module; do
		cp "$module" initramfs/modules/
		basename "$module" >>initramfs/modules/order
	done
	(cd initramfs; find . | cpio --quiet -o -H newc -R 0:0) >initramfs.cpio
	rm -rf root initramfs
}

build_workload() {
	say "unpacking the RDMA tools for the test pods"
	unpack root busybox-static ibverbs-utils ibverbs-providers rdmacm-utils perftest libfabric-bin
	add_busybox root
	# A package script would make this link, which libfabric needs in order to load.
	ln -s ../libpsm1/libpsm_infinipath.so.1.16 root/usr/lib/x86_64-linux-gnu/libpsm_infinipath.so.1
	rm -rf root/usr/share root/usr/lib/x86_64-linux-gnu/perl* root/usr/bin/perl*
	go -C "$root" run ./deployments/lab-image "$PWD/root" localhost/rdma-tools "$PWD/tools.tar"
	rm -rf root
}

build_pyverbs() {
	say "unpacking rdma-core's own tests"
	unpack root busybox-static ibverbs-providers python3-pyverbs
	add_busybox root
	# The tests come as documentation, which unpack leaves out, and partly compressed.
	mkdir package
	unpack_alone package python3-pyverbs
	mkdir root/rdma-core
	mv package/usr/share/doc/rdma-core/tests root/rdma-core/
	gunzip -r root/rdma-core
	rm -rf package root/usr/share root/usr/lib/x86_64-linux-gnu/perl* root/usr/bin/perl*
	go -C "$root" run ./deployments/lab-image "$PWD/root" localhost/pyverbs "$PWD/pyverbs.tar"
	rm -rf root
}

# The guest has the other libraries that these two programs load.
build_frr() {
	local package
	say "unpacking FRR"
	mkdir root
	for package in frr libyang2 libjson-c5 libc-ares2 libunwind8 libcrypt1 liblua5.3-0; do unpack_alone root "$package"; done
	tar -cf frr.tar -C root usr/lib/frr/{zebra,bgpd} usr/lib/x86_64-linux-gnu lib/x86_64-linux-gnu
	rm -rf root
}

# merge_usr DIR gives Debian 13's files the links that its package base-files would bring.
merge_usr() {
	ln -s usr/bin usr/lib usr/lib64 "$1/"
}

build_mpi() {
	local suite=trixie
	say "unpacking Open MPI for the demo's job"
	unpack root busybox-static openmpi-bin netpipe-openmpi ibverbs-providers ibverbs-utils perftest
	merge_usr root
	add_busybox root
	# UCX depends on AMD's GPU libraries, which it loads only if they are there.
	rm -rf root/usr/lib/llvm-* root/usr/lib/x86_64-linux-gnu/{libLLVM*,libamd*,libhiprtc*,libhsa*,libz3*,ucx/*rocm*,perl*} root/usr/bin/perl*
	# A package script would make this link.
	ln -s mpirun.openmpi root/usr/bin/mpirun
	go -C "$root" run ./deployments/lab-image "$PWD/root" localhost/rdma-mpi "$PWD/mpi.tar"
	rm -rf root
}

# Debian's UCX is too old to check routes as today's does, and Debian's main archive has no NCCL.
build_libraries() {
	local suite=trixie nccl=env/lib/libnccl.so.2 first=0 name offset size
	conda ucx=1.22 nccl=2.32.3 rdma-core libnl libgcc libgomp _openmp_mutex libstdcxx --no-deps --relocate-prefix /usr
	say "packing UCX and NCCL for the test pods"
	unpack root busybox-static libc6
	merge_usr root
	add_busybox root
	mkdir -p root/usr/etc root/opt/nccl/pages
	cp -a env/bin/{ucx_perftest,ucx_info} "$here/libraries/nccl-transfer" root/usr/bin/
	cp -a env/lib/{ucx,libibverbs,lib{uc?,ibverbs,rdmacm,nl-3,nl-route-3,gcc_s,gomp,stdc++}.so.*} root/usr/lib/
	cp -a env/etc/libibverbs.d root/usr/etc/
	find root/usr/lib/libibverbs root/usr/etc/libibverbs.d ! -type d ! -name '*rxe*' -delete
	rm root/usr/lib/ucx/*{cuda,mlx5,efa,mad}*

	gcc -O1 -Wall -Werror -o root/opt/nccl/transfer "$here/libraries/nccl-transfer.c"
	nm "$nccl" | awk '$3 == "ncclNetIb" { print $1 }' >root/opt/nccl/offset
	# Keep the pages around the two sections for GPUs, up to the debug information.
	for name in __nv_relfatbin .nv_fatbin .debug_aranges; do
		read -r size offset < <(objdump -h "$nccl" | awk -v name="$name" '$2 == name { print $3, $6 }')
		dd if="$nccl" of="root/opt/nccl/pages/$first" bs=4096 skip="$first" count=$((0x$offset / 4096 + 1 - first)) status=none
		first=$(((0x$offset + 0x$size) / 4096))
	done
	go -C "$root" run ./deployments/lab-image "$PWD/root" localhost/rdma-libraries "$PWD/libraries.tar"
	rm -rf root env
}

# unpack_release DIR unpacks the source of the last release, whose commit is in the file last-release.
unpack_release() {
	local commit
	commit=$(cat "$here/last-release")
	git -C "$root" cat-file -e "$commit" 2>/dev/null ||
		die "this checkout lacks the last release, commit $commit; run 'git fetch --unshallow'"
	mkdir "$1"
	git -C "$root" archive "$commit" | tar -x -C "$1"
}

build_release() {
	say "building the image of the last release"
	unpack_release source
	make -s -C source image ARCHS=amd64 VERSION=released DIST="$PWD"
}

# conda PACKAGE [ARGUMENT...] installs packages from conda-forge in env.
conda() {
	command -v micromamba >/dev/null || die "$1 comes from conda-forge: install micromamba first (see CONTRIBUTING.md)"
	say "fetching $1 from conda-forge"
	micromamba create -q -y -p "$PWD/env" --override-channels -c conda-forge "$@"
}

build_old_kubernetes() { conda kubernetes-server=1.34.3; }
build_new_runc() { conda runc=1.4; }
build_lint() { conda golangci-lint=2.12.2; }

lab() {
	need_apt
	[ -e "$cache/kubernetes/.stamp" ] ||
		say "to build or unpack in $cache: Kubernetes, containerd, Helm, etcd, QEMU and a Debian guest (1 GB, and 6 GB in Go's caches)"
	install socat e2fsprogs kmod cpio debian-archive-keyring
	once etcd build_etcd
	once qemu build_qemu
	mapfile -t guest_files < <(find "$here/guest" -type f | sort)
	once guest build_guest "${guest_files[@]}"
	once workload build_workload
	once mpi build_mpi
	once kubernetes build_kubernetes "$here/tools/go.mod"
	once helm build_helm "$here/tools/go.mod"
}

upgrade() { once release build_release "$here/last-release"; }

quick() {
	upgrade
	install gcc libc6-dev binutils
	once libraries build_libraries "$here"/libraries/*
}

lint() { once lint build_lint; }

e2e() {
	need_apt
	quick
	once kubernetes-1.34 build_old_kubernetes
	once runc build_new_runc
	install git skopeo
	once prometheus build_prometheus
	once registry build_registry
	once pyverbs build_pyverbs
	once frr build_frr
}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
for part; do
	case $part in
	helm) once helm build_helm "$here/tools/go.mod" ;;
	lab) lab ;;
	upgrade) upgrade ;;
	quick) quick ;;
	e2e) e2e ;;
	ci) install make gcc libc6-dev git iproute2 ;;
	lint) lint ;;
	*) die "unknown part '$part'" ;;
	esac
done
