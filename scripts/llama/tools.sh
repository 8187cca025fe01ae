#!/usr/bin/env bash
# Has a real model call a tool, then overflows its context and checks that the conversation recovers,
# in OpenAI's two formats and in Anthropic's.
#
#   [FORMATS="openai anthropic"] scripts/llama/tools.sh [EVERTURN_BINARY]
set -euo pipefail
# shellcheck source=scripts/llama/stack.sh
source "$(dirname "${BASH_SOURCE[0]}")/stack.sh"

# Each digit is a token. Three such messages fit the window of 2,048, and four do not.
digits=$(seq -s '' 100 279)

for format in ${FORMATS:-openai anthropic openai-responses}; do
  cat >"$work/agents.toml" <<TOML
[agents.$format-talker]
model = "$format/smollm2"
max_output_tokens = 8
temperature = 0
TOML
  "$binary" apply "$work/agents.toml"

  call_tool "$format" "$format-call"

  for _ in 1 2 3 4; do
    "$binary" chat --conversation "$format-full" --agent "$format-talker" "Say OK to this number: $digits"
  done
  expect "$format-full" 'model-call-settled.*context_exhausted' "the context did not overflow"
  expect "$format-full" 'compaction-settled.*"succeeded"\|context-restarted' "no room was made"
  echo "$format: called a tool, and recovered from an overflow"
done
"$binary" verify
