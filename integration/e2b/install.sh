#!/usr/bin/env bash
# Installs E2B's published SDKs and their linters outside the checkout, and
# prints the directory: python/ and python-old/ are virtual environments, and
# node_modules/ has both npm releases.
set -euo pipefail
cd "$(dirname "$0")"

readonly deps=../../scripts/deps.sh
bin=$("$deps" path)
pins=$(cat requirements*.txt package.json | sha256sum | cut -c1-12)
readonly dir=${bin%/bin}/e2b-sdks-$pins
export PATH=$bin:$PATH

environment() {
  python3 -m venv --clear "$dir/$1"
  "$dir/$1/bin/pip" install --quiet --no-compile --disable-pip-version-check --requirement "$2"
}

"$deps" node
if [[ ! -e $dir/installed ]]; then
  python3 -c 'import ensurepip' 2>/dev/null || "$deps" packages "install E2B's SDKs" python3 python3-venv
  echo "Installing E2B's SDKs" >&2
  environment python requirements.txt
  environment python-old requirements-old.txt
  cp package.json "$dir"
  npm install --prefix "$dir" --loglevel error --ignore-scripts --no-audit --no-fund --no-update-notifier >&2
  touch "$dir/installed"
fi
echo "$dir"
