#!/usr/bin/env bash
# Runs the tests of search on a real OpenSearch, which listens on 127.0.0.1 only.
#
#   scripts/test_opensearch.sh               runs the engines' tests, and then the integration tests
#   scripts/test_opensearch.sh COMMAND...    runs that command in their place, with the same variables
#
# It needs micromamba, which fetches the server, 1.5 GB of memory, and what `scripts/test.sh --setup` installs.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

START_SECONDS=600

installed=$(dirname "$(scripts/cluster/install.sh opensearch)")
work=$(mktemp -d)
server=

clean_up() {
    if [[ $server ]]; then
        kill -KILL "$server" 2>/dev/null || true
        wait "$server" 2>/dev/null || true
    fi
    rm -rf "$work"
}
trap clean_up EXIT

ask() {
    curl --silent --fail --noproxy '*' --header 'content-type: application/json' --output /dev/null "$@"
}

start_server() {
    local home=$work/programs/libexec/opensearch as=() deadline=$((SECONDS + START_SECONDS))
    # The server writes beside its programs, and its user may not be allowed into the cache.
    cp -al "$installed" "$work/programs" 2>/dev/null || cp -aT --remove-destination "$installed" "$work/programs"
    cp -r "$home/config" "$work/config"
    mkdir -p "$home"/{plugins,logs} "$work"/{data,tmp}
    if ((EUID == 0)); then
        # OpenSearch refuses to run as root.
        chown -R nobody "$work"/{config,data,tmp}
        chown nobody "$work" "$home/logs"
        as=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups)
    fi
    OPENSEARCH_JAVA_HOME=$work/programs/lib/jvm OPENSEARCH_PATH_CONF=$work/config OPENSEARCH_TMPDIR=$work/tmp \
        OPENSEARCH_JAVA_OPTS='-Xms512m -Xmx512m -XX:TieredStopAtLevel=1' \
        "${as[@]}" "$home/bin/opensearch" -Ediscovery.type=single-node -Enetwork.host=127.0.0.1 \
        -Ehttp.port=0 -Etransport.port=0 -Enode.portsfile=true -Epath.data="$work/data" \
        -Ecluster.routing.allocation.disk.threshold_enabled=false >"$work/log" 2>&1 &
    server=$!
    until [[ -s $home/logs/http.ports ]] && url=http://$(head -n 1 "$home/logs/http.ports") &&
        ask "$url/_cluster/health?wait_for_status=green"; do
        if ((SECONDS > deadline)) || ! kill -0 "$server" 2>/dev/null; then
            tail -n 40 "$work/log" >&2
            echo "OpenSearch did not start" >&2
            exit 1
        fi
        sleep 1
    done
}

# run_tests MODULE TARGET...: runs a module's tests, with those that need OpenSearch.
run_tests() {
    local module=$1
    shift
    cargo test --workspace --locked "$@" -- --include-ignored --color never "$module::" | tee "$work/output"
    # Tests that have been renamed would otherwise pass by not being run.
    if ! grep -q "^test $module::opensearch::.* ok$" "$work/output"; then
        echo "no test of $module::opensearch was run" >&2
        exit 1
    fi
}

start_server
# With one shard, the tests could not show that counts and orders hold across shards.
ask --request PUT "$url/_index_template/two-shards" \
    --data '{"index_patterns": ["*"], "template": {"settings": {"number_of_shards": 2}}}'
export EVERTURN_TEST_OPENSEARCH_URL=$url EVERTURN_TEST_OPENSEARCH_DATA=$work/data

if (($#)); then
    "$@"
else
    run_tests engine --lib
    run_tests search --test integration
fi
