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
    compose down --volumes --timeout 5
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
    compose run --rm --no-TTY --pull never everturn "$@"
}

# Returns once every container's health check has passed.
start() {
    compose up --detach --no-build --pull never --wait --wait-timeout 300 --scale agent=2 nats prometheus "${domains[@]}"
}

health_of() {
    compose ps --format '({{.Health}})' "$1"
}

search_for() {
    curl --silent --noproxy '*' --header "Authorization: Bearer $EVERTURN_TOKEN" \
        "http://$(compose port gateway 7420)/v1/projects/default/search?query=$1"
}

prometheus_says() {
    curl --silent --noproxy '*' "http://$(compose port prometheus 9090)/api/v1/$1"
}

trap clean_up EXIT
"$here/images.sh" "$project" "$1" "$(command -v nats-server)" "$(command -v prometheus)" | docker load --quiet >/dev/null
start

await "the gateway is ready" 200 curl --silent --noproxy '*' --write-out '%{http_code}' \
    "http://$(compose port gateway 7420)/readyz"
await "a conversation is answered" '"status":"succeeded"' everturn --json chat "Remember the heron"
await "its message is found" "Remember the heron" search_for heron
await "Prometheus scrapes every replica" "\"$((${#domains[@]} + 1))\"]" prometheus_says 'query?query=sum(up)'
await "Prometheus has the alerts" EverturnStorageFull prometheus_says rules
compose exec --no-TTY agent everturn doctor
compose kill nats
await "without its broker a service is unhealthy" "(unhealthy)" health_of tools
compose up --detach --no-build --pull never --force-recreate nats
await "the journal outlives the broker's container" heron everturn stream read conversations/chat
await "the conversation goes on" '"status":"succeeded"' everturn --json chat "Are you there?"

# These are the manual's steps for a backup and a restore, here into more shards.
everturn backup
compose down
docker volume rm "${project}_journal" >/dev/null
export EVERTURN_SHARDS=8
everturn restore
everturn erasures apply
start
everturn tokens resume
await "a restore brings the conversation back" heron everturn stream read conversations/chat
await "the index is built again" "Remember the heron" search_for heron
await "the restored conversation goes on" '"status":"succeeded"' everturn --json chat "Still there?"
everturn verify
