#!/usr/bin/env bash
# Runs a command with AWS_ENDPOINT_URL pointing at a fresh moto on loopback.
set -euo pipefail

log=$(mktemp)
moto_server --host 127.0.0.1 --port 0 >"$log" 2>&1 &
moto=$!
trap 'kill "$moto" 2>/dev/null || true; rm -f "$log"' EXIT

until url=$(grep -om1 'http://127\.0\.0\.1:[0-9]*' "$log"); do
  if ! kill -0 "$moto" 2>/dev/null || ((SECONDS > 120)); then
    echo "moto did not start:" >&2
    cat "$log" >&2
    exit 1
  fi
  sleep 0.2
done

AWS_ENDPOINT_URL=$url SANDBAR_TEST_MOTO=1 "$@"
