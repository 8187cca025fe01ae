#!/usr/bin/env bash
# Calls a server made with Python's `mcp` package through `everturn dev`, over stdio and over HTTP.
# MCP_PYTHON may name a Python that has the package already.
#
#   scripts/mcp/check.sh [EVERTURN_BINARY]
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
port=${MCP_PORT:-18090}
listen=127.0.0.1:${GATEWAY_PORT:-17421}

if [[ $# -eq 0 ]]; then
  cargo build --manifest-path "$here/../../Cargo.toml" --bin everturn
fi
binary=${1:-${CARGO_TARGET_DIR:-$here/../../target}/debug/everturn}
work=$(mktemp -d)
trap 'jobs -p | xargs kill 2>/dev/null; wait; rm -rf "$work"' EXIT
python=${MCP_PYTHON:-$work/python/bin/python}
if [[ -z ${MCP_PYTHON:-} ]]; then
  python3 -m venv "$work/python"
  "$python" -m pip install --quiet -r "$here/requirements.txt"
fi
unset EVERTURN_URL EVERTURN_TOKEN
export XDG_DATA_HOME=$work EVERTURN_DATA_DIR=$work/data EVERTURN_MODEL=demo
export EVERTURN_MCP_COMMANDS="'$python' '$here/server.py'"

"$python" "$here/server.py" "$port" >"$work/server.log" 2>&1 &
"$binary" dev --listen "$listen" >"$work/dev.log" 2>&1 &
wait_for=(curl --silent --output /dev/null --retry 120 --retry-delay 1 --retry-connrefused)
"${wait_for[@]}" "http://127.0.0.1:$port/"
"${wait_for[@]}" --fail "http://$listen/readyz"

cat >"$work/agents.toml" <<TOML
[tools.piped]
kind = "mcp"
command = ["$python", "$here/server.py"]

[tools.remote]
kind = "mcp"
url = "http://127.0.0.1:$port/mcp"

[agents.default]
tools = ["piped", "remote"]
TOML
"$binary" apply "$work/agents.toml"

for server in piped remote; do
  "$binary" chat --conversation "$server" "call ${server}__multiply {\"a\": 6, \"b\": 7}"
  events=$("$binary" stream read "conversations/$server")
  grep -q 'tool/call-settled.*"succeeded".*the product is 42' <<<"$events" ||
    { echo "the call to $server did not succeed" >&2; tail "$work"/*.log >&2; exit 1; }
done
echo "Both transports work."
