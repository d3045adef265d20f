#!/bin/sh
# Builds a template in the current directory, which holds the other inputs.
# Usage: bootstrap.sh SUITE PACKAGE,... OUT
# Mounts are not undone: this runs in a mount namespace of its own.
# shellcheck disable=SC2016 # mmdebstrap's shell expands the hooks.
set -eu
umask 022

# Writing and deleting some 40,000 small files is much quicker in memory.
mkdir root
if [ "$(awk '/^MemAvailable:/ { print $2 }' /proc/meminfo)" -gt 3000000 ]; then
  mount -t tmpfs -o mode=755,size=100% tmpfs root
fi

# Given as --dpkgopt, exclusions would start a slow filter for each essential
# package. The first two hooks have the same effect.
mmdebstrap --verbose --mode=root --variant=apt --include="$2" \
  --aptopt='Acquire::Retries "3"' \
  --extract-hook='cp dpkg.cfg "$1"/etc/dpkg/dpkg.cfg.d/99mmdebstrap' \
  --extract-hook='cd "$1"/usr/share && rm -rf doc/* info/* lintian/* locale/*/* man/*/*' \
  --customize-hook='chroot "$1" sh -c "$(cat setup.sh)"' \
  --customize-hook='chroot "$1" sh -c "$(cat finish.sh)" finish "$(cat guest.list)" >packages' \
  "$1" root build.list

# LZ4 halves what is stored and sent, and unpacks quickly even under emulation.
echo 'I: packing the layer...'
mkfs.erofs --quiet -zlz4 -C16384 "$3/layer.erofs" root
mv packages "$3"
