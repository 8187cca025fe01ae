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
  # shellcheck disable=SC2034 # crash.sh kills it.
  dev=$!
  wait_for 300 curl --fail --silent "http://$listen/readyz"
}

"$here/serve.sh" "$model_port" >"$work/model.log" 2>&1 &
wait_for 1200 curl --fail --silent "http://127.0.0.1:$model_port/health"
start_dev
