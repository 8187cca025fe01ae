#!/usr/bin/env bash
# Runs the Compose file's broker, fleet and Prometheus from images built with no registry, and checks them.
#
#   cargo build --workspace --bins && scripts/cluster/compose.sh target/debug
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")
if [[ $# -ne 1 ]]; then
    echo "usage: $0 FOLDER_OF_BINARIES" >&2
    exit 2
fi
PATH=$("$here/install.sh" compose nats prometheus):$PATH
project=everturn-check-$$
work=$(mktemp -d)
programs=$("$here/../../deploy/images/programs.sh" "$1" | xargs -n 1 basename)
mapfile -t domains < <(sed -n 's/^everturn-//p' <<<"$programs")

"$here/../../deploy/compose/new-env.sh" "$work/env"
set -a
# shellcheck source=/dev/null
source "$work/env"
set +a
export EVERTURN_TAG=$project NATS_IMAGE=nats-server:$project PROMETHEUS_IMAGE=prometheus:$project
export EVERTURN_MODEL=demo GATEWAY_ADDRESS=127.0.0.1:0 PROMETHEUS_ADDRESS=127.0.0.1:0 OTEL_EXPORTER_OTLP_ENDPOINT=

compose() {
    docker-compose --progress quiet --project-name "$project" --file "$here/../../deploy/compose.yaml" \
        --env-file "$work/env" "$@"
}

clean_up() {
    local status=$?
    ((status == 0)) || compose logs --tail 20
    compose down --volumes
    docker image ls --filter "reference=*:$project" --format '{{.Repository}}:{{.Tag}}' | xargs -r docker rmi >/dev/null
    rm -rf "$work"
}

# await WHAT TEXT COMMAND...: until the command prints the text.
await() {
    local what=$1 text=$2 deadline=$((SECONDS + 180))
    shift 2
    until [[ $("$@" 2>&1) == *"$text"* ]]; do
        if ((SECONDS > deadline)); then
            echo "FAILED: $what; got: $("$@" 2>&1)" >&2
            exit 1
        fi
        sleep 1
    done
    echo "ok: $what"
}

everturn() {
    docker run --rm --read-only --network "${project}_default" --env EVERTURN_URL=http://gateway:7420 \
        --env EVERTURN_TOKEN "everturn:$project" "$@"
}

prometheus_says() {
    curl --silent --noproxy '*' "http://$(compose port prometheus 9090)/api/v1/$1"
}

trap clean_up EXIT
"$here/images.sh" "$project" "$1" "$(command -v nats-server)" "$(command -v prometheus)" | docker load --quiet >/dev/null
compose up --detach --no-build --pull never --scale agent=2 nats prometheus "${domains[@]}"

await "the gateway is ready" 200 curl --silent --noproxy '*' --write-out '%{http_code}' \
    "http://$(compose port gateway 7420)/readyz"
await "a conversation is answered" '"status":"succeeded"' everturn --json chat "Remember the heron"
await "Prometheus scrapes every replica" "\"$((${#domains[@]} + 1))\"]" prometheus_says 'query?query=sum(up)'
await "Prometheus has the alerts" EverturnStorageFull prometheus_says rules
compose kill nats
compose up --detach --no-build --pull never --force-recreate nats
await "the journal outlives the broker's container" heron everturn stream read conversations/chat
await "the conversation goes on" '"status":"succeeded"' everturn --json chat "Are you there?"
