//! The promises about tools and approvals, judged from the journal and from the bank's records.

use std::{collections::BTreeMap, time::Duration};

use everturn_base::{Recorded, StreamId};
use everturn_contracts::{
    calls::{ApprovalStatus, Call, CallStatus},
    conversation::ConversationEvent,
    turns::{OpenTurns, Status},
};
use everturn_projects_contract::inbox::{Inbox, OpenItems};
use serde_json::Value;
use tokio::time::sleep;

use super::{conversations, vendors::Bank};
use everturn_simulation::{
    checkers::{self, Tally},
    cluster::Cluster,
};

pub async fn judge(cluster: &Cluster, bank: &Bank, asked: usize, was_gentle: bool) -> Tally {
    // This pause lets late writes land, and the inbox catch up.
    sleep(Duration::from_secs(10)).await;
    let (mut calls, mut turns) = (Vec::new(), 0);
    for stream in conversations() {
        turns += read(cluster, &stream, &mut calls).await;
    }
    assert_eq!(turns, asked, "a message was lost or doubled");

    let mut payments = BTreeMap::<u64, usize>::new();
    bank.0.lock().iter().for_each(|cents| *payments.entry(*cents).or_default() += 1);
    for (cents, times) in &payments {
        assert_eq!(*times, 1, "{cents} cents were paid twice");
        let may_have_paid = |call: &&Call| {
            let is_allowed = call.approval.as_ref().is_none_or(|it| it.status == ApprovalStatus::Approved);
            is_allowed && matches!(call.status, CallStatus::Succeeded | CallStatus::Uncertain)
        };
        assert!(
            calls.iter().filter(may_have_paid).any(|call| cents_of(call) == *cents),
            "{cents} cents: {calls:?}"
        );
    }
    for call in &calls {
        assert!(call.ended_at.is_some(), "{call:?} is still open");
        assert!(
            call.status != CallStatus::Succeeded || payments.contains_key(&cents_of(call)),
            "{call:?} was not paid"
        );
        assert!(call.tool != "gated" || call.approval.is_some(), "{call:?} asked nobody");
    }
    let uncertain = calls.iter().filter(|call| call.status == CallStatus::Uncertain).count();
    assert!(!was_gentle || uncertain == 0, "a planned move interrupted a call");
    assert_eq!(in_inbox(cluster, Inbox::Approvals).await, 0, "the inbox holds a closed approval");
    assert_eq!(in_inbox(cluster, Inbox::UncertainCalls).await, uncertain, "the operator was not told");

    let verification = cluster.journal.verify().await.unwrap();
    assert!(verification.flaws.is_empty() && verification.open_obligations == 0, "{verification:?}");
    checkers::idle_is_free(cluster).await;
    let repeated = calls.len() - calls.iter().map(cents_of).collect::<std::collections::BTreeSet<_>>().len();
    Tally::of(cluster, turns, uncertain, repeated)
}

/// Adds a conversation's calls, and counts its turns, which must all have ended well.
async fn read(cluster: &Cluster, stream: &StreamId, all: &mut Vec<Call>) -> usize {
    let (stream, mut open) = (cluster.journal.stream(stream), OpenTurns::default());
    let (mut calls, mut turns) = (Vec::<Call>::new(), Vec::new());
    stream.refresh().await.unwrap();
    for event in stream.read_page(0, 1000).await.unwrap() {
        let Some(event) = Recorded::<ConversationEvent>::decode(&event).map(Result::unwrap) else { continue };
        turns.extend(open.advance(&event).unwrap());
        calls.iter_mut().for_each(|call| _ = call.advance(&event));
        // A stale read can hide a tool from one step, whose call is then refused and never made.
        calls.extend(Call::begun_by(&event).filter(|call| call.ended_at.is_none()));
    }
    assert!(open.0.is_empty(), "{open:?} never ended");
    assert!(turns.iter().all(|(_, turn)| turn.status != Status::Failed), "{turns:?}");
    all.extend(calls);
    turns.len()
}

async fn in_inbox(cluster: &Cluster, inbox: Inbox) -> usize {
    let stream = cluster.journal.stream(&inbox.stream("default").unwrap());
    stream.refresh().await.unwrap();
    stream.view::<OpenItems>("open").await.unwrap().state.0.len()
}

fn cents_of(call: &Call) -> u64 {
    call.arguments.decode::<Value>().unwrap()["cents"].as_u64().unwrap()
}
