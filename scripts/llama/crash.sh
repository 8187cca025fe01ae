#!/usr/bin/env bash
# Chats with a real model in OpenAI's and in Anthropic's format, kills `everturn dev` with kill -9 in
# mid-reply, starts it again, and checks that the reply is completed.
#
#   scripts/llama/crash.sh [EVERTURN_BINARY]
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
model_port=${MODEL_PORT:-18080}
listen=127.0.0.1:${GATEWAY_PORT:-17420}

if [[ $# -eq 0 ]]; then
  cargo build --manifest-path "$here/../../Cargo.toml" --bin everturn
fi
binary=${1:-${CARGO_TARGET_DIR:-$here/../../target}/debug/everturn}
work=$(mktemp -d)
trap 'jobs -p | xargs kill 2>/dev/null; wait; rm -rf "$work"' EXIT
unset EVERTURN_URL EVERTURN_TOKEN OPENAI_API_KEY ANTHROPIC_API_KEY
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

start_dev() {
  "$binary" dev --listen "$listen" >"$work/dev.log" 2>&1 &
  dev=$!
  wait_for 300 curl --fail --silent "http://$listen/readyz"
}

"$here/serve.sh" "$model_port" >"$work/model.log" 2>&1 &
wait_for 1200 curl --fail --silent "http://127.0.0.1:$model_port/health"
start_dev
for format in openai anthropic; do
  printf '[agents.%s]\nmodel = "%s/smollm2"\nmax_output_tokens = 120\ntemperature = 0\n' "$format" "$format" >"$work/agents.toml"
  "$binary" apply "$work/agents.toml"

  "$binary" chat --conversation "$format" --agent "$format" "Write a long story about a lighthouse." >"$work/$format.reply" &
  chat=$!
  wait_for 120 grep -q '.\{20\}' "$work/$format.reply"
  kill -9 "$dev"
  echo "Killed after: $(cat "$work/$format.reply")"
  start_dev
  wait "$chat"
  echo "Completed as: $(cat "$work/$format.reply")"

  "$binary" stream read "conversations/$format" | grep -q 'model-call-settled.*"attempt":2,"outcome":{"succeeded".*"output_tokens":[1-9]' ||
    { echo "the reply did not succeed at its second attempt" >&2; exit 1; }
  echo "Goes on with: $("$binary" chat --conversation "$format" "What was that story about?")"
done
"$binary" verify
