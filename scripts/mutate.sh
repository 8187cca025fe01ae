#!/usr/bin/env bash
# Shows that the tests can fail: it removes one rule of the runtime at a time, and expects a test to notice.
# It edits the source in place, and puts it back.
#
#   scripts/mutate.sh [TEXT]
#
# With TEXT, it removes only the rules whose names hold that text.
set -euo pipefail
# Some mutants show only in rare schedules, so this runs more seeds than the tests do.
export EVERTURN_SIM_SEEDS=0..500
cd "$(dirname "${BASH_SOURCE[0]}")/.."

only=${1:-}
work=$(mktemp -d)
mutated=
restore() {
  [[ -z $mutated ]] || cp "$work/original" "$mutated"
  mutated=
}
trap 'restore; rm -rf "$work"' EXIT

without() {
  local rule=$1 file=$2 kept=$3 broken=$4 source
  [[ $rule == *"$only"* ]] || return 0
  source=$(<"$file")
  [[ $source == *"$kept"* ]] || { echo "$file no longer holds: $kept" >&2; exit 1; }
  cp "$file" "$work/original"
  mutated=$file
  printf '%s\n' "${source/"$kept"/"$broken"}" >"$file"
  cargo test --quiet --workspace --test "$target" -- "$tests" >"$work/log" 2>&1 || true
  restore
  grep -q '^test result: FAILED' "$work/log" || { tail -n 20 "$work/log"; echo "NOT CAUGHT: $rule" >&2; exit 1; }
  echo "Caught without $rule: $(grep -m 1 -A 1 'panicked at' "$work/log" | tail -n 1 | cut -c 1-120)"
}

# A test that fails anyway would seem to catch every mutant.
cargo test --quiet --workspace --test simulation --test runner --test sdk >"$work/log" 2>&1 ||
  { tail -n 20 "$work/log"; echo "The tests fail with nothing removed." >&2; exit 1; }

journal=shared/journal/src fleet=shared/fleet/src runner=shared/processor/src/runner

target=simulation tests=the_promises_hold_for_every_seed
without "the epoch check" $journal/writer.rs '*seen > fence.epoch' '*seen > fence.epoch && false'
without "the own-commit-id check" $journal/writer.rs 'commit.id == id' 'commit.id == id && false'
without "the cursor rule" $runner/cover.rs '!mailbox.is_lagging() {' '!mailbox.is_lagging() { mailbox.release();'
without "one head for all audiences" $journal/writer.rs 'Expect::Matching(self.any_subject(), base)' 'Expect::Anything'
without "merging only unbroken commits" $journal/audiences.rs 'commit.first_offset() <= offset &&' 'true &&'
without "sending observers everything" shared/processor/src/domain.rs '.any(may_be_routed)' '.any(|_| false)'
without "a cursor for each interest" $fleet/activation.rs '|(set, _)| self.is_covered(*number, set)' '|_| true'

tests=races
without "names in a handover" $fleet/rebalancer.rs '.chain(ours)' '.chain(ours.take(0))'
without "carrying names forward" $fleet/rebalancer.rs 'if record.finishing.is_empty() {' 'if true {'
without "a fresh replica for entries" $fleet/due.rs 'reached >= latest_move' 'reached >= latest_move || true'
without "reading up to an entry" $runner/fold.rs 'head.position() < self.progress.through;' 'false;'
without "telling a handover from a death" $runner/trial.rs 'owner_deaths <= then' 'owner_deaths <= then && false'

tests=deploys
without "going back for a passed event" $runner/progress.rs 'start >= self.hooked_after' 'self.hooked_after != Offset::MAX'
without "a checkpoint's record of its hooks" $runner/fold.rs '&& skips_no_hook(saved)' '&& true'
without "reservations" $runner/progress.rs 'if lacking.0.is_empty() {' 'if true {'
without "refusing a stranger" $fleet/admission.rs 'if live_worker(journal, domain).await.is_some()' 'if false'
without "reserved names" $fleet/admission.rs 'found.is_built_in && !own.is_built_in' 'false'
without "waiting out an unreadable heartbeat" $fleet/records.rs 'mode: Mode::Standby' 'mode: Mode::Dead'
without "expelling an older format" $fleet/records.rs 'self.format < FORMAT' 'false'
without "feeding while entries load" $runner/feeds.rs 'let [live, catching_up] =' \
  'if !opening.is_terminated() { drop((&mut opening).await); } let [live, catching_up] ='

tests=hangups
without "waiting out the term after a hang-up" $fleet/hangups.rs 'peer.seen_at + term' 'peer.seen_at + TIME_TO_RECONNECT'
without "stopping at the end of the term" $fleet/heartbeat.rs 'sent + Duration::from_millis(term_ms.into())' 'sent + LEASE'
without "patience after a shared outage" $fleet/hangups.rs 'peer.seen_at > failed' 'peer.seen_at > failed || true'

tests=clocks
without "the broker's order for removals" $journal/writer.rs 'commit.shard_heads =' 'let _: Vec<u64> ='

tests=routing
without "telling a domain that may be waiting" $journal/audiences.rs 'if is_private {' 'if true {'

target=runner tests=contracts
without "a checkpoint's signature" $runner/fold.rs 'saved.signature == signature' 'true'
without "an activation for each type" $runner/fold.rs 'if self.progress.predates_interest(' 'if false && self.progress.predates_interest('
without "loading only for a host" $runner/table/delivery.rs 'if !catch_unwind(' 'if false && !catch_unwind('
without "waiting for a feature" $runner/decide.rs 'has_it(&table.fleet_features.lock())' 'false'

tests=definitions
without "announcements" $journal/definition_cache.rs 'self.forget(&id);' ''
without "refusing an unreadable revision" $journal/definitions.rs 'if is_revision::<D>(&event) {' 'if Revision::<D>::of(&event).is_some() {'

target=sdk tests=
without "the lease on appends to other streams" $journal/writer.rs '&self.journal().1 {' '&self.journal().1 && false {'
without "one incarnation for a handle" shared/processor/src/store/handle.rs 'Some(self.incarnation), ..append' 'None, ..append'
without "doubt in the SDK's errors" shared/processor/src/failure.rs 'unknown(Self::STORAGE_FULL' 'permanent(Self::STORAGE_FULL'
