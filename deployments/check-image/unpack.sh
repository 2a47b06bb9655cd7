#!/bin/sh
# unpack.sh DIR ARCH puts the files of the image rdma-check in DIR, from Debian 13's packages for ARCH.
#
# apt gets a state of its own, so this needs no root, and the result is the same on any Debian or Ubuntu.
# $DEBIAN_MIRROR names another mirror.
set -eu
dir=$1
arch=$2
keyring=/usr/share/keyrings/debian-archive-keyring.gpg
if ! command -v apt-get >/dev/null || [ ! -e $keyring ]; then
	echo "The image rdma-check needs apt-get and the package debian-archive-keyring. A debian:13 container has both." >&2
	exit 1
fi

# These are the programs and the libraries that they load. apt would add what their install scripts need, such as PAM.
packages="busybox perftest ibverbs-utils ibverbs-providers libibverbs1 librdmacm1t64 libibumad3
	libc6 libgcc-s1 libnl-3-200 libnl-route-3-200 libpci3 libudev1 libcap2 zlib1g"

state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
mkdir -p "$state/empty" "$state/lists/partial"
echo "deb [signed-by=$keyring] ${DEBIAN_MIRROR:-http://deb.debian.org/debian} trixie main" >"$state/sources.list"
debian() {
	apt-get -qq "$@" -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts="$state/empty" \
		-o Dir::Etc::PreferencesParts="$state/empty" -o Dir::State::Lists="$state/lists" -o Dir::State::status=/dev/null \
		-o Dir::Cache="$state" -o APT::Architecture="$arch" -o APT::Architectures="$arch" -o APT::Default-Release= \
		-o Acquire::Languages=none -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=1
}
debian update --error-on=any
(cd "$state" && debian download $packages)

rm -rf "$dir"
mkdir -p "$dir/var/lib/dpkg/status.d"
for deb in "$state"/*.deb; do
	dpkg-deb -x "$deb" "$dir"
	# Scanners of images look here for the versions.
	dpkg-deb -f "$deb" >"$dir/var/lib/dpkg/status.d/$(dpkg-deb -f "$deb" Package)"
done

cd "$dir"
rm -rf usr/lib/*/gconv usr/share/man usr/share/lintian usr/share/initramfs-tools
find usr/share/doc -type f ! -name copyright -delete
for name in bin lib lib64; do
	[ ! -e usr/$name ] || ln -s usr/$name $name
done
# The check needs the first two, and uses the third. The others are for whoever looks around in a pod.
for applet in sh sleep taskset cat grep id ip ls ping ps timeout; do
	ln -s busybox usr/bin/$applet
done
