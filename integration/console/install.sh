#!/usr/bin/env bash
# Installs the console's npm packages outside the checkout, where `go list ./...`
# does not meet them, and prints the directory that holds node_modules/.
set -euo pipefail
cd "$(dirname "$0")"

readonly deps=../../scripts/deps.sh
bin=$("$deps" path)
dir=${bin%/bin}/console-$(sha256sum package.json | cut -c1-12)
export PATH=$bin:$PATH

"$deps" node
if [[ ! -e $dir/installed ]]; then
  echo "Installing the console's test and lint tools" >&2
  install -D -m 644 package.json "$dir/package.json"
  npm install --prefix "$dir" --loglevel error --ignore-scripts --no-audit --no-fund --no-update-notifier >&2
  touch "$dir/installed"
fi
echo "$dir"
