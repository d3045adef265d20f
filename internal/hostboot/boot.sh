#!/bin/bash
# A host's user data. It fetches the release's programs once; hostboot does the
# rest, at this boot and at later ones.
set -euo pipefail

export AWS_REGION='@REGION@' SANDBAR_RELEASE_PARAMETER='@PARAMETER@'
readonly metadata=${AWS_EC2_METADATA_SERVICE_ENDPOINT:-http://169.254.169.254}
readonly bundles=/opt/sandbar/bundles

fetch() {
  curl --fail --silent --show-error --connect-timeout 10 --max-time 600 "$@"
}

# Prints the instance role's credentials as curl's options, to keep them off command lines.
credentials() {
  local roles=${metadata%/}/latest/meta-data/iam/security-credentials/ token role
  token=$(fetch --request PUT --header 'X-aws-ec2-metadata-token-ttl-seconds: 300' "${metadata%/}/latest/api/token")
  role=$(fetch --header "X-aws-ec2-metadata-token: $token" "$roles")
  fetch --header "X-aws-ec2-metadata-token: $token" "$roles$role" |
    jq --raw-output '"user = \"\(.AccessKeyId):\(.SecretAccessKey)\"", "header = \"X-Amz-Security-Token: \(.Token)\""'
}

# call SERVICE PATH [CURL OPTION...]
call() {
  fetch --config - --aws-sigv4 "aws:amz:$AWS_REGION:$1" "${@:3}" \
    "${AWS_ENDPOINT_URL:-https://$1.$AWS_REGION.amazonaws.com}/$2" <<<"$signing"
}

boot() {
  local found location sha256
  if ! command -v curl >/dev/null || ! command -v jq >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends ca-certificates curl jq
  fi
  signing=$(credentials)
  found=$(call ssm '' --header 'X-Amz-Target: AmazonSSM.GetParameter' --header 'Content-Type: application/x-amz-json-1.1' \
    --data "{\"Name\": \"$SANDBAR_RELEASE_PARAMETER\"}" |
    jq --raw-output '.Parameter.Value | fromjson | .bundle | "\(.bucket)/\(.key) \(.sha256)"')
  read -r location sha256 <<<"$found"
  if [[ ! -d $bundles/$sha256 ]]; then
    rm -rf "$bundles/.boot"
    mkdir -p "$bundles/.boot/programs"
    cd "$bundles/.boot"
    call s3 "$location" --header 'X-Amz-Content-Sha256: UNSIGNED-PAYLOAD' --output bundle.tar.gz
    sha256sum --check --quiet <<<"$sha256  bundle.tar.gz"
    tar --extract --touch --file bundle.tar.gz --directory programs
    mv programs "$bundles/$sha256"
    cd /
  fi
  "$bundles/$sha256/hostboot" update
}

# Nothing runs user data again, so this outlasts a late network or a bad release.
# As a condition, boot would run with errexit off; as a job it does not.
while true; do
  boot &
  wait $! && break
  echo 'sandbar: this host is not up; trying again' >&2
  sleep 15
done
