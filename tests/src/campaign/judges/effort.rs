//! An installation that does nothing breaks no promise, so the campaign must have done enough.

use everturn_base::obligation::Outcome;
use everturn_contracts::turns::Status;

use crate::campaign::evidence::Evidence;

/// Returns the ways in which the campaign did too little. It waits for work to be done between rounds, so a slow
/// machine reaches these minimums too.
pub fn shortfalls(evidence: &Evidence, rounds: usize) -> Vec<String> {
    let (told, refunds) = (&evidence.told, evidence.refunds());
    let paid = refunds.iter().filter(|refund| matches!(refund.outcomes[..], [Outcome::Succeeded(_)])).count();
    let turns = evidence.turns.values().flatten().count();
    let measures = [
        ("acknowledgements", told.acks.len(), 10 * rounds),
        ("succeeded turns", evidence.turns_that(Status::Succeeded), (3 * rounds).max(turns * 9 / 10)),
        ("succeeded refunds", paid, rounds.max(refunds.len() / 2)),
        ("turns by users' workers", evidence.turns_by_code(), rounds.div_ceil(2)),
        ("lapsed leases", evidence.lapsed_leases(), 1),
        ("mentions", evidence.threads.len(), rounds),
        ("messages searched for", evidence.searches.messages.len(), 1),
        ("readings", told.readings.len(), 2 * rounds),
        ("resumed readings", told.readings.iter().filter(|reading| reading.resumptions > 0).count(), 1),
        ("requests that a fault made a client repeat", told.retries, 1),
    ];
    let short = measures.into_iter().filter(|(_, count, least)| count < least);
    short.map(|(what, count, least)| format!("{count} {what}, and {least} are needed")).collect()
}
