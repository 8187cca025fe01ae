#!/usr/bin/env bash
# Shows that the simulation can fail: it removes one safety rule at a time, and expects a broken promise.
# It edits the source in place, and puts it back.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

work=$(mktemp -d)
mutated=
restore() {
  [[ -z $mutated ]] || cp "$work/original" "$mutated"
  mutated=
}
trap 'restore; rm -rf "$work"' EXIT

without() {
  local rule=$1 file=$2 kept=$3 broken=$4 source
  source=$(<"$file")
  [[ $source == *"$kept"* ]] || { echo "$file no longer holds: $kept" >&2; exit 1; }
  cp "$file" "$work/original"
  mutated=$file
  printf '%s\n' "${source/"$kept"/"$broken"}" >"$file"
  cargo test --quiet --workspace --test integration -- --exact simulation::the_promises_hold_for_every_seed \
    >"$work/log" 2>&1 || true
  restore
  grep -q 'these seeds broke a promise' "$work/log" || { tail -n 20 "$work/log"; echo "NOT CAUGHT: $rule" >&2; exit 1; }
  echo "Caught without $rule: $(grep -m 1 -A 1 'panicked at' "$work/log" | tail -n 1 | cut -c 1-120)"
}

without "the epoch check" shared/journal/src/writer.rs '*seen > fence.epoch' '*seen > fence.epoch && false'
without "the own-commit-id check" shared/journal/src/writer.rs 'commit.id == id' 'commit.id == id && false'
without "the cursor rule" shared/processor/src/runner/cover.rs '!mailbox.is_lagging() {' '!mailbox.is_lagging() { mailbox.release();'
