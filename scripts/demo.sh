#!/usr/bin/env bash
# Starts a throwaway local stack, runs an agent's job in it, and stops it.
set -euo pipefail
cd "$(dirname "$0")/.."

dir=$(mktemp -d /var/tmp/sandbar-demo.XXXXXX)
SANDBAR_TEMPLATES=base bin/sandbar local --dir "$dir" --api-port 0 --data-port 0 &
stack=$!
stop() {
  kill "$stack" 2>/dev/null || true
  if wait "$stack"; then
    rm -rf "$dir"
  else
    echo "The stack failed; its logs are in $dir." >&2
  fi
}
trap stop EXIT

until [[ -e $dir/env ]]; do
  kill -0 "$stack" 2>/dev/null || exit 1
  sleep 0.2
done
# shellcheck source=/dev/null
source "$dir/env"

step() {
  printf '\n== %s\n' "$1"
}

step "A command in a fresh microVM (the first also boots and snapshots the template)"
bin/sandbar run -- python3 -c 'print(6*7)'

step "It has a kernel of its own"
echo "host:  $(uname -r)"
echo "guest: $(bin/sandbar run -- uname -r)"

step "An agent's job: write a data set and a script, then run the script"
bin/sandbar run -- bash -ec '
cat >sales.csv <<CSV
region,amount
north,120
south,75
north,30
west,210
CSV
cat >report.py <<PYTHON
import collections, csv
totals = collections.Counter()
for row in csv.DictReader(open("sales.csv")):
    totals[row["region"]] += int(row["amount"])
for region, total in totals.most_common():
    print(f"{region:6}{total:4}")
PYTHON
python3 report.py'

step "Done"
trap - EXIT
stop
cat <<'TEXT'

To keep a stack running:

  make install
  sudo sandbar local

and in another terminal:

  source /var/lib/sandbar-local/env
  sandbar run -- python3 -c 'print(6*7)'
TEXT
