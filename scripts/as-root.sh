#!/usr/bin/env bash
# Runs a command as root, through sudo if need be. SANDBAR_ROOT_REASON, if set,
# is shown first.
set -euo pipefail

((EUID != 0)) || exec "$@"

if [[ -n ${SANDBAR_ROOT_REASON:-} ]]; then
  echo "This step needs root: $SANDBAR_ROOT_REASON." >&2
fi
if ! command -v sudo >/dev/null; then
  echo "sudo is not installed; run this as root instead." >&2
  exit 1
fi

# HOME is left out, so that root writes no files into the user's caches.
kept=$(compgen -e | grep -E '^(SANDBAR_.*|AWS_ENDPOINT_URL.*|AWS_EC2_METADATA_DISABLED|GOFLAGS|GOPROXY|CGO_ENABLED|https?_proxy|no_proxy)$' |
  paste -sd, || true)
exec sudo ${kept:+"--preserve-env=$kept"} env "PATH=$PATH:/usr/sbin:/sbin" "$@"
