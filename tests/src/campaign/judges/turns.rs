//! Every turn ends, with one reply of the model, and its readers saw just that.

use std::collections::{BTreeSet, HashSet};

use everturn_contracts::turns::Status;

use crate::campaign::evidence::{Evidence, Thread, is_conversation};
use crate::campaign::load::Reading;

pub fn open(evidence: &Evidence) -> Vec<String> {
    let acknowledged = evidence.told.acks.iter().filter(|ack| is_conversation(&ack.stream));
    let mut all: BTreeSet<_> = acknowledged.map(|ack| (&ack.stream, ack.offset.to_string())).collect();
    for (stream, turns) in &evidence.turns {
        all.extend(turns.iter().map(|turn| (stream, turn.id.clone())));
    }
    let case = |(stream, id): (&String, String)| match evidence.turn(stream, &id) {
        Some(turn) if !turn.status.is_open() => None,
        turn => Some(format!("turn {id} of {stream} is {turn:?}")),
    };
    all.into_iter().filter_map(case).collect()
}

pub fn invented(evidence: &Evidence) -> Vec<String> {
    let given: HashSet<_> = evidence.model_calls.iter().map(|call| (&*call.prompt, &*call.reply)).collect();
    let mut cases = Vec::new();
    for (stream, turns) in &evidence.turns {
        for turn in turns.iter().filter(|turn| turn.status == Status::Succeeded) {
            let message = turn.id.parse().ok().and_then(|offset| evidence.event(stream, offset));
            let prompt = message.and_then(|message| message.payload["text"].as_str()).unwrap_or_default();
            if !given.contains(&(prompt, &*turn.text)) {
                cases.push(format!("{stream} answers {prompt:?} with {turn:?}"));
            }
        }
    }
    cases
}

pub fn misread(evidence: &Evidence) -> Vec<String> {
    let case = |reading: &Reading| match evidence.turn(&reading.stream, &reading.turn) {
        Some(turn) if turn.text == reading.text => None,
        turn => Some(format!("{reading:?} for {turn:?}")),
    };
    evidence.told.readings.iter().filter_map(case).collect()
}

/// Returns the threads that did not get exactly one turn and its reply. A reply may be posted again after a fault,
/// since silence is worse, but a turn may not be made again.
pub fn unanswered_mentions(evidence: &Evidence) -> Vec<String> {
    let is_answered =
        |thread: &&Thread| matches!(&thread.turns[..], [turn] if thread.posts.contains(&turn.text));
    evidence
        .threads
        .iter()
        .filter(|thread| !is_answered(thread))
        .map(|thread| format!("{thread:?}"))
        .collect()
}
