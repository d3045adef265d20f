#!/bin/sh
# Runs last in a new root file system: takes out what belongs to the machine
# that built it, and prints the package list.
set -eu

rm -f /etc/apt/apt.conf.d/99mmdebstrap /etc/apt/sources.list.d/* /etc/dpkg/dpkg.cfg.d/99mmdebstrap
rm -f /var/log/dpkg.log /var/log/alternatives.log /var/log/apt/* /var/cache/debconf/*-old /var/lib/dpkg/*-old
rm -f /etc/resolv.conf /etc/hostname
: >/etc/resolv.conf
echo sandbox >/etc/hostname
printf '%s\n' "$1" >/etc/apt/sources.list

dpkg-query --show --showformat '${Package}=${Version}\n'
