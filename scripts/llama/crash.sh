#!/usr/bin/env bash
# Has a real model call a tool and then write a story, in OpenAI's two formats and in Anthropic's. Kills
# `everturn dev` with kill -9 in mid-story, starts it again, and checks that the reply is completed.
#
#   [FORMATS="openai anthropic"] scripts/llama/crash.sh [EVERTURN_BINARY]
set -euo pipefail
# shellcheck source=scripts/llama/stack.sh
source "$(dirname "${BASH_SOURCE[0]}")/stack.sh"

for format in ${FORMATS:-openai openai-responses anthropic}; do
  call_tool "$format" "$format"
  # The history keeps the call. The tool goes, since this model would call it again rather than write.
  printf '[agents.%s]\nmodel = "%s/smollm2"\nmax_output_tokens = 200\ntemperature = 0\n' "$format" "$format" >"$work/agents.toml"
  "$binary" apply "$work/agents.toml"

  "$binary" chat --conversation "$format" "Write a long story about a lighthouse." >"$work/$format.reply" &
  chat=$!
  wait_for 120 grep -q '.\{20\}' "$work/$format.reply"
  kill -9 "$dev"
  # Until it has gone, it holds the lock on its data.
  wait "$dev" 2>/dev/null || true
  echo "Killed after: $(cat "$work/$format.reply")"
  start_dev
  wait "$chat"
  echo "Completed as: $(cat "$work/$format.reply")"

  expect "$format" 'model-call-settled.*"attempt":2,"outcome":{"succeeded".*"output_tokens":[1-9]' \
    "the reply did not succeed at its second attempt"
  "$binary" chat --conversation "$format" "What was that story about?"
  echo "$format: called a tool, and completed a reply after kill -9"
done
"$binary" verify
