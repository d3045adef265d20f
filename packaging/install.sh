#!/usr/bin/env bash
# Puts the programs in PREFIX/libexec/sandbar, where `sandbar local` finds its
# companions, and only the command itself in PREFIX/bin.
#
#   install.sh install | uninstall  BUILD_DIR PREFIX
set -euo pipefail

readonly action=$1 build=$2 programs=(sandbar hostd guestd)
# Only bash expands the tilde in `make install PREFIX=~/.local`.
prefix=${3/#\~\//$HOME/}
prefix=$(realpath --canonicalize-missing --no-symlinks -- "${prefix:-/}")
readonly prefix home=$prefix/libexec/sandbar link=$prefix/bin/sandbar

writable() {
  if [[ -e $1 ]]; then [[ -w $1 ]]; else writable "$(dirname "$1")"; fi
}

if ((EUID != 0)) && ! { writable "$home" && writable "$prefix/bin"; }; then
  SANDBAR_ROOT_REASON="you may not write to $prefix" exec "$(dirname "$0")/../scripts/as-root.sh" "$0" "$action" "$build" "$prefix"
fi

if [[ $action == uninstall ]]; then
  rm -f "$link" "${programs[@]/#/$home/}"
  [[ ! -d $home ]] || rmdir --ignore-fail-on-non-empty "$home"
  exit
fi

umask 022
mkdir -p "$home" "$prefix/bin"
install -m 755 "${programs[@]/#/$build/}" "$home"
# Relative, so that it holds once a DESTDIR is moved.
ln --symbolic --relative --force --no-target-directory "$home/sandbar" "$link"
echo "Installed $link"
