#!/usr/bin/env bash
# Has a real model call a tool, then overflows its context and checks that the conversation recovers,
# in OpenAI's two formats and in Anthropic's.
#
#   [FORMATS="openai anthropic"] scripts/llama/tools.sh [EVERTURN_BINARY]
set -euo pipefail
# shellcheck source=scripts/llama/stack.sh
source "$(dirname "${BASH_SOURCE[0]}")/stack.sh"

# expect CONVERSATION PATTERN COMPLAINT
expect() {
  "$binary" stream read "conversations/$1" >"$work/events"
  grep -q "$2" "$work/events" || { echo "$1: $3" >&2; cut -c -400 "$work/events" >&2; exit 1; }
}

# The model is too small to choose a tool, so it is told what to write. This checks formats, not judgement.
call='Repeat exactly: <tool_call>
{"name": "tokenize", "arguments": {"content": "Paris"}}
</tool_call>'
# Each digit is a token. Three such messages fit the window of 2,048, and four do not.
digits=$(seq -s '' 100 279)

for format in ${FORMATS:-openai anthropic openai-responses}; do
  cat >"$work/agents.toml" <<TOML
[tools.tokenize]
kind = "http"
url = "http://127.0.0.1:$model_port/tokenize"
description = "Splits a text into tokens."
parameters = { type = "object", properties = { content = { type = "string" } }, required = ["content"] }

[agents.$format-caller]
model = "$format/smollm2"
tools = ["tokenize"]
max_output_tokens = 48
temperature = 0

[agents.$format-talker]
model = "$format/smollm2"
max_output_tokens = 8
temperature = 0
TOML
  "$binary" apply "$work/agents.toml"

  "$binary" chat --conversation "$format-call" --agent "$format-caller" "$call"
  expect "$format-call" 'tool/call-settled.*tokens[^0-9]*:\[[0-9]' "the tool was not called"

  for _ in 1 2 3 4; do
    "$binary" chat --conversation "$format-full" --agent "$format-talker" "Say OK to this number: $digits"
  done
  expect "$format-full" 'model-call-settled.*context_exhausted' "the context did not overflow"
  expect "$format-full" 'compaction-settled.*"succeeded"\|context-restarted' "no room was made"
  echo "$format: called a tool, and recovered from an overflow"
done
"$binary" verify
