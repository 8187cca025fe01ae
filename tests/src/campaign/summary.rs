//! Summarises what a campaign did and found, for people to read.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use everturn_base::obligation::Outcome;
use everturn_contracts::turns::Status;

use super::evidence::Evidence;
use super::faults::Round;
use super::judges::Verdicts;

pub fn summary(
    seed: u64,
    time: Duration,
    rounds: &[Round],
    evidence: &Evidence,
    verdicts: &Verdicts,
) -> String {
    let (faults, seconds) = (rounds.concat().len(), time.as_secs());
    let mut lines =
        vec![format!("campaign with seed {seed}: {faults} faults in {} rounds, {seconds} s", rounds.len())];
    lines.extend(fault_lines(rounds));
    lines.push("work".to_owned());
    lines.extend(work_lines(evidence));
    lines.push("verdicts".to_owned());
    lines.extend(verdicts.iter().map(|(charge, cases)| line(cases.len(), charge)));
    lines.join("\n")
}

fn line(count: usize, what: &str) -> String {
    format!("{count:8} {what}")
}

fn fault_lines(rounds: &[Round]) -> impl Iterator<Item = String> {
    let mut kinds = BTreeMap::<_, BTreeMap<_, usize>>::new();
    for fault in rounds.iter().flatten() {
        *kinds.entry(fault.kind).or_default().entry(fault.target.name()).or_default() += 1;
    }
    kinds.into_iter().map(|(kind, targets)| {
        let each: Vec<_> = targets.iter().map(|(target, count)| format!("{target} {count}")).collect();
        line(targets.values().sum(), &format!("{kind}: {}", each.join(", ")))
    })
}

fn work_lines(evidence: &Evidence) -> [String; 9] {
    let (told, calls, refunds) = (&evidence.told, &evidence.model_calls, evidence.refunds());
    let events: HashSet<_> = told.acks.iter().map(|ack| (&ack.stream, &ack.key)).collect();
    let (succeeded, failed) = (evidence.turns_that(Status::Succeeded), evidence.turns_that(Status::Failed));
    let repeated = calls.len() - calls.iter().map(|call| &call.prompt).collect::<HashSet<_>>().len();
    let resumptions: usize = told.readings.iter().map(|reading| reading.resumptions).sum();
    let resets: usize = told.readings.iter().map(|reading| reading.resets).sum();
    let paid = refunds.iter().filter(|refund| matches!(refund.outcomes[..], [Outcome::Succeeded(_)])).count();
    let uncertain: Vec<_> =
        refunds.iter().filter(|refund| matches!(refund.outcomes[..], [Outcome::Uncertain(_)])).collect();
    let paid_anyway =
        uncertain.iter().filter(|refund| evidence.payments.iter().any(|paid| paid.cents == refund.cents));
    [
        line(events.len(), &format!("acknowledged events, with {} requests retried", told.retries)),
        line(
            evidence.turns.values().flatten().count(),
            &format!("turns: {succeeded} succeeded, {failed} failed"),
        ),
        line(
            evidence.turns_by_code(),
            &format!("turns by users' workers: {} leases lapsed", evidence.lapsed_leases()),
        ),
        line(calls.len(), &format!("model calls: {repeated} repeated")),
        line(
            told.readings.len(),
            &format!("turns read over SSE: {resumptions} resumptions, {resets} resets"),
        ),
        line(
            refunds.len(),
            &format!(
                "refunds: {paid} succeeded, {} uncertain (the bank paid {} of those)",
                uncertain.len(),
                paid_anyway.count()
            ),
        ),
        line(
            evidence.threads.len(),
            &format!(
                "mentions in Slack: {} got more than one post",
                evidence.threads.iter().filter(|thread| thread.posts.len() > 1).count()
            ),
        ),
        line(
            evidence.searches.messages.len(),
            &format!("messages searched for, and the lists of {} users", evidence.searches.lists.len()),
        ),
        line(evidence.verification.events as usize, "events verified"),
    ]
}
