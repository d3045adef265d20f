#!/usr/bin/env bash
# Runs a command with the AWS_ENDPOINT_URL* variables pointing at a fresh
# LocalStack: its container if Docker is there, else its PyPI package.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)

start_container() {
  compose=(docker compose --file "$here/compose.yml")
  trap '"${compose[@]}" down --volumes' EXIT
  "${compose[@]}" up --detach --wait
  AWS_ENDPOINT_URL=http://$("${compose[@]}" port localstack 4566)
  export AWS_ENDPOINT_URL SANDBAR_TEST_DEPLOY_LAMBDAS=true
}

start_package() {
  echo "No Docker: LocalStack serves S3, SQS and Secrets Manager only. Its DynamoDB downloads a" >&2
  echo "Java program and its Lambda needs containers, so both stay on the built-in emulators." >&2
  if ! python3.13 --version >/dev/null 2>&1; then
    echo "LocalStack's package needs python3.13 on PATH. Install that, or Docker." >&2
    exit 1
  fi
  # Later releases of these two dependencies break it.
  PYTHON=python3.13 "$here/../scripts/deps.sh" python-tool localstack-supervisor \
    'localstack-core[runtime]==4.14.0' cbor2==5.8.0 pyopenssl==25.3.0

  local port
  port=$(python3.13 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
  dir=$(mktemp -d)
  # The default server, twisted, listens on every address whatever it is told.
  env -i HOME="$dir" TMPDIR="$dir" FILESYSTEM_ROOT="$dir" PATH=/usr/bin:/bin \
    GATEWAY_SERVER=hypercorn GATEWAY_LISTEN="127.0.0.1:$port" DNS_ADDRESS=0 SERVICES=s3,sqs,secretsmanager \
    DISABLE_EVENTS=1 SKIP_SSL_CERT_DOWNLOAD=1 SKIP_INFRA_DOWNLOADS=1 SQS_DISABLE_CLOUDWATCH_METRICS=1 \
    AWS_EC2_METADATA_DISABLED=true \
    "$("$here/../scripts/deps.sh" path)/localstack-supervisor" >"$dir/log" 2>&1 &
  server=$!
  trap 'kill "$server" 2>/dev/null || true; wait "$server" || true; rm -rf "$dir"' EXIT

  SECONDS=0
  until grep -qs '^Ready' "$dir/log"; do
    if ! kill -0 "$server" 2>/dev/null || ((SECONDS > 300)); then
      echo "LocalStack did not start:" >&2
      cat "$dir/log" >&2
      exit 1
    fi
    sleep 0.5
  done
  local url=http://127.0.0.1:$port
  export AWS_ENDPOINT_URL_S3=$url AWS_ENDPOINT_URL_SQS=$url AWS_ENDPOINT_URL_SECRETS_MANAGER=$url
}

if docker info >/dev/null 2>&1; then
  start_container
else
  start_package
fi
"$@"
