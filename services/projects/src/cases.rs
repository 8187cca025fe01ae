//! Erases the cases of datasets that hold what a user has said, and the trials that were made from them.

use std::collections::BTreeMap;

use everturn_contracts::{
    conversation::{self, Message, Principal, PrincipalSet},
    recording::Recording,
};
use everturn_evals_contract::{
    case::{self, Case},
    dataset::{self, CaseRemoved, Dataset},
    run,
};
use everturn_sdk::{Batch, Failure, Store, StreamId, Timestamp, events, retry_while_unavailable};

use crate::belongings::erase_stream;

events! {
    enum InCase { Case(Case), Set(PrincipalSet), Message(Message) }
}

/// Erases the cases that name a principal or were made from one of their conversations, and returns how many.
pub(crate) async fn erase_of_user(
    store: &Store,
    (project, principal): (&str, &Principal),
    conversations: &BTreeMap<StreamId, u64>,
    until: Timestamp,
) -> Result<usize, Failure> {
    let is_source = |id: &StreamId, incarnation| conversations.get(id) == Some(&incarnation);
    let is_theirs = |event: &InCase| match event {
        InCase::Case(case) => {
            case.principals().any(|named| named == principal)
                || case.source.as_ref().is_some_and(|it| is_source(&it.conversation, it.incarnation))
        }
        InCase::Set(set) => set.principal == *principal,
        InCase::Message(message) => message.principal.as_ref() == Some(principal),
    };
    erase(store, project, store.search_until(project, case::KIND, until, is_theirs).await?, is_source).await
}

/// Erases the cases that were made from a conversation, in this incarnation or an earlier one.
pub(crate) async fn erase_of_conversation(
    store: &Store,
    id: &StreamId,
    incarnation: u64,
) -> Result<(), Failure> {
    let is_source = |source: &StreamId, its_incarnation| source == id && its_incarnation <= incarnation;
    let is_its =
        |case: &Case| case.source.as_ref().is_some_and(|it| is_source(&it.conversation, it.incarnation));
    erase(store, id.project(), store.search(id.project(), case::KIND, is_its).await?, is_source)
        .await
        .map(drop)
}

/// Only a written case leads to its trials, so the trials go first. A run removes any that it makes meanwhile.
async fn erase(
    store: &Store,
    project: &str,
    cases: BTreeMap<StreamId, u64>,
    is_source: impl Fn(&StreamId, u64) -> bool + Sync,
) -> Result<usize, Failure> {
    // A project that has no run has no trials, and is spared the search through its conversations.
    if cases.is_empty() && store.search(project, run::KIND, |_: &run::Plan| true).await?.is_empty() {
        return Ok(0);
    }
    let is_trial = |recording: &Recording| {
        recording.trial.as_ref().is_some_and(|trial| {
            cases.contains_key(&trial.case)
                || trial.source.as_ref().is_some_and(|(id, incarnation)| is_source(id, *incarnation))
        })
    };
    for (id, incarnation) in store.search(project, conversation::KIND, is_trial).await? {
        erase_stream(&store.open_incarnation(&id, incarnation)).await?;
    }
    for (id, incarnation) in &cases {
        let stream = store.open_incarnation(id, *incarnation);
        if let Some(case) = retry_while_unavailable(|| Case::read(stream.raw())).await? {
            let list = store.open(&dataset::stream(project, &case.dataset)?).await?;
            let is_listed = list.view::<Dataset>("dataset").await?.state.cases.contains_key(&case.id);
            if is_listed && dataset::case_stream(list.id(), list.incarnation(), case.id)? == *id {
                list.write(Batch::new().unkeyed(&CaseRemoved { id: case.id })).await?;
            }
        }
        erase_stream(&stream).await?;
    }
    Ok(cases.len())
}
