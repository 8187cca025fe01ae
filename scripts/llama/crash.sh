#!/usr/bin/env bash
# Chats with a real model in OpenAI's and in Anthropic's format, kills `everturn dev` with kill -9 in
# mid-reply, starts it again, and checks that the reply is completed.
#
#   scripts/llama/crash.sh [EVERTURN_BINARY]
set -euo pipefail
# shellcheck source=scripts/llama/stack.sh
source "$(dirname "${BASH_SOURCE[0]}")/stack.sh"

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
