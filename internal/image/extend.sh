#!/bin/sh
# Builds a layer on top of another in the current directory, which holds the other inputs.
# Usage: extend.sh LOWER OUT PACKAGE...
# Mounts are not undone: this runs in a mount namespace of its own.
set -eu
umask 022
lower=$1 out=$2
shift 2

mkdir tree root
if [ "$(awk '/^MemAvailable:/ { print $2 }' /proc/meminfo)" -gt 3000000 ]; then
  mount -t tmpfs -o mode=755,size=100% tmpfs tree
fi
mkdir tree/lower tree/upper tree/work
# Not every kernel can mount EROFS.
mount -t erofs -o loop,ro "$lower" tree/lower || fsck.erofs --extract=tree/lower --overwrite --preserve "$lower"
# With these features off, the upper directory is a layer as it stands.
mount -t overlay -o lowerdir=tree/lower,upperdir=tree/upper,workdir=tree/work,redirect_dir=off,metacopy=off,index=off \
  overlay root
mount --rbind /dev root/dev
mount -t proc proc root/proc
mount -t tmpfs tmpfs root/var/cache/apt

# The machine's apt fetches, so the new root needs no network.
echo 'I: downloading packages...'
cp root/var/lib/dpkg/status apt/var/lib/dpkg/status
APT_CONFIG=$PWD/apt/apt.conf apt-get install --yes --download-only --no-install-recommends "$@"
mount --bind apt/var/cache/apt/archives root/mnt

inside() {
  chroot root env -i PATH=/usr/sbin:/usr/bin HOME=/root LC_ALL=C.UTF-8 DEBIAN_FRONTEND=noninteractive sh -ec "$@"
}
echo 'I: installing packages...'
cp dpkg.cfg root/etc/dpkg/dpkg.cfg.d/99mmdebstrap
inside 'apt-get install --yes --no-install-recommends -o Dpkg::Use-Pty=false /mnt/*.deb'
tar --create --directory files --mode=u=rwX,go=rX . | tar --extract --directory root --no-overwrite-dir
inside "$(cat setup.sh)"
inside "$(cat finish.sh)" finish "$(cat guest.list)" >packages

echo 'I: packing the layer...'
mkfs.erofs --quiet -zlz4 -C16384 "$out/layer.erofs" tree/upper
mv packages "$out"
