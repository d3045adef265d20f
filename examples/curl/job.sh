#!/usr/bin/env bash
# Counts a file's words in a sandbox, with curl and jq: create, upload, run, download, delete.
#
#   examples/curl/job.sh FILE
set -euo pipefail
readonly file=${1:?usage: job.sh FILE}
: "${SANDBAR_URL:?}" "${SANDBAR_DATA_URL:?}" "${SANDBAR_API_KEY:?}"

# Prints the answer, or a refusal on stderr.
api() {
  local answer
  if ! answer=$(curl --silent --show-error --fail-with-body --header "Authorization: Bearer $SANDBAR_API_KEY" \
    --header "Idempotency-Key: $(od -An -N16 -tx8 /dev/urandom | tr -d ' ')" "$@"); then
    echo "$answer" >&2
    return 1
  fi
  echo "$answer"
}

# Waits for the operation of the 202 answer in $1.
await() {
  local url operation
  url=$SANDBAR_URL/v1/operations/$(jq -r .operation_id <<<"$1")
  while operation=$(api --header 'Prefer: wait' "$url"); do
    case $(jq -r .state <<<"$operation") in
      queued | running) ;;
      succeeded) return 0 ;;
      *) jq -r .terminal_error.message <<<"$operation" >&2 && break ;;
    esac
  done
  return 1
}

# The idle timeout cleans up if this script cannot.
created=$(api "$SANDBAR_URL/v1/sandboxes" --json '{"template": "base", "idle_timeout": "10m", "idle_action": "delete"}')
sandbox=/v1/sandboxes/$(jq -r .sandbox_id <<<"$created")
trap 'await "$(api --request DELETE "$SANDBAR_URL$sandbox")"' EXIT
await "$created"

api --upload-file - "$SANDBAR_DATA_URL$sandbox/files/content?path=input.txt" <"$file" >/dev/null

events=$(api "$SANDBAR_DATA_URL$sandbox/commands" --header 'Accept: text/event-stream' \
  --json '{"command": ["sh", "-c", "echo counting; wc -w <input.txt >count.txt"], "timeout": "5m"}' | sed -n 's/^data: *//p')
jq -j 'select(.type == "stdout" or .type == "stderr") | .data_base64 | @base64d' <<<"$events"
jq -es 'any(.type == "process_exited" and .exit_code == 0)' <<<"$events" >/dev/null

count=$(api "$SANDBAR_DATA_URL$sandbox/files/content?path=count.txt")
echo "$count words"
