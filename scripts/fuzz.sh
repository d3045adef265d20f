#!/usr/bin/env bash
# Runs each fuzz target for the time given, such as 30s. Go takes one at a time.
set -euo pipefail

git grep --only-matching '^func Fuzz[A-Za-z0-9]*' -- '*_test.go' | while IFS=: read -r file declaration; do
  go test -run '^$' -fuzz "^${declaration#func }\$" -fuzztime "$1" "./$(dirname "$file")"
done
