//! The judges, each of which checks one promise and returns the cases that break it.

mod effort;
mod events;
mod refunds;
mod search;
mod tests;
mod turns;

use super::evidence::Evidence;

/// Each kind of violation, with the cases that were found of it.
pub type Verdicts = Vec<(&'static str, Vec<String>)>;

pub fn judge(evidence: &Evidence, rounds: usize) -> Verdicts {
    vec![
        ("acknowledged events lost", events::lost(evidence)),
        ("events doubled", events::doubled(evidence)),
        ("gaps in offsets", events::gaps(evidence)),
        ("flaws found by verify", events::flaws(evidence)),
        ("dangerous effects twice", refunds::twice(evidence)),
        ("refunds that the bank contradicts", refunds::misreported(evidence)),
        ("calls made without approval", refunds::unapproved(evidence)),
        ("refunds left open", refunds::open(evidence)),
        ("turns left open", turns::open(evidence)),
        ("replies that the model never gave", turns::invented(evidence)),
        ("mentions without exactly one turn and its reply", turns::unanswered_mentions(evidence)),
        ("readers with the wrong text", turns::misread(evidence)),
        ("messages that a search misses", search::missed(evidence)),
        ("users with a wrong list", search::wrong_lists(evidence)),
        ("wrong answers to clients", evidence.told.wrong_answers.clone()),
        ("shortfalls of the load", effort::shortfalls(evidence, rounds)),
    ]
}
