# shellcheck shell=bash
# Sourced by the checks in this folder, with their arguments. Starts the model and `everturn dev`,
# and stops both on exit.
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
model_port=${MODEL_PORT:-18080}
listen=127.0.0.1:${GATEWAY_PORT:-17420}

if [[ $# -eq 0 ]]; then
  cargo build --manifest-path "$here/../../Cargo.toml" --bin everturn
fi
binary=${1:-${CARGO_TARGET_DIR:-$here/../../target}/debug/everturn}
work=$(mktemp -d)
trap 'jobs -p | xargs kill 2>/dev/null; wait; rm -rf "$work"' EXIT
unset OPENAI_API_KEY ANTHROPIC_API_KEY
EVERTURN_TOKEN=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
export EVERTURN_TOKEN EVERTURN_URL=http://$listen
export XDG_DATA_HOME=$work EVERTURN_DATA_DIR=$work/data
export OPENAI_BASE_URL=http://127.0.0.1:$model_port/v1 ANTHROPIC_BASE_URL=http://127.0.0.1:$model_port

# wait_for SECONDS COMMAND...
wait_for() {
  local end=$((SECONDS + $1))
  shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < end)) || { echo "gave up waiting for: $*" >&2; tail "$work"/*.log >&2; exit 1; }
    sleep 0.05
  done
}

# expect CONVERSATION PATTERN COMPLAINT
expect() {
  "$binary" stream read "conversations/$1" >"$work/events"
  grep -q "$2" "$work/events" || { echo "$1: $3" >&2; cut -c -400 "$work/events" >&2; exit 1; }
}

# call_tool FORMAT CONVERSATION
# The model is too small to choose a tool, so it is told what to write. This checks formats, not judgement.
call_tool() {
  cat >"$work/caller.toml" <<TOML
[tools.tokenize]
kind = "http"
url = "http://127.0.0.1:$model_port/tokenize"
description = "Splits a text into tokens."
parameters = { type = "object", properties = { content = { type = "string" } }, required = ["content"] }

[agents.$2]
model = "$1/smollm2"
tools = ["tokenize"]
max_output_tokens = 48
temperature = 0
TOML
  "$binary" apply "$work/caller.toml"
  "$binary" chat --conversation "$2" --agent "$2" 'Repeat exactly: <tool_call>
{"name": "tokenize", "arguments": {"content": "Paris"}}
</tool_call>'
  expect "$2" 'tool/call-settled.*tokens[^0-9]*:\[[0-9]' "the tool was not called"
}

start_dev() {
  "$binary" dev --listen "$listen" >"$work/dev.log" 2>&1 &
  # shellcheck disable=SC2034 # crash.sh kills it.
  dev=$!
  wait_for 300 curl --fail --silent "http://$listen/readyz"
}

"$here/serve.sh" "$model_port" >"$work/model.log" 2>&1 &
wait_for 1200 curl --fail --silent "http://127.0.0.1:$model_port/health"
start_dev
