//! A dangerous effect never runs twice, and its one outcome tells the truth.

use std::collections::{BTreeMap, BTreeSet};

use everturn_base::obligation::Outcome;

use crate::campaign::evidence::{DECIDED, Evidence, STARTED};

fn receipts(evidence: &Evidence) -> BTreeMap<u32, Vec<&str>> {
    let mut receipts = BTreeMap::<_, Vec<_>>::new();
    for payment in &evidence.payments {
        receipts.entry(payment.cents).or_default().push(&*payment.receipt);
    }
    receipts
}

pub fn twice(evidence: &Evidence) -> Vec<String> {
    let paid = receipts(evidence).into_iter().filter(|(_, receipts)| receipts.len() > 1);
    let owed =
        evidence.refunds().into_iter().filter(|refund| refund.requests > 1 || refund.outcomes.len() > 1);
    (paid.map(|(cents, receipts)| format!("{cents} cents were paid as {receipts:?}")))
        .chain(owed.map(|refund| format!("{refund:?}")))
        .collect()
}

pub fn misreported(evidence: &Evidence) -> Vec<String> {
    let (receipts, refunds, mut cases) = (receipts(evidence), evidence.refunds(), Vec::new());
    for refund in &refunds {
        let paid = receipts.get(&refund.cents).map_or(&[][..], Vec::as_slice);
        let is_true = |outcome: &Outcome<String>| match outcome {
            Outcome::Succeeded(receipt) => paid == [receipt],
            Outcome::Uncertain(_) => true,
            Outcome::Failed(_) | Outcome::Cancelled { .. } | Outcome::Expired { .. } => paid.is_empty(),
        };
        if !refund.outcomes.iter().all(is_true) {
            cases.push(format!("{refund:?} was paid as {paid:?}"));
        }
    }
    let returned: BTreeSet<_> = refunds.iter().map(|refund| refund.cents).collect();
    let unasked = receipts.keys().filter(|cents| !returned.contains(cents));
    cases.extend(unasked.map(|cents| format!("{cents} cents were paid, and nobody had asked")));
    cases
}

pub fn open(evidence: &Evidence) -> Vec<String> {
    let open = evidence.refunds().into_iter().filter(|refund| refund.outcomes.is_empty());
    open.map(|refund| format!("{refund:?}")).collect()
}

pub fn unapproved(evidence: &Evidence) -> Vec<String> {
    let mut cases = Vec::new();
    for (stream, events) in &evidence.streams {
        for started in events.iter().filter(|event| event.kind == STARTED) {
            let mut verdicts =
                events.iter().filter(|event| event.kind == DECIDED && event.offset < started.offset);
            let first = verdicts.find(|event| event.payload["call"] == started.payload["request"]);
            if first.is_none_or(|event| event.payload["verdict"] != "approve") {
                cases.push(format!("{stream} starts a call at {} after {first:?}", started.offset));
            }
        }
    }
    cases
}
