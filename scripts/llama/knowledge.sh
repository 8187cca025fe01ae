#!/usr/bin/env bash
# Has a real model use trusted context, knowledge, memory and a skill. The model first gets a plain request. If it does
# not choose the tool, it is told what to write, and the output says so.
#
#   scripts/llama/knowledge.sh [EVERTURN_BINARY]
set -euo pipefail
export SIZE=${SIZE:-360M}
# shellcheck source=scripts/llama/stack.sh
source "$(dirname "${BASH_SOURCE[0]}")/stack.sh"

# api PATH [CURL_ARGUMENTS...]
api() {
  curl --fail --silent --show-error -H "Authorization: Bearer $EVERTURN_TOKEN" \
    "http://$listen/v1/projects/default/$1" "${@:2}"
}

# say CONVERSATION AGENT TEXT
# The reply is left in $reply. A turn that goes in circles ends at its budget, which the checks then judge.
say() {
  reply=$("$binary" chat --conversation "$1" --agent "$2" --user ada "$3" </dev/null) || true
  printf '> %s\n%s\n' "$3" "$reply"
}

# use_tool AGENT TEXT TOOL ARGUMENTS PATTERN
# PATTERN must be in the events of the call.
use_tool() {
  local succeeded='tool/call-settled.*"succeeded"'
  say "$1" "$1" "$2"
  "$binary" stream read "conversations/$1" >"$work/events"
  if grep -q "$succeeded" "$work/events" && grep -q "$5" "$work/events"; then
    echo "$3: the model chose the call by itself"
    return
  fi
  say "$1-told" "$1" "Repeat exactly: <tool_call>
{\"name\": \"$3\", \"arguments\": $4}
</tool_call>"
  expect "$1-told" "$succeeded" "$3 was not called"
  expect "$1-told" "$5" "the call of $3 is not as expected"
  echo "$3: the model had to be told to call it"
}

# replied PATTERN PART
replied() {
  grep -qi "$1" <<<"$reply" || { echo "$2: the reply does not hold \"$1\"" >&2; exit 1; }
  echo "$2: the reply used it"
}

is_indexed() {
  [[ $(api folders/handbook/index) == *'"current":true'* ]]
}

mkdir -p "$work/skills/greeting"
cat >"$work/skills/greeting/SKILL.md" <<SKILL
---
name: greeting
description: Says how to greet a guest.
---
Greet a guest with the words "Ahoy, sailor".
SKILL
"$binary" files put . "$work/skills" --folder skills
"$binary" files put leave.md "$here/../../examples/handbook/handbook/leave.md" --folder handbook

cat >"$work/agents.toml" <<TOML
[providers.llama]
api = "openai"
base_url = "$OPENAI_BASE_URL"
extra_body.parallel_tool_calls = false
extra_body.chat_template_kwargs = { examples = true, one_call = true, stamp = "\n\n[Sent Friday 2027-01-01 10:12 UTC]" }
TOML
# Each agent has one part, which keeps the prompts short enough for a small model on a slow machine.
while read -r name fields; do
  printf '[agents.%s]\nmodel = "llama/smollm2"\ntemperature = 0\nmax_output_tokens = 64\nturn_token_budget = 2000\n%b\n' \
    "$name" "$fields"
done >>"$work/agents.toml" <<'AGENTS'
plain instructions = "Answer in one sentence."
reader knowledge = ["handbook"]
keeper memory = true
skilled skills = ["skills"]
AGENTS
"$binary" apply "$work/agents.toml"

api conversations/context --output /dev/null -X PUT \
  -d '{"instructions": "The order number of the user is 4711.", "timezone": "Asia/Tokyo"}'
say context plain "What is my order number?"
replied 4711 "trusted context"

wait_for 120 is_indexed
use_tool reader "Search for the weeks of leave that new parents get." search '{"query": "leave for parents"}' 'call-settled.*handbook/leave.md'
replied 'sixteen\|16' knowledge

use_tool keeper "Remember that my dog is named Biscuit." remember '{"text": "My dog is named Biscuit."}' 'call-requested.*remember.*Biscuit'
say later keeper "What is the name of my dog?"
replied Biscuit memory

use_tool skilled "Read the skill greeting." read_skill '{"name": "greeting"}' 'call-settled.*Ahoy'
replied Ahoy skill
"$binary" verify
